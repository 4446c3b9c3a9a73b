"""Domains that many apps share, and that nDPI lacks or gives to their owner."""

# ruff: noqa: SIM905 (as lists these would take a line each)

TRACKERS = frozenset(
    """
    1rx.io 2mdn.net 33across.com adcolony.com adform.net adjust.com adjust.io admob.com
    adnxs.com adobedtm.com adroll.com adsafeprotected.com adsrvr.org amazon-adsystem.com
    amplitude.com app-analytics-services.com app-measurement.com appboy.com appcenter.ms
    applovin.com applvn.com appmetrica.yandex.net appsflyer.com appsflyersdk.com bidr.io
    bidswitch.net bluekai.com branch.io braze.com braze.eu bugsnag.com casalemedia.com
    chartbeat.com chartbeat.net chartboost.com clarity.ms clevertap-prod.com
    connect.facebook.net contextweb.com crashlytics.com crashlyticsreports-pa.googleapis.com
    criteo.com criteo.net crwdcntrl.net demdex.net doubleclick.net doubleverify.com
    everesttech.net firebaseinstallations.googleapis.com firebaselogging-pa.googleapis.com
    firebaselogging.googleapis.com flurry.com fyber.com gemius.pl google-analytics.com
    googleadservices.com googlesyndication.com googletagmanager.com googletagservices.com
    graph.facebook.com gumgum.com hotjar.com imrworldwide.com indexww.com ingest.sentry.io
    inmobi.com inner-active.mobi ironsrc.com kochava.com liftoff.io mathtag.com media.net
    mintegral.com mixpanel.com moatads.com mobile-collector.newrelic.com mopub.com mparticle.com
    nr-data.net omtrdc.net onesignal.com openx.net optimizely.com outbrain.com pangle.io
    pubmatic.com quantserve.com rayjump.com rlcdn.com rubiconproject.com scorecardresearch.com
    segment.io sharethrough.com singular.net smaato.net smartadserver.com supersonicads.com
    taboola.com tapad.com tapjoy.com teads.tv triplelift.com umeng.com unityads.unity3d.com
    urbanairship.com vungle.com
    """.split()
)
"""Advertising and analytics that apps embed."""

HOSTING = frozenset(
    """
    akamai.net akamaiedge.net akamaihd.net akamaized.net alicdn.com aliyuncs.com amazonaws.com
    appspot.com azureedge.net azurefd.net azurewebsites.net b-cdn.net cdn77.org cloudfront.net
    cloudfunctions.net core.windows.net edgekey.net edgesuite.net fastly.net fastlylb.net
    firebaseapp.com firebaseio.com firebasestorage.googleapis.com firestore.googleapis.com
    github.io gitlab.io herokuapp.com jsdelivr.net llnwd.net myqcloud.com netlify.app pages.dev
    run.app storage.googleapis.com trafficmanager.net vercel.app web.app workers.dev
    """.split()
)
"""Clouds and CDNs, under which any customer may have a name."""
