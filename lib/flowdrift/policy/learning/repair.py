"""Which classes evolution cannot mend without fresh labels."""

from collections.abc import Collection

from flowdrift.policy.learning.gate import Decision
from flowdrift.settings.learning import GateSettings
from flowdrift.tables.classification import UNKNOWN


def mark_past_repair(
    decision: Decision,
    severe_now: Collection[str],
    severe_before: Collection[str],
    settings: GateSettings,
    vanished: Collection[str] = (),
) -> None:
    """`severe_before` had drifted severely under the parent of the serving model."""
    whole, *by_class = decision.findings
    is_refused = decision.verdict == "refused"
    for finding in (each for each in by_class if each.label != UNKNOWN):
        recall = finding.serving if is_refused else finding.candidate
        why = ""
        if finding.label in vanished and not (finding.evidence == "fresh" and finding.flows):
            why = "it vanished while as much strange traffic appeared"
        elif finding.evidence == "fresh" and finding.flows >= settings.class_flows:
            if recall is not None and recall < settings.past_repair_recall:
                why = f"its recall on fresh labels stays at {recall:.2f}"
        elif finding.label in severe_now and finding.label in severe_before:
            why = "it is severely drifted again after an evolution"
        elif finding.label in severe_now and is_refused:
            why = "it is severely drifted, and the repair was refused"
        if why:
            finding.needs_labels = whole.needs_labels = True
            finding.reason = f"{finding.reason} {finding.label} needs fresh labels: {why}.".strip()
