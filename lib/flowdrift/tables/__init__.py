"""Every table of a warehouse, declared once."""

from flowdrift.tables import classification, drift, history, labels, learning, traffic
from flowdrift.tables.declaration import Table

FORMAT_VERSION = 2

ALL_TABLES: tuple[Table, ...] = (
    *traffic.TABLES,
    *labels.TABLES,
    *classification.TABLES,
    *drift.TABLES,
    *learning.TABLES,
    *history.TABLES,
)
