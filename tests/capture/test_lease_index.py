from itertools import product

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from flowdrift.capture.lease_index import LeaseIndex

PORTS, TIMES = [0, 1, 2, 65_535], range(5)
leases = st.lists(
    st.tuples(
        st.sampled_from([-7, 3]),
        st.lists(st.sampled_from(PORTS), min_size=2, max_size=2).map(sorted),
        st.sampled_from(TIMES),
        st.sampled_from([1, 2, 3, None]),
    ),
    min_size=1,
    max_size=8,
)


@given(leases)
def test_the_index_agrees_with_trying_every_lease(leases):
    addresses, ports, starts, lengths = zip(*leases, strict=True)
    ends = [length and start + length for start, length in zip(starts, lengths, strict=True)]
    index = LeaseIndex(
        pa.table(
            {
                "address": addresses,
                "first_port": pa.array([first for first, _ in ports], pa.int32()),
                "last_port": pa.array([last for _, last in ports], pa.int32()),
                "start_time": pa.array(starts, pa.timestamp("ms", "UTC")),
                "end_time": pa.array(ends, pa.timestamp("ms", "UTC")),
            }
        )
    )
    questions = list(product([-7, 0, 3, 9], PORTS, TIMES))
    covering = {
        (asked, n)
        for asked, (address, port, time) in enumerate(questions)
        for n in range(len(leases))
        if address == addresses[n]
        and ports[n][0] <= port <= ports[n][1]
        and starts[n] <= time < (ends[n] or 99)
    }
    assert sorted(zip(*index.covering(*np.array(questions).T), strict=True)) == sorted(covering)

    found = {frozenset(pair) for pairs in index.overlapping() for pair in zip(*pairs, strict=True)}
    assert found == {frozenset((a, b)) for (p, a), (q, b) in product(covering, covering) if p == q}
