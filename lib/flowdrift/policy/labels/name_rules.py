"""Server-name rules: which application a TLS or QUIC name belongs to."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa


@dataclass(frozen=True)
class Rule:
    name: str
    match: Literal["exact", "suffix", "cover", "catalogue"]
    label: str | None
    category: str | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"*.{self.name}" if self.match == "suffix" else self.name


def domains_of(name: str) -> Iterator[str]:
    """The name, and then each domain that it lies under."""
    name = name.rstrip(".")
    while name:
        yield name
        name = name.partition(".")[2]


class NameRules:
    """The longest match wins. A suffix covers the name itself too, but an exact rule beats it."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.rules = sorted(set(rules), key=lambda rule: (rule.name, rule.match))
        self._exact = {r.name: r.label for r in self.rules if r.match == "exact"}
        self._suffix = {r.name: r.label for r in self.rules if r.match == "suffix"}
        self._covers = {r.name for r in self.rules if r.match == "cover"}

    @property
    def version(self) -> str:
        spelled = json.dumps([(rule.name, rule.match, rule.label) for rule in self.rules])
        return "r-" + hashlib.sha256(spelled.encode()).hexdigest()[:10]

    @property
    def labelling(self) -> list[Rule]:
        return [rule for rule in self.rules if rule.match in ("exact", "suffix")]

    @property
    def uses_catalogue(self) -> bool:
        return any(rule.match == "catalogue" for rule in self.rules)

    def is_cover(self, name: str) -> bool:
        return name.rstrip(".") in self._covers

    def label_of(self, name: str) -> str | None:
        if self.is_cover(name):
            return None
        suffixes = (self._suffix.get(domain) for domain in domains_of(name))
        return self._exact.get(name.rstrip(".")) or next(filter(None, suffixes), None)

    def labels_of(self, names: pa.Array) -> pa.Array:
        return map_distinct(self.label_of, names)


def map_distinct(
    function: Callable[[str], str | None], texts: pa.Array | pa.ChunkedArray
) -> pa.Array:
    """Call the function once for each distinct text. NULL stays NULL."""
    whole = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
    distinct = whole.dictionary_encode()
    results = pa.array(map(function, distinct.dictionary.to_pylist()), pa.string())
    return results.take(distinct.indices)
