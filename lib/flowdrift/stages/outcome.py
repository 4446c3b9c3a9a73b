"""What a stage has to say. The command line prints it, as text or as JSON."""

from dataclasses import dataclass, field
from typing import Any

from flowdrift.errors import ExitStatus


@dataclass
class Outcome:
    lines: list[str] = field(default_factory=list)
    """Plain sentences; the first sums it up."""
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """Short tables by snake_case title, as rows with the same keys."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Values for programs; only `--json` shows them."""
    exit_status: ExitStatus = ExitStatus.DONE
    idle: bool = False
    """Nothing was due."""


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
