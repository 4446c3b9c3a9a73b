"""The record of a note, which kernels write and notes.py reads."""

import numpy as np

ALIAS = 0  # a CNAME led a client to this name
LOOKUP = 1  # an address in a DNS response, for a name that may be such an alias
ANSWER = 2  # the same, under the name that the client began with
QUESTION = 3  # a part asks for the last answer
USE = 4  # a private address sends in a VLAN or tunnel
SHARED = 5  # several subscribers have that address

NOTE = np.dtype(
    [
        ("key", "<i8"),  # a keyed hash of an address, alone or with a name or a server
        ("time", "<i8"),
        ("until", "<i8"),
        ("part", "<i8"),  # the `order` of the part that asks
        (
            "next_key",
            "<i8",
        ),  # of a lookup's answer, or the hash of the endpoints of the part that asks
        ("opening", "<i8"),  # a digest of the handshake with which the address was used, or 0
        ("context", "<i8"),
        ("name_at", "<i4"),
        ("name_size", "<i2"),
        ("kind", "i1"),
        ("side", "i1"),
    ]
)
