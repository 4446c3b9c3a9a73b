"""Turns cells, as people and programs write them, into typed values with DuckDB."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from flowdrift.errors import InputError
from flowdrift.files.location import Location

_LARGEST_PAYLOAD = 1 << 20
_DAY_FIRST_TIMES = [
    f"{day} {clock}"
    for day in ("%d.%m.%Y", "%d %b %Y", "%d-%b-%Y")
    for clock in ("%H:%M:%S.%f", "%H:%M:%S", "%H:%M")
]

_MACROS = rf"""
CREATE MACRO refuse(name, value, wanted) AS
    CASE WHEN value IS NOT NULL
    THEN error(name || ' holds ' || left(value::VARCHAR, 80) || ', which should be ' || wanted)
    END;
CREATE MACRO whole(name, value) AS
    CASE WHEN TRY_CAST(value AS DOUBLE) % 1 = 0 AND NOT regexp_matches(value::VARCHAR, '\.\d{{3}}$')
    THEN value::DOUBLE::BIGINT
    WHEN lower(value) NOT IN ('nan', 'na', 'n/a', 'null', 'none')
    THEN refuse(name, value, 'a whole number with no separators') END;
-- Since 1973, a count of seconds is under 1e11, and each finer unit a thousand times that.
CREATE MACRO from_epoch(n) AS make_timestamptz(
    CASE WHEN n < 1e11 THEN n * 1000000 WHEN n < 1e14 THEN n * 1000 WHEN n < 1e17 THEN n
    ELSE n / 1000 END::BIGINT);
CREATE MACRO instant(name, value) AS coalesce(
    CASE WHEN TRY_CAST(value AS DOUBLE) BETWEEN 1e8 AND 1e19
        THEN from_epoch(value::DECIMAL(28, 6))
    WHEN regexp_matches(value, '^\d{{4}}[-/]') THEN TRY_CAST(value AS TIMESTAMPTZ)
    ELSE try_strptime(value, {_DAY_FIRST_TIMES})::TIMESTAMPTZ END,
    refuse(name, value, 'a time with the year first, such as 2025-03-01 14:05:00'));
CREATE MACRO items(text) AS regexp_extract_all(text, '[^\[\](){{}},;|\s]+');
CREATE MACRO numbers(name, text) AS list_transform(items(text), lambda x:
    coalesce(TRY_CAST(x AS DOUBLE), refuse(name, text, 'a list of numbers')));
CREATE MACRO is_payload(x) AS coalesce(x % 1 = 0 AND abs(x) <= {_LARGEST_PAYLOAD}, false);
"""


@contextmanager
def converter(file: Location, time_zone: str) -> Iterator[duckdb.DuckDBPyConnection]:
    """`time_zone` is that of times which name none. A value that is refused blames the file."""
    with duckdb.connect(config={"temp_directory": ""}) as database:  # no address may spill
        database.execute("SET TimeZone = ?", [time_zone])
        database.execute(_MACROS)
        try:
            yield database
        except duckdb.Error as error:
            problem = str(error).partition("Error: ")[2].splitlines()[0]
            raise InputError(f"In {file}: {problem}. Correct it and try again.") from None


def as_value(name: str, given: pa.DataType, kind: str) -> str:
    """SQL for this column of the table `raw`, as one of the types that tables are declared in."""
    text = f"""nullif(trim(raw."{name}"::VARCHAR), '')"""
    if kind == "timestamp":
        is_typed = pa.types.is_timestamp(given)
        return f'raw."{name}"::TIMESTAMPTZ' if is_typed else f"instant('{name}', {text})"
    if kind == "boolean":
        return f"coalesce(TRY_CAST({text} AS BOOLEAN), refuse('{name}', {text}, 'true or false'))"
    if kind == "string":
        return text
    if name == "protocol":
        text = f"replace(replace(upper({text}), 'TCP', '6'), 'UDP', '17')"
    return f'raw."{name}"' if pa.types.is_integer(given) else f"whole('{name}', {text})"
