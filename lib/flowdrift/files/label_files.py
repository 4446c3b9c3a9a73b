"""The two sheets that people write: server-name rules, and labels for single flows."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace

import idna
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.errors import InputError
from flowdrift.files.location import Location
from flowdrift.files.sheets import read_sheet
from flowdrift.policy.labels.name_rules import Rule, map_distinct
from flowdrift.tables.classification import UNKNOWN
from flowdrift.tables.labels import SHARED_SERVICES

_LABEL_HEADINGS = ("app", "application", "class")
_NAME_HEADINGS = ("server_name", "pattern", "domain", "host", "hostname", "sni", "rule")
_HOST_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f\u200b\ufeff]")
_NO = ("false", "no", "n", "0")


class Spellings:
    """`YouTube` and `youtube` are one class, spelled as it was first seen."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._first = {UNKNOWN: UNKNOWN}
        for label in known:
            self.of(label)

    def of(self, label: str) -> str:
        label = " ".join(_INVISIBLE.sub(" ", unicodedata.normalize("NFC", label)).split())
        return self._first.setdefault(label.casefold(), label)

    def of_all(self, labels: pa.ChunkedArray) -> pa.Array:
        return map_distinct(self.of, labels)


def read_rules(file: Location) -> list[Rule]:
    rows = read_sheet(
        file, {"name": _NAME_HEADINGS, "label": _LABEL_HEADINGS}, ["match", "category"]
    )
    spellings, category_spellings = Spellings(), Spellings([SHARED_SERVICES])
    rules: dict[str, Rule] = {}
    categories: dict[str | None, str] = {}
    for row in rows.to_pylist():
        if (row["name"] or "").startswith("#"):
            continue
        if not row["name"] or not row["label"]:
            raise InputError(
                f"In {file}, the row with {row['name'] or row['label']!r} needs both a name and a "
                "label. Fill it in, or start the row with # to leave it out."
            )
        rule = _parse_rule(file, row["name"], row.get("match"), spellings.of(row["label"]))
        if (other := rules.setdefault(str(rule), rule)) != rule:
            raise InputError(
                f"{file} gives {rule} to both {other.label} and {rule.label}. Keep one."
            )
        if row.get("category"):
            category = category_spellings.of(row["category"])
            if (first := categories.setdefault(rule.label, category)) != category:
                raise InputError(
                    f"{file} puts {rule.label} in both {first} and {category}. Keep one category."
                )
    return [replace(rule, category=categories.get(rule.label)) for rule in rules.values()]


def as_on_the_wire(name: str) -> str:
    """Lower case, no final dot, and `straße` as `xn--strae-oqa`. Empty if it is no host name."""
    try:
        parts = idna.uts46_remap(name, std3_rules=False).rstrip(".").split(".")
        # IDNA would refuse an underscore, or the dashes of `r3---sn`, which servers do have.
        name = ".".join(part if part.isascii() else idna.alabel(part).decode() for part in parts)
    except idna.IDNAError:
        return ""
    return name if _HOST_NAME.fullmatch(name) else ""


def _parse_rule(file: Location, written: str, match: str | None, label: str) -> Rule:
    name = re.sub(r"^https?://|(:\d+)?/?$", "", written, flags=re.IGNORECASE)
    name, stars = re.subn(r"^\*?\.", "", name)
    name = as_on_the_wire(name)
    if not name:
        raise InputError(
            f"In {file}, {written!r} is no server name. Write api.example.com for that name "
            "alone, or *.example.com for all that end so."
        )
    match = (match or ("suffix" if stars else "exact")).lower()
    if match not in ("exact", "suffix") or (stars and match == "exact"):
        raise InputError(
            f"In {file}, {written} has the match {match!r}. Write suffix, or exact for a name "
            "with no *."
        )
    return Rule(name, "suffix" if match == "suffix" else "exact", label)


def read_flow_labels(file: Location, spellings: Spellings) -> pa.Table:
    """flow_id, label and from_queue. A row with no label is a question left unanswered."""
    rows = read_sheet(
        file, {"flow_id": ("flow", "id"), "label": ("truth", *_LABEL_HEADINGS)}, ["from_queue"]
    )
    rows = rows.filter(rows["label"].is_valid())
    if rows["flow_id"].null_count:
        label = rows.filter(rows["flow_id"].is_null())["label"][0]
        raise InputError(f"In {file}, a row labelled {label} has no flow_id. Fill it in.")
    if not rows.num_rows:
        raise InputError(f"{file} holds no labels. Fill in its label column.")
    queued = pa.repeat(False, rows.num_rows)
    if "from_queue" in rows.column_names:  # a spreadsheet may translate TRUE
        answers = pc.utf8_lower(rows["from_queue"]).fill_null(_NO[0])
        queued = pc.invert(pc.is_in(answers, pa.array(_NO)))
    labels = pa.table(
        {"flow_id": rows["flow_id"], "label": spellings.of_all(rows["label"]), "queued": queued}
    )
    flows = labels.group_by("flow_id").aggregate(
        [("label", "min"), ("label", "max"), ("queued", "any")]
    )
    torn = flows.filter(pc.field("label_min") != pc.field("label_max")).slice(0, 1).to_pylist()
    if torn:
        raise InputError(
            f"{file} labels flow {torn[0]['flow_id']} both {torn[0]['label_min']} and "
            f"{torn[0]['label_max']}. Keep one."
        )
    return flows.select(["flow_id", "label_min", "queued_any"]).rename_columns(
        ["flow_id", "label", "from_queue"]
    )
