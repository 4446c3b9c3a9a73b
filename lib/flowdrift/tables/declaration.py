"""How a table is declared. Its Delta, Spark and Arrow schemas and its manual derive from this."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import pyarrow as pa

_Rows = TypeVar("_Rows", pa.Table, pa.RecordBatch)

_ARROW_TYPES = {
    "string": pa.string(),
    "binary": pa.binary(),
    "boolean": pa.bool_(),
    "smallint": pa.int16(),
    "int": pa.int32(),
    "bigint": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", tz="UTC"),
}


def arrow_type(sql_type: str) -> pa.DataType:
    if sql_type.startswith("array<"):
        return pa.list_(pa.field("element", arrow_type(sql_type[len("array<") : -1])))
    return _ARROW_TYPES[sql_type]


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    comment: str
    nullable: bool = False


@dataclass(frozen=True, kw_only=True)
class Table:
    name: str
    comment: str
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    partition_by: tuple[str, ...] = ()

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def spark_schema(self) -> str:
        """As DDL with every column nullable, which is how Spark wants a function's output."""
        return ", ".join(f"`{column.name}` {column.type}" for column in self.columns)

    @cached_property
    def arrow_schema(self) -> pa.Schema:
        return pa.schema(
            pa.field(c.name, arrow_type(c.type), nullable=c.nullable) for c in self.columns
        )

    def from_rows(self, rows: Iterable[Mapping[str, Any]]) -> pa.Table:
        return pa.Table.from_pylist(list(rows), schema=self.arrow_schema)

    def conform(self, rows: pa.Table) -> pa.Table:
        """Put the columns in the declared order and types. A missing nullable one is NULL."""
        return with_nulls(rows, self.arrow_schema).select(self.column_names).cast(self.arrow_schema)


def with_nulls(rows: _Rows, schema: pa.Schema) -> _Rows:
    """The rows, with NULL in each nullable column of the schema that they lack."""
    for field in schema:
        if field.nullable and field.name not in rows.column_names:
            rows = rows.append_column(field, pa.nulls(rows.num_rows, field.type))
    return rows
