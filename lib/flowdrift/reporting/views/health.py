"""Views of how the models and the sensors are doing."""

from flowdrift.reporting.views.view import View

_GAP_SECONDS = 300

VIEWS = (
    View(
        "scored_days",
        "One row for each scored day, with the model whose answers stand for it.",
        "SELECT DISTINCT day, model_id FROM sensor_counts WHERE model_id IS NOT NULL",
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
        "The whole model's verdict for each day, and its accuracy on gold and analyst labels.",
        """
        SELECT w.day, w.model_id, w.state, w.since, w.score AS drifted_share, w.flows,
            w.mean_confidence, w.unknown_share,
            CASE w.accuracy_basis WHEN 'labels' THEN w.accuracy END AS accuracy,
            CASE w.accuracy_basis WHEN 'labels' THEN w.accuracy_low END AS accuracy_low,
            CASE w.accuracy_basis WHEN 'labels' THEN w.accuracy_high END AS accuracy_high,
            CASE w.accuracy_basis WHEN 'labels' THEN w.labelled_flows END AS labelled_flows,
            nullif(w.accuracy_basis, 'rules') AS accuracy_basis,
            CASE w.accuracy_basis WHEN 'rules' THEN w.accuracy ELSE w.rule_agreement END
                AS rule_agreement,
            w.faulty_sensors, w.reason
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
