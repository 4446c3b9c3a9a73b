"""Reads Parquet, and CSV as people save it: any usual separator, a title above, ragged rows."""

import codecs
import csv
import lzma
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from flowdrift.errors import InputError
from flowdrift.files.csv_output import FORMULA_START
from flowdrift.files.location import Location

_SEPARATORS = ",;\t|"
_HEAD_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 24
_PARQUET_BATCH_ROWS = 65_536
_WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PACKED_MAGIC = {
    b"\x1f\x8b": ".gz",
    b"\xfd7zXZ": ".xz",
    b"BZh9": ".bz2",
    b"\x28\xb5\x2f\xfd": ".zst",
    b"\x04\x22\x4d\x18": ".lz4",
}
_UNIREC_TYPE = re.compile(
    r"^(u?int\d+|time|ipaddr|macaddr|string|bytes|float|double)\*? (?=[A-Z_]+$)"
)


def column_name(heading: str) -> str:
    """`Flow ID`, `flow-id`, `flowId` and UniRec's `string FLOW_ID` are all `flow_id`."""
    heading = _UNIREC_TYPE.sub("", heading.strip())
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", heading)).strip("_").lower()


def read_head(file: Location) -> bytes:
    """The file's first bytes, unpacked if its name ends in .gz or the like."""
    filesystem, path = file.arrow
    kind = filesystem.get_file_info(path).type
    if kind != pa.fs.FileType.File:
        problem = "is a folder" if kind == pa.fs.FileType.Directory else "does not exist"
        raise InputError(f"{file} {problem}. Give the path of a file.")
    with _unpacked(file) as stream:
        head = stream.read(_HEAD_BYTES)
    for magic, suffix in _PACKED_MAGIC.items():
        if head.startswith(magic):
            raise InputError(f"{file} is compressed. End its name in {suffix}, or unpack it.")
    return head


@contextmanager
def _unpacked(file: Location) -> Iterator[pa.NativeFile]:
    filesystem, path = file.arrow
    with filesystem.open_input_stream(path) as stream:  # Arrow unpacks all but xz
        is_xz = path.endswith(".xz")
        try:
            yield pa.PythonFile(lzma.open(stream), "r") if is_xz else stream  # noqa: SIM115
        except (OSError, EOFError, lzma.LZMAError) as error:
            if not path.endswith(tuple(_PACKED_MAGIC.values())):
                raise
            raise InputError(f"{file} cannot be unpacked: {error}. Copy it again.") from None


@dataclass(frozen=True)
class Sheet:
    file: Location
    separator: str
    lines_before_data: int
    columns: list[str]

    @classmethod
    def open(cls, file: Location, is_header: Callable[[set[str]], bool], expected: str) -> "Sheet":
        head = read_head(file)
        if head.startswith(_WORKBOOK_MAGIC):
            raise InputError(f"{file} is a workbook or an archive. Save it as CSV (UTF-8).")
        try:
            text = codecs.getincrementaldecoder("utf-8-sig")().decode(head)
        except UnicodeDecodeError:
            raise _not_utf8(file) from None
        for number, line in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
            for separator in _SEPARATORS:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                columns = [column_name(cell) for cell in cells]
                if is_header(set(columns)):
                    return cls(file, separator, number, columns)
        raise InputError(f"{file} has no header row that names {expected}. Add one.")

    def batches(self, wanted: Sequence[str]) -> Iterator[pa.Table]:
        """Those of the wanted columns that exist, as trimmed text; an empty cell is NULL."""
        wanted = [name for name in wanted if name in self.columns]
        if twice := [name for name in wanted if self.columns.count(name) > 1]:
            raise InputError(f"{self.file} has two columns named {twice[0]}. Remove one.")
        names = [name if name in wanted else f"#{i}" for i, name in enumerate(self.columns)]
        ragged: list[str] = []

        def keep_for_later(row: pyarrow.csv.InvalidRow) -> str:
            ragged.append(row.text)
            return "skip"

        with _unpacked(self.file) as stream, self._explained():
            reader = pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    skip_rows=self.lines_before_data - 1,
                    skip_rows_after_names=1,
                    column_names=names,
                    block_size=_BLOCK_BYTES,
                    use_threads=False,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=True,
                    invalid_row_handler=keep_for_later,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted
                ),
            )
            for batch in reader:
                yield _tidy(pa.table(batch))
            yield _tidy(self._mend(ragged, wanted))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowInvalid, csv.Error) as error:
            if "UTF8" in str(error):
                raise _not_utf8(self.file) from None
            raise InputError(f"{self.file} is not sound CSV: {error}. Save it again.") from None

    def _mend(self, ragged: list[str], wanted: list[str]) -> pa.Table:
        rows = []
        for cells in csv.reader(ragged, delimiter=self.separator, skipinitialspace=True):
            if any(map(str.strip, cells[len(self.columns) :])) and not cells[0].startswith("#"):
                raise InputError(
                    f"In {self.file}, the row that starts with {cells[0][:60]!r} has more cells "
                    f"than the header. Put quotes around a value that holds {self.separator!r}."
                )
            rows.append(dict(zip(self.columns, cells, strict=False)))
        return pa.Table.from_pylist(rows, pa.schema((name, pa.string()) for name in wanted))


class ParquetSheet:
    """As a Sheet, but its values keep their types."""

    def __init__(self, file: Location) -> None:
        filesystem, path = file.arrow
        try:
            self._file = pq.ParquetFile(path, filesystem=filesystem)
        except pa.ArrowInvalid:
            raise InputError(f"{file} is Parquet, but cut short. Copy it again.") from None
        self._headings = {column_name(name): name for name in self._file.schema_arrow.names}
        self.columns = list(self._headings)

    def batches(self, wanted: Sequence[str]) -> Iterator[pa.Table]:
        wanted = [name for name in wanted if name in self.columns]
        headings = [self._headings[name] for name in wanted]
        for batch in self._file.iter_batches(_PARQUET_BATCH_ROWS, columns=headings):
            yield pa.table(batch).rename_columns(wanted)


def open_sheet(
    file: Location, is_header: Callable[[set[str]], bool], expected: str
) -> Sheet | ParquetSheet:
    if not read_head(file).startswith(b"PAR1"):
        return Sheet.open(file, is_header, expected)
    sheet = ParquetSheet(file)
    if not is_header(set(sheet.columns)):
        found = ", ".join(sheet.columns[:12])
        raise InputError(f"{file} has the columns {found}, but needs {expected}.")
    return sheet


def find_headings(columns: Collection[str], others: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """The heading of each column that is there: its own name, or the first of its `others`."""
    present = {name: [h for h in (name, *more) if h in columns] for name, more in others.items()}
    return {name: headings[0] for name, headings in present.items() if headings}


def read_sheet(
    file: Location, required: Mapping[str, Sequence[str]], optional: Sequence[str] = ()
) -> pa.Table:
    """A whole small sheet as text. `required` maps each column to its other headings."""
    sheet = open_sheet(
        file,
        lambda columns: len(find_headings(columns, required)) == len(required),
        "the columns " + " and ".join(required),
    )
    headings = find_headings(sheet.columns, {**required, **dict.fromkeys(optional, ())})
    text = pa.schema(dict.fromkeys(headings, pa.string()))
    batches = sheet.batches(list(headings.values()))
    named = (batch.rename_columns(text.names).cast(text) for batch in batches)
    return pa.concat_tables([text.empty_table(), *named])


def _not_utf8(file: Location) -> InputError:
    return InputError(f"{file} is not UTF-8 text. Save it as CSV (UTF-8).")


def _tidy(rows: pa.Table) -> pa.Table:
    columns = [pc.utf8_trim_whitespace(column) for column in rows.columns]
    # A quote after `, ` is not CSV's own, so it reaches us; write_csv adds the apostrophe.
    columns = [
        pc.replace_substring_regex(c, f'^\'({FORMULA_START})|^"(.*)"$', r"\1\2") for c in columns
    ]
    columns = [pc.if_else(pc.equal(c, ""), pa.scalar(None, pa.string()), c) for c in columns]
    tidy = pa.table(columns, names=rows.column_names)
    is_blank = reduce(pc.and_, map(pc.is_null, columns))
    return tidy.filter(pc.invert(is_blank))
