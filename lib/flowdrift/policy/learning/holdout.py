"""The fixed share of clients that no training ever sees.

It is no setting, because changing it would turn old training flows into test flows.
"""

import zlib

HELD_OUT_ONE_IN = 10


def is_held_out(client_or_flow_id: str) -> bool:
    """CRC-32, since Spark has it too: transforms.labels.held_out gives the same answer."""
    return zlib.crc32(client_or_flow_id.encode()) % HELD_OUT_ONE_IN == 0
