"""The secret behind pseudonyms."""

import hashlib
import secrets

from flowdrift.errors import WarehouseError
from flowdrift.files.location import Location

KEY_FILE = "_secrets/pseudonym.key"
_KEY_BYTES = 32


def pseudonym_key(warehouse: Location, key_file: str | None = None) -> bytes:
    """The secret behind `client` and `flow_id`, made on first use. Call it under the lock."""
    where = Location.parse(key_file) if key_file else warehouse / KEY_FILE
    witness = warehouse / "pseudonym_key.check"
    if not where.exists() and not witness.exists():
        where.write_bytes(secrets.token_hex(_KEY_BYTES).encode(), private=True)
    # Another key would silently split every subscriber in two.
    key = hashlib.sha256(where.read_bytes().strip()).digest() if where.exists() else b""
    check = hashlib.sha256(b"check" + key).hexdigest().encode()
    if not witness.exists():
        witness.write_bytes(check)
    if witness.read_bytes() != check:
        raise WarehouseError(
            f"The pseudonym key at {where} is missing, or is not the one that this warehouse "
            "was filled with. Put that key back, or name its file in the setting key_file."
        )
    return key
