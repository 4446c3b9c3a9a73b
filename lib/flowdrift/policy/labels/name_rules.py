"""Server-name rules: which application a TLS or QUIC name belongs to."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from typing import Literal

import pyarrow as pa


@dataclass(frozen=True)
class Rule:
    name: str
    match: Literal["exact", "suffix", "cover"]
    label: str | None

    def __str__(self) -> str:
        return f"*.{self.name}" if self.match == "suffix" else self.name


class NameRules:
    """The longest match wins. A suffix covers the name itself too, but an exact rule beats it."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.rules = sorted(set(rules), key=lambda rule: (rule.name, rule.match))
        self._exact = {r.name: r.label for r in self.rules if r.match == "exact"}
        self._suffix = {r.name: r.label for r in self.rules if r.match == "suffix"}
        self._covers = {r.name for r in self.rules if r.match == "cover"}

    @property
    def version(self) -> str:
        spelled = json.dumps([astuple(rule) for rule in self.rules])
        return "r-" + hashlib.sha256(spelled.encode()).hexdigest()[:10]

    @property
    def labelling(self) -> list[Rule]:
        return [rule for rule in self.rules if rule.match != "cover"]

    def is_cover(self, name: str) -> bool:
        return name in self._covers

    def label_of(self, name: str) -> str | None:
        if self.is_cover(name):
            return None
        if name in self._exact:
            return self._exact[name]
        while name and name not in self._suffix:
            name = name.partition(".")[2]
        return self._suffix.get(name)

    def labels_of(self, names: pa.Array) -> pa.Array:
        distinct = names.dictionary_encode()
        labels = [self.label_of(name) for name in distinct.dictionary.to_pylist()]
        return pa.array(labels, pa.string()).take(distinct.indices)
