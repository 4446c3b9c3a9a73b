"""Reads the settings file, and says what is wrong with it."""

import difflib
import tomllib
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from flowdrift.errors import SettingsError
from flowdrift.settings import Settings
from flowdrift.settings.base import Section

# A scheduler starts in any folder, so these are relative to the settings file.
_PATH_SETTINGS = (
    ("warehouse",),
    ("key_file",),
    ("label", "rules"),
    ("alerts", "prometheus_file"),
    ("ingest", "subscriber_map"),
    ("ingest", "sources", "path"),
)


def load_settings(file: Path | None) -> Settings:
    if file is None:
        return Settings()
    try:
        written = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(
            f"Cannot read the settings file {file}: {error.strerror}. Check --config and "
            "FLOWDRIFT_CONFIG."
        ) from None
    except UnicodeDecodeError:
        raise SettingsError(f"{file} is not UTF-8 text. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(
            f"{file} is not valid TOML: {error}. Write each setting as name = value, with text "
            "in straight quotes."
        ) from None
    for path in _PATH_SETTINGS:
        _anchor(written, path, file.absolute().parent)
    try:
        return Settings.model_validate(written)
    except ValidationError as invalid:
        problems = [_explain(error) for error in invalid.errors()]
        raise SettingsError(f"In {file}: " + " ".join(problems)) from None


def _anchor(node: Any, path: tuple[str, ...], folder: Path) -> None:
    if isinstance(node, list):
        for item in node:
            _anchor(item, path, folder)
    elif isinstance(node, dict) and path[0] in node:
        value = node[path[0]]
        if len(path) > 1:
            _anchor(value, path[1:], folder)
        elif isinstance(value, str) and "://" not in value:
            node[path[0]] = str(folder / Path(value).expanduser())


def subsection(annotation: Any) -> type[Section] | None:
    """The section that a field holds, alone or in a list or mapping."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(subsection, typing.get_args(annotation))), None)


def _all_names(section: type[Section], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        yield prefix + name
        if inner := subsection(field.annotation):
            yield from _all_names(inner, f"{prefix}{name}.")


def _nearest(name: str) -> str:
    def likeness(known: str) -> float:
        pairs = ((name, known), (name.rpartition(".")[2], known.rpartition(".")[2]))
        return sum(difflib.SequenceMatcher(None, a.lower(), b).ratio() for a, b in pairs)

    return max(_all_names(Settings), key=likeness)


def _explain(error: ErrorDetails) -> str:
    name = ".".join(part for part in error["loc"] if isinstance(part, str))
    if error["type"] == "extra_forbidden":
        return f"There is no setting {name}. Did you mean {_nearest(name)}?"
    if error["type"] == "missing":
        return f"{name} is missing; add it."
    problem = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if isinstance(error["input"], dict):
        return f"[{name}]: {problem.rstrip('.')}."
    return f"{name} is {error['input']!r}, but {problem.rstrip('.')}."
