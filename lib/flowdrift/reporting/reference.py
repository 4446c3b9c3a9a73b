"""Writes the manual's pages on tables and settings from their declarations: `make docs`."""

import json
import sys
import typing
from collections.abc import Iterator
from pathlib import Path

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from flowdrift.reporting.views import VIEWS
from flowdrift.settings import Settings
from flowdrift.settings.base import Section
from flowdrift.settings.loading import subsection
from flowdrift.tables import ALL_TABLES, FORMAT_VERSION

_MADE_BY = "<!-- Written by `make docs` from the declarations in lib/flowdrift; edit those. -->"


def _grid(heading: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = [heading, ("---",) * len(heading), *rows]
    cells = ([" ".join(cell.split()).replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _code(names: typing.Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _tables_page() -> Iterator[str]:
    yield "# Tables"
    yield (
        f"Warehouse format {FORMAT_VERSION}. Each table is the Delta folder `WAREHOUSE/NAME`, at "
        "reader version 1. A type that ends in `?` may be NULL. [sql.md](sql.md) has queries."
    )
    yield "## Views"
    yield _grid(("View", "Content"), [(f"`{view.name}`", view.comment) for view in VIEWS])
    for table in ALL_TABLES:
        parts = f" Partitioned by {_code(table.partition_by)}." if table.partition_by else ""
        yield f"## {table.name}"
        yield f"{table.comment} Key: {_code(table.key)}.{parts}"
        rows = [(f"`{c.name}`", f"`{c.type}{'?' * c.nullable}`", c.comment) for c in table.columns]
        yield _grid(("Column", "Type", "Meaning"), [*rows])


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = to_jsonable_python(field.get_default(call_default_factory=True))
    return "unset" if value is None else f"`{json.dumps(value)}`"


def _meaning(field: FieldInfo) -> str:
    is_choice = typing.get_origin(field.annotation) is typing.Literal
    choices = f" One of {_code(typing.get_args(field.annotation))}." if is_choice else ""
    return (field.description or "") + choices


def _section(section: type[Section], name: str = "") -> Iterator[str]:
    fields = section.model_fields
    inner = {key: found for key in fields if (found := subsection(fields[key].annotation))}
    rows = [
        (f"`{key}`", _default(field), _meaning(field))
        for key, field in fields.items()
        if field.annotation is not inner.get(key)
    ]
    yield f"## {name or 'Top level'}"
    yield _grid(("Setting", "Default", "Meaning"), [*rows])
    for key, found in inner.items():
        yield from _section(found, f"{name}.{key}".lstrip("."))


def _settings_page() -> Iterator[str]:
    yield "# Settings"
    yield (
        "Settings are a TOML file, named by `--config` or `FLOWDRIFT_CONFIG`; without one, these "
        "defaults hold. Paths in it are relative to the file. An unknown name is an error."
    )
    yield from _section(Settings)


def pages() -> dict[str, str]:
    written = {"tables.md": _tables_page(), "settings.md": _settings_page()}
    return {name: "\n\n".join([_MADE_BY, *blocks]) + "\n" for name, blocks in written.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(sys.argv[1], name).write_text(text, encoding="utf-8")
