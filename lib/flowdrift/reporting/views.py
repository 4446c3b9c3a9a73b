"""Views that answer the usual questions, in SQL that DuckDB and Spark read alike."""

from dataclasses import dataclass
from typing import Literal

from flowdrift.tables.classification import LABEL_SOURCES

Engine = Literal["duckdb", "spark"]

_SECONDS = {"duckdb": "epoch", "spark": "unix_seconds"}
_TRUST = " ".join(f"WHEN '{source}' THEN {rank}" for rank, source in enumerate(LABEL_SOURCES))
_GAP_SECONDS = 300


@dataclass(frozen=True)
class View:
    name: str
    comment: str
    template: str

    def query(self, engine: Engine) -> str:
        return self.template.replace("SECONDS(", f"{_SECONDS[engine]}(")


# Each may use those before it.
VIEWS = (
    View(
        "scored_days",
        "One row for each scored day, with the model whose answers stand for it.",
        "SELECT DISTINCT day, model_id FROM sensor_counts WHERE model_id IS NOT NULL",
    ),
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
        "confidence_by_class",
        "Flows and mean confidence by day, sensor and likeliest class. Reads no flows.",
        """
        SELECT c.day, c.sensor, c.label, c.model_id, CAST(sum(c.flows) AS BIGINT) AS flows,
            CAST(sum(c.unknown_flows) AS BIGINT) AS unknown_flows,
            sum(c.confidence_sum) / sum(c.flows) AS mean_confidence
        FROM confidence_counts AS c
        JOIN scored_days AS s ON s.day = c.day AND s.model_id = c.model_id
        GROUP BY c.day, c.sensor, c.label, c.model_id
        """,
    ),
    View(
        "class_health",
        "Each class's verdicts, by the model whose answers stand for the day.",
        """
        SELECT w.day, w.label, w.state, w.since, w.score, w.witness, w.flows, w.mean_confidence,
            w.label_agreement, w.taken_by, w.reason, w.model_id
        FROM drift_windows AS w
        JOIN scored_days AS s ON s.day = w.day AND s.model_id = w.model_id
        WHERE w.label IS NOT NULL
        """,
    ),
    View(
        "model_health",
        "The whole model's verdict and measured accuracy for each day.",
        """
        SELECT w.day, w.model_id, w.state, w.since, w.score AS drifted_share, w.flows,
            w.mean_confidence, w.unknown_share, w.accuracy, w.accuracy_low, w.accuracy_high,
            w.accuracy_basis, w.faulty_sensors, w.reason
        FROM drift_windows AS w
        JOIN scored_days AS s ON s.day = w.day AND s.model_id = w.model_id
        WHERE w.label IS NULL
        """,
    ),
    View(
        "model_history",
        "One row for each model: where it came from, the gate's answer, and when it served.",
        """
        SELECT m.number, m.model_id, m.parent_id, m.network, m.first_day, m.last_day, m.samples,
            m.verdict, m.reason, p.promoted_on, q.replaced_on,
            coalesce(p.number > coalesce(q.number, 0), false) AS serving
        FROM models AS m
        LEFT JOIN (
            SELECT model_id, max(number) AS number, max_by(day, number) AS promoted_on
            FROM promotions GROUP BY model_id
        ) AS p ON p.model_id = m.model_id
        LEFT JOIN (
            SELECT previous_id, max(number) AS number, max_by(day, number) AS replaced_on
            FROM promotions GROUP BY previous_id
        ) AS q ON q.previous_id = m.model_id AND q.number > p.number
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
    View(
        "ingest_gaps",
        "Times that a sensor is missing: over five minutes between its captures or, if its flows "
        "were imported, whole days (in UTC) between its scored days.",
        f"""
        SELECT sensor, gap_start, gap_end,
            CAST(floor((SECONDS(gap_end) - SECONDS(gap_start)) / 60) AS BIGINT) AS minutes
        FROM (
            SELECT sensor, first_packet AS gap_end, max(last_packet) OVER (
                PARTITION BY sensor ORDER BY first_packet
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            ) AS gap_start
            FROM (
                SELECT sensor, first_packet, last_packet FROM captures
                WHERE first_packet IS NOT NULL
                UNION ALL
                SELECT sensor, CAST(day AS TIMESTAMP), CAST(day + 1 AS TIMESTAMP)
                FROM sensor_counts WHERE sensor NOT IN (SELECT sensor FROM captures)
            ) AS covered
        ) AS neighbouring
        WHERE SECONDS(gap_end) - SECONDS(gap_start) > {_GAP_SECONDS}
        """,
    ),
)
