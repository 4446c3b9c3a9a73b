"""Tables of learning."""

from flowdrift.tables.declaration import Table

TABLES: tuple[Table, ...] = ()
