"""Views of which app the traffic belongs to."""

from flowdrift.reporting.views.view import View
from flowdrift.tables.labels import LABEL_SOURCES

_TRUST = " ".join(f"WHEN '{source}' THEN {rank}" for rank, source in enumerate(LABEL_SOURCES))

VIEWS = (
    View(
        "flow_apps",
        "One row for each flow, with its app. A known label beats the prediction.",
        f"""
        SELECT f.day, f.flow_id, f.sensor, f.start_time, f.client, f.server_ip, f.server_port,
            f.server_name, f.packets, f.bytes, coalesce(l.label, p.label) AS app,
            coalesce(l.source, CASE WHEN p.label IS NOT NULL THEN 'model' END) AS app_source,
            p.label AS predicted_app, p.confidence, p.model_id
        FROM flows AS f
        LEFT JOIN predictions AS p ON p.day = f.day AND p.flow_id = f.flow_id
        LEFT JOIN (
            SELECT day, flow_id, min_by(label, CASE source {_TRUST} END) AS label,
                min_by(source, CASE source {_TRUST} END) AS source
            FROM labels GROUP BY day, flow_id
        ) AS l ON l.day = f.day AND l.flow_id = f.flow_id
        """,
    ),
    View(
        "traffic_by_app",
        "Flows, bytes and clients by day, sensor and app. The app is NULL for flows with neither "
        "label nor prediction.",
        """
        SELECT day, sensor, app, count(*) AS flows, CAST(sum(bytes) AS BIGINT) AS bytes,
            count(DISTINCT client) AS clients,
            count(CASE WHEN app_source <> 'model' THEN 1 END) AS labelled_flows
        FROM flow_apps GROUP BY day, sensor, app
        """,
    ),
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
