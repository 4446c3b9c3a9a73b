"""Tables of drift."""

from flowdrift.tables.declaration import Table

TABLES: tuple[Table, ...] = ()
