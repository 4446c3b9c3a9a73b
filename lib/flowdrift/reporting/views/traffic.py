"""Views of which app the traffic belongs to."""

from flowdrift.reporting.views.errors import SAFETY
from flowdrift.reporting.views.view import View
from flowdrift.tables.classification import UNKNOWN
from flowdrift.tables.labels import LABEL_SOURCES, NO_CATEGORY

_TRUST = " ".join(f"WHEN '{source}' THEN {rank}" for rank, source in enumerate(LABEL_SOURCES))
_CATEGORY = f"CASE WHEN {{app}} IS NOT NULL THEN coalesce(c.category, '{NO_CATEGORY}') END"
_APP = "coalesce(l.label, a.app, p.label)"
# A client uses an app if the confidences of its flows add up to more than a stray flow's. A label
# is enough by itself, unless the app's users have so many flows that one alone is a stray as well.
_IS_USER = "support >= CASE WHEN labelled_flows > 0 THEN least(usual / 8, 1.9) ELSE 1.5 END"
_IS_SURE_USER = "support >= least(CASE WHEN labelled_flows > 0 THEN usual / 2 ELSE 8 END, 8)"
# Windows and not a second grouping, so that a condition on `day` still reaches the files.
_OF_SENSOR = ", ".join(
    f"sum({name}) OVER sensor_day AS all_{name}"
    for name in (
        "flows",
        "bytes",
        "model_flows",
        "model_bytes",
        "open_flows",
        "open_bytes",
        "first_seen",
    )
)


def _interval(measure: str) -> str:
    """Labels count as true. With no model for the app, any flow without an app may be its own."""
    total, answered, open_ = f"t.{measure}", f"t.model_{measure}", f"t.all_open_{measure}"
    shift = f"e.correction - {SAFETY} * e.false_{measure}_share - e.slack"
    less = f"coalesce({answered} * least(greatest(-({shift}), 0), 1), 0)"
    # Confidence foresees misses worse than false answers, so the slack counts twice here.
    more = f"""{answered} * greatest(e.correction + 2 * e.slack, 0) + {SAFETY} * e.missed_{measure}
        + {open_} * least(2 * {total} / greatest(t.all_{measure} - {open_}, 1), 1)"""
    unbounded = f"{open_} + t.all_model_{measure} - {answered}"
    return f"""
        CAST(floor({total} - CASE WHEN e.app IS NULL THEN {answered} ELSE {less} END) AS BIGINT)
            AS {measure}_low,
        CAST(ceil(least(t.all_{measure}, {total} + CASE WHEN t.app IS NULL THEN 0
            WHEN e.app IS NULL THEN {unbounded} ELSE {more} END)) AS BIGINT) AS {measure}_high"""


FLOW_APPS = View(
    "flow_apps",
    "One row for each flow, with its app. A label beats the answer in context, which beats "
    "`predicted_app`, the network's own.",
    f"""
    SELECT f.day, f.flow_id, f.sensor, f.start_time, f.client, f.server_ip, f.server_port,
        f.server_name, f.packets, f.bytes, {_APP} AS app,
        coalesce(l.source, CASE WHEN {_APP} IS NOT NULL THEN 'model' END) AS app_source,
        p.label AS predicted_app, p.confidence, p.model_id,
        CASE WHEN l.label IS NULL THEN CAST(a.confidence AS DOUBLE) END AS app_confidence,
        l.label IS NULL AND coalesce(a.by_context, false) AS by_context,
        {_CATEGORY.format(app=_APP)} AS category, f.unscorable
    FROM flows AS f
    LEFT JOIN predictions AS p ON p.day = f.day AND p.flow_id = f.flow_id
    LEFT JOIN answers AS a ON a.day = f.day AND a.flow_id = f.flow_id
    LEFT JOIN (
        SELECT day, flow_id, min_by(label, CASE source {_TRUST} END) AS label,
            min_by(source, CASE source {_TRUST} END) AS source
        FROM labels GROUP BY day, flow_id
    ) AS l ON l.day = f.day AND l.flow_id = f.flow_id
    LEFT JOIN app_categories AS c ON c.app = {_APP}
    """,
)

TRAFFIC_BY_APP = View(
    "traffic_by_app",
    "Flows, bytes and clients by day, sensor and app, each with a 95% interval. The app is NULL "
    "for flows with neither label nor answer.",
    f"""
    WITH by_client AS (
        SELECT day, sensor, app, client, count(*) AS flows, sum(bytes) AS bytes,
            count(CASE WHEN app_source = 'model' THEN 1 END) AS model_flows,
            coalesce(sum(CASE WHEN app_source = 'model' THEN bytes END), 0) AS model_bytes,
            count(CASE WHEN app_source <> 'model' THEN 1 END) AS labelled_flows,
            count(CASE WHEN app IS NULL AND coalesce(unscorable, 'no_start') = 'no_start'
                THEN 1 END) AS open_flows,
            coalesce(sum(CASE WHEN app IS NULL AND coalesce(unscorable, 'no_start') = 'no_start'
                THEN bytes END), 0) AS open_bytes,
            sum(coalesce(app_confidence, 1)) AS support,
            avg(count(*)) OVER (PARTITION BY day, sensor, app) AS usual,
            row_number() OVER (PARTITION BY day, sensor, client ORDER BY app) AS place
        FROM flow_apps GROUP BY day, sensor, app, client
    ), by_app AS (
        SELECT day, sensor, app, sum(flows) AS flows, sum(bytes) AS bytes,
            sum(model_flows) AS model_flows, sum(model_bytes) AS model_bytes,
            sum(labelled_flows) AS labelled_flows, count(client) AS seen_clients,
            sum(open_flows) AS open_flows, sum(open_bytes) AS open_bytes,
            count(CASE WHEN place = 1 THEN client END) AS first_seen,
            count(CASE WHEN labelled_flows > 0 THEN client END) AS labelled_clients,
            count(CASE WHEN {_IS_USER} OR coalesce(app, '{UNKNOWN}') = '{UNKNOWN}' THEN client END)
                AS clients,
            count(CASE WHEN {_IS_SURE_USER} OR app IS NULL THEN client END) AS sure_clients
        FROM by_client GROUP BY day, sensor, app
    ), with_sensor AS (
        SELECT *, {_OF_SENSOR} FROM by_app WINDOW sensor_day AS (PARTITION BY day, sensor)
    )
    SELECT t.day, t.sensor, t.app, CAST(t.flows AS BIGINT) AS flows,
        CAST(t.bytes AS BIGINT) AS bytes, t.clients,
        CAST(t.labelled_flows AS BIGINT) AS labelled_flows,
        {_CATEGORY.format(app="t.app")} AS category, {_interval("flows")}, {_interval("bytes")},
        CAST(floor(t.sure_clients - least(coalesce(e.slack - e.correction, 1), 1)
            * CASE WHEN t.app IS NULL OR e.slack < e.correction THEN 0
                ELSE greatest(t.sure_clients - t.labelled_clients, 0) END) AS BIGINT)
            AS clients_low,
        CAST(CASE WHEN t.app IS NULL OR t.all_model_flows + t.all_open_flows = 0 THEN t.clients
            WHEN e.app IS NULL THEN t.all_first_seen
            ELSE least(t.all_first_seen, ceil(t.seen_clients * (1
                + greatest(e.correction + e.slack, 0)
                + {SAFETY} * e.missed_flows / t.flows))) END AS BIGINT) AS clients_high
    FROM with_sensor AS t
    LEFT JOIN answer_errors AS e ON e.day = t.day AND e.sensor = t.sensor AND e.app = t.app
    LEFT JOIN app_categories AS c ON c.app = t.app
    """,
)

VIEWS = (
    FLOW_APPS,
    TRAFFIC_BY_APP,
    View(
        "unlabelled_server_names",
        "Server names whose flows have no label, busiest first: where a name rule would pay most.",
        """
        SELECT server_name, count(*) AS flows, CAST(sum(bytes) AS BIGINT) AS bytes,
            count(DISTINCT client) AS clients, min(day) AS first_day, max(day) AS last_day,
            mode(predicted_app) AS usual_prediction
        FROM flow_apps
        WHERE server_name IS NOT NULL AND coalesce(app_source, 'model') = 'model'
            AND server_name NOT IN (SELECT name FROM name_rules WHERE match = 'cover')
        GROUP BY server_name ORDER BY flows DESC, server_name
        """,
    ),
)
