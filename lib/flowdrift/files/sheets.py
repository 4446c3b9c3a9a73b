"""Reads CSV as people save it: any usual separator, a title above the header, ragged rows."""

import codecs
import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from flowdrift.errors import InputError
from flowdrift.files.csv_output import FORMULA_START
from flowdrift.files.location import Location

_SEPARATORS = ",;\t|"
_HEAD_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 24
_WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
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
    with filesystem.open_input_stream(path) as stream:
        return stream.read(_HEAD_BYTES)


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

        filesystem, path = self.file.arrow
        try:
            reader = pyarrow.csv.open_csv(
                filesystem.open_input_stream(path),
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

    def first_of(self, names: Sequence[str]) -> str | None:
        return next((name for name in names if name in self.columns), None)


def read_sheet(
    file: Location, required: Mapping[str, Sequence[str]], optional: Sequence[str] = ()
) -> pa.Table:
    """A whole small sheet. `required` maps each column to the other headings that it goes by."""
    headings = {name: (name, *others) for name, others in required.items()}
    sheet = Sheet.open(
        file,
        lambda columns: all(columns.intersection(names) for names in headings.values()),
        "the columns " + " and ".join(required),
    )
    found = {sheet.first_of(names) or name: name for name, names in headings.items()}
    rows = pa.concat_tables(sheet.batches([*found, *optional]))
    return rows.rename_columns([found.get(name, name) for name in rows.column_names])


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
