"""Which flows of a recording of one app are the device's background, and not that app's."""

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.tables.labels import SHARED_SERVICES


def is_background(apps: pa.Array, sizes: pa.ChunkedArray, recorded: str) -> pa.Array:
    """`apps` are the catalogue's answers for the flows, and `sizes` their bytes.

    A flow is background if the catalogue names another app than the recorded one. That may go by
    another name there, so whichever has most of the bytes is taken for it.
    """
    totals = pa.table({"app": apps, "bytes": sizes}).group_by("app").aggregate([("bytes", "sum")])
    own = totals.filter(pc.field("app").is_null() | (pc.field("app") != SHARED_SERVICES))
    busiest = own.sort_by([("bytes_sum", "descending")])["app"][:1].to_pylist()
    named = [app for app in own["app"].drop_null().to_pylist() if app == recorded.casefold()]
    return pc.invert(pc.is_in(apps, pa.array([None, *(named or busiest)], pa.string())))
