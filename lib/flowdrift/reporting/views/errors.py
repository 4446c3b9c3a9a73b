"""Views of how far the model's answers may be off. They read small tables only.

Each answer's confidence says how many are wrong. A fair sample measures what those confidences
miss, and the difference is added, as in prediction-powered inference (Angelopoulos and others,
Science 2023).
"""

from flowdrift.reporting.views.view import View
from flowdrift.tables.classification import UNKNOWN

SAFETY = 2.5
"""Errors come in clumps that confidence does not foresee, so an interval allows this many times
the expected ones."""
_CHECKED_SLACK = 0.06  # on top of those, for an app whose use labels show
SAMPLE_DAYS = 7
_PRIOR_FLOWS = 20  # each app's part of the sample is filled up with this many average flows
_FEWEST_SAMPLED = 30

_SAMPLES = f"""
    sampled AS (
        SELECT d.day, s.app, sum(s.sampled_flows) AS flows, sum(s.sampled_clients) AS clients,
            sum(s.sampled_false) AS wrong, sum(s.sampled_missed) AS missed,
            sum(s.sampled_false - s.sampled_false_expected) AS more_false,
            sum(s.sampled_missed - s.sampled_missed_expected) AS more_missed
        FROM (SELECT DISTINCT day FROM answer_counts) AS d
        JOIN answer_counts AS s ON s.day BETWEEN d.day - {SAMPLE_DAYS} AND d.day + {SAMPLE_DAYS}
        WHERE s.sampled_flows + s.sampled_missed + s.sampled_missed_expected > 0
        GROUP BY d.day, s.app
    ), pooled AS (
        SELECT day, sum(flows) AS flows, sum(wrong) / sum(flows) AS wrong,
            sum(missed) / sum(flows) AS missed, sum(more_false) / sum(flows) AS more_false,
            sum(more_missed) / sum(flows) AS more_missed, sum(clients) AS clients
        FROM sampled WHERE app <> '{UNKNOWN}' GROUP BY day HAVING sum(flows) >= {_FEWEST_SAMPLED}
    )
"""
_SAMPLE_SIZE = f"(coalesce(s.flows, 0) + {_PRIOR_FLOWS})"


def _shrunk(name: str) -> str:
    return f"(coalesce(s.{name}, 0) + {_PRIOR_FLOWS} * p.{name})"


_CORRECTION = f"coalesce(({_shrunk('more_missed')} - {_shrunk('more_false')}) / {_SAMPLE_SIZE}, 0)"


def _margin(errors: str) -> str:
    """Half of a rate's interval: from the sample if there is one, else from the confidences."""
    return f"""CASE basis WHEN 'sample' THEN 2 * sqrt({errors} * clients + 2) / clients
        ELSE ({SAFETY} - 1) * {errors} + {_CHECKED_SLACK} END"""


VIEWS = (
    View(
        "answer_errors",
        "By day, sensor and app: the shares of the model's answers that are likely false, what it "
        "likely missed, and the slack that `traffic_by_app` allows beyond those.",
        f"""
        WITH {_SAMPLES}
        SELECT c.day, c.sensor, c.app, c.flows,
            coalesce(c.false_flows / nullif(c.flows, 0), 0) AS false_flows_share,
            coalesce(c.false_bytes / nullif(c.bytes, 0), 0) AS false_bytes_share,
            c.missed_flows, c.missed_bytes,
            {_CORRECTION} AS correction,
            {_CHECKED_SLACK} + least(
                1 - coalesce(c.checked_flows / nullif(c.flows, 0), 1) + abs({_CORRECTION}),
                coalesce(2 / {_SAMPLE_SIZE} * sqrt(
                    ({_shrunk("wrong")} + {_shrunk("missed")} + 1) * p.flows / p.clients
                ), 1)
            ) AS slack
        FROM answer_counts AS c
        LEFT JOIN pooled AS p ON p.day = c.day
        LEFT JOIN sampled AS s ON s.day = c.day AND s.app = c.app
        WHERE c.app IS NOT NULL
        """,
    ),
    View(
        "answer_accuracy",
        "For each day, the estimated precision and recall on the flows that have no label, and "
        "the shares of all flows and bytes that those are. `basis` is sample, labels (of nearby "
        "flows) or none, and with none there is no figure.",
        f"""
        WITH {_SAMPLES}, daily AS (
            SELECT day, max(model_id) AS model_id,
                coalesce(sum(CASE WHEN app IS NOT NULL THEN flows END), 0) AS flows,
                sum(flows) AS all_flows,
                sum(CASE WHEN app IS NOT NULL THEN bytes END) / nullif(sum(bytes), 0) AS byte_share,
                nullif(sum(CASE WHEN app <> '{UNKNOWN}' THEN flows END), 0) AS named,
                sum(CASE WHEN app <> '{UNKNOWN}' THEN checked_flows END) AS checked,
                sum(CASE WHEN app <> '{UNKNOWN}' THEN false_flows END) AS wrong,
                sum(CASE WHEN app <> '{UNKNOWN}' THEN missed_flows END) AS missed
            FROM answer_counts GROUP BY day
        ), rates AS (
            SELECT d.day, d.model_id, d.flows, d.flows / d.all_flows AS flow_share, d.byte_share,
                CASE WHEN d.named IS NULL THEN 'none' WHEN p.flows IS NOT NULL THEN 'sample'
                    WHEN d.checked >= 0.8 * d.named THEN 'labels' ELSE 'none' END AS basis,
                coalesce(p.flows, 0) AS sampled_flows, p.clients,
                least(greatest(d.wrong / d.named + coalesce(p.more_false, 0), 0), 0.999) AS wrong,
                greatest(d.missed / d.named + coalesce(p.more_missed, 0), 0) AS missed
            FROM daily AS d LEFT JOIN pooled AS p ON p.day = d.day
        ), told AS (
            SELECT day, 1 - wrong AS precision, (1 - wrong) / (1 - wrong + missed) AS recall,
                {_margin("wrong")} AS false_margin, {_margin("missed")} AS missed_margin
            FROM rates WHERE basis <> 'none'
        )
        SELECT r.day, r.model_id, CAST(r.flows AS BIGINT) AS flows, r.flow_share, r.byte_share,
            r.basis, CAST(r.sampled_flows AS BIGINT) AS sampled_flows, t.precision,
            t.precision - least(t.false_margin, t.precision) AS precision_low,
            t.precision + least(t.false_margin, 1 - t.precision) AS precision_high, t.recall,
            t.recall - least(t.missed_margin, t.recall) AS recall_low,
            t.recall + least(t.missed_margin, 1 - t.recall) AS recall_high
        FROM rates AS r LEFT JOIN told AS t ON t.day = r.day
        """,
    ),
)
