"""Every table of a warehouse, declared once."""

from flowdrift.tables import classification, drift, history, learning, traffic
from flowdrift.tables.declaration import Table

FORMAT_VERSION = 1

ALL_TABLES: tuple[Table, ...] = (
    *traffic.TABLES,
    *classification.TABLES,
    *drift.TABLES,
    *learning.TABLES,
    *history.TABLES,
)
