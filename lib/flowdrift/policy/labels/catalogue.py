"""Apps and their categories with no rule written: nDPI's services, less those that are no app."""

import hashlib
import re
from typing import NamedTuple, Protocol

from flowdrift.policy.labels.name_rules import domains_of
from flowdrift.policy.labels.shared_domains import HOSTING, TRACKERS
from flowdrift.tables.labels import SHARED_SERVICES


class Service(NamedTuple):
    """In nDPI's own spelling."""

    name: str
    category: str
    is_application: bool
    """False for a protocol that carries others, such as TLS."""


class ServiceLists(Protocol):
    def version(self) -> str: ...
    def services(self) -> list[Service]: ...
    def service_of_name(self, name: str) -> Service | None: ...
    def service_of_server(self, address: str) -> Service | None: ...


_PLUMBING_CATEGORIES = ("Network", "System", "RPC", "Database", "IoT-Scada")
_CLOUDS = (
    *("AmazonAWS", "Azure", "Cachefly", "Cloudflare", "DigitalOcean", "Edgecast"),
    *("GoogleCloud", "HuaweiCloud", "YandexCloud", "i3D", "Vivox"),
)
_PROTOCOLS = (
    *("AH", "ESP", "HLS", "IMAPS", "MpegDash", "OpenVPN", "POPS", "RTP", "SMTPS", "SRTP"),
    *("WebDAV", "WebSocket", "CryNetwork", "RakNet", "Source_Engine", "Yojimbo", "Cybersec"),
    *("Mining", "RDP"),
)
_APPS_ALL_THE_SAME = ("Bloomberg", "IMO", "Ookla", "Syncthing", "TeamSpeak", "Threema")
_ANALYTICS = ("Crashlytics", "YandexMetrika")
# These firms' addresses serve many apps, their customers' too. Only a name tells which.
_FIRMS = (
    *("Alibaba", "Amazon", "Apple", "Facebook", "Google", "GoogleServices", "Huawei"),
    *("Microsoft", "Microsoft365", "Nvidia", "Tencent", "Yandex"),
)
ALWAYS_RUNNING = frozenset(
    name.lower()
    for name in (*_FIRMS, "ApplePush", "AppleStore", "AppleiCloud", "PlayStore", "WindowsUpdate")
)
"""A device talks to these whatever app is open."""
_PART_OF = {
    "FacebookVoip": "FacebookMessenger",
    "FbookReelStory": "Facebook",
    "GoogleCall": "GoogleMeet",
    "KakaoTalk_Voice": "KakaoTalk",
    "LineCall": "Line",
    "SignalVoip": "Signal",
    "SnapchatCall": "Snapchat",
    "SteamDatagramRelay": "Steam",
    "TeamsCall": "Teams",
    "TelegramVoip": "Telegram",
    "ViberVoip": "Viber",
    "WhatsAppCall": "WhatsApp",
    "WhatsAppFiles": "WhatsApp",
    "YouTubeUpload": "YouTube",
}


class Catalogue:
    """Apps are named in lower case."""

    def __init__(self, lists: ServiceLists) -> None:
        self._lists = lists
        self._services = {service.name: service for service in lists.services()}
        self.categories = {
            name.lower(): _snake_case(service.category)
            for name, service in self._services.items()
            if self._app(service) == name.lower()
        } | {SHARED_SERVICES: SHARED_SERVICES}

    @property
    def version(self) -> str:
        """It changes with nDPI and with our own lists, so that a new one labels every day anew."""
        own = (sorted(self.categories), _FIRMS, _PART_OF, sorted(HOSTING), sorted(TRACKERS))
        return f"nDPI {self._lists.version()} {hashlib.sha256(str(own).encode()).hexdigest()[:8]}"

    def knows(self, name: str) -> bool:
        """Whether the name settles a flow's app, also by being a cloud's and so no app's."""
        return not HOSTING.isdisjoint(domains_of(name)) or any(
            (self._lists.service_of_name(name), self.app_of_name(name))
        )

    def app_of_name(self, name: str) -> str | None:
        for domain in domains_of(name):
            if domain in TRACKERS or domain in HOSTING:
                return SHARED_SERVICES if domain in TRACKERS else None
        return self._app(self._lists.service_of_name(name))

    def app_of_protocol(self, dpi_protocol: str) -> str | None:
        """`STUN.SignalVoip` is signal; plain `TLS` names no app."""
        return self._app_unless_firm(self._services.get(dpi_protocol.rpartition(".")[2]))

    def app_of_server(self, address: str) -> str | None:
        return self._app_unless_firm(self._lists.service_of_server(address))

    def _app_unless_firm(self, service: Service | None) -> str | None:
        return None if service and service.name in _FIRMS else self._app(service)

    def _app(self, service: Service | None) -> str | None:
        if service is None or service.name in (*_CLOUDS, *_PROTOCOLS):
            return None
        if service.category == "Advertisement" or service.name in _ANALYTICS:
            return SHARED_SERVICES
        if service.name in _PART_OF or service.name in _APPS_ALL_THE_SAME:
            return _PART_OF.get(service.name, service.name).lower()
        # A name has a category of its own, such as ConnCheck, which says nothing of the service.
        category = self._services[service.name].category
        is_plumbing = category in _PLUMBING_CATEGORIES or service.name.startswith("AWS_")
        is_app = (service.is_application or category == "Game") and not is_plumbing
        return service.name.lower() if is_app else None


def _snake_case(category: str) -> str:
    return re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", category).lower()
