"""Results go to standard output; progress and logs go to standard error."""

import json
import logging
import os
import re
import sys
from datetime import UTC, datetime
from typing import Any

from flowdrift.stages.outcome import Outcome

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_WIDTH_OF_A_PIPE = 10_000


def printable(text: str) -> str:
    """A name from the wire must not steer the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    return "" if value is None else printable(str(value))


def print_table(rows: list[dict[str, Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in rows[0]:
        is_number = any(type(row[name]) in (int, float) for row in rows)
        table.add_column(
            Text(_cell(name)), justify="right" if is_number else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(_cell(value)) for value in row.values()))
    console = Console(width=None if sys.stdout.isatty() else _WIDTH_OF_A_PIPE)
    with console.capture() as drawn:
        console.print(table)
    print("\n".join(line.rstrip() for line in drawn.get().splitlines()))


def print_outcome(outcome: Outcome, *, as_json: bool = False) -> None:
    if as_json:
        if outcome.lines or outcome.facts or outcome.tables:
            everything = {"summary": outcome.lines} | outcome.facts | outcome.tables
            print(json.dumps(everything, default=str, ensure_ascii=False))
        return
    for line in outcome.lines:
        print(printable(line))
    for title, rows in outcome.tables.items():
        if rows:
            print(f"\n{title.replace('_', ' ').capitalize()}")
            print_table(rows)
    sys.stdout.flush()


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        return json.dumps(entry | getattr(record, "facts", {}), default=str)


class _Sentences(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        facts = getattr(record, "facts", {})
        return printable(" ".join([record.getMessage(), *(f"{k}={v}" for k, v in facts.items())]))


def set_up_logging(*, verbose: bool) -> None:
    """Sentences for a person; JSON lines, with every stage's facts, if FLOWDRIFT_LOG is json."""
    structured = os.environ.get("FLOWDRIFT_LOG") == "json"
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLines() if structured else _Sentences())
    if not (structured or verbose):
        handler.addFilter(lambda r: r.levelno > logging.INFO or not hasattr(r, "facts"))
    logger = logging.getLogger("flowdrift")
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)
    logger.propagate = False
