"""The secret behind pseudonyms. A warehouse holds only a digest of it, by which it is found."""

import hashlib
import logging
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from flowdrift.capture.pseudonyms import Pseudonyms
from flowdrift.errors import SettingsError, WarehouseError
from flowdrift.files.location import Location
from flowdrift.settings import Settings
from flowdrift.warehouse.subscribers import stored_leases

KEY_VARIABLE = "FLOWDRIFT_PSEUDONYM_KEY"
_OLD_KEY_FILE = "_secrets/pseudonym.key"
"""Where release 0.2.0 put the key."""
_CHECK_FILE = "pseudonym_key.check"
_PUBLIC_SECRET = b"These subscribers are made up."
_KEY_BYTES = 32
_SHORTEST_GIVEN_SECRET = 32

log = logging.getLogger(__name__)


class MissingKeyError(WarehouseError):
    """This account cannot read the warehouse's key."""


def key_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "flowdrift/keys")


def pseudonym_key(warehouse: Location, key_file: str | None = None) -> bytes:
    """The secret behind `client` and `flow_id`, made on first use. Call it under the lock."""
    witness, old_place = warehouse / _CHECK_FILE, warehouse / _OLD_KEY_FILE
    if not witness.exists():
        witness.write_bytes(_check(_first_secret(warehouse, key_file)))
    wanted = witness.read_bytes()
    # Another key would silently split every subscriber in two.
    secret = next((s for s in _candidates(warehouse, key_file) if _check(s) == wanted), None)
    if secret is None:
        raise MissingKeyError(
            f"The pseudonym key that {warehouse} was filled with is not in "
            f"{key_file or key_folder()}. Put that key back, name its file in the setting "
            f"key_file, or give its text in {KEY_VARIABLE}."
        )
    if secret != _PUBLIC_SECRET and old_place.exists():
        log.warning(
            f"Whoever reads {old_place} can undo the pseudonyms. Move that file into "
            f"{key_folder()}, or give its text in {KEY_VARIABLE} and delete it."
        )
    return _key(secret)


def use_public_key(warehouse: Location) -> None:
    """For made-up subscribers: every account has this key, and none is stored."""
    (warehouse / _CHECK_FILE).write_bytes(_check(_PUBLIC_SECRET))


def _key(secret: bytes) -> bytes:
    return hashlib.sha256(secret.strip()).digest()


def _check(secret: bytes) -> bytes:
    return hashlib.sha256(b"check" + _key(secret)).hexdigest().encode()


def _candidates(warehouse: Location, key_file: str | None) -> Iterator[bytes]:
    yield _PUBLIC_SECRET
    if given := os.environ.get(KEY_VARIABLE):
        yield given.encode()
    for file in _key_files(warehouse, key_file):
        try:
            yield file.read_bytes()
        except OSError:  # absent, or another account's
            continue


def _key_files(warehouse: Location, key_file: str | None) -> Iterator[Location]:
    if key_file:
        yield Location.parse(key_file)
    yield from map(Location.parse, key_folder().glob("*"))
    yield warehouse / _OLD_KEY_FILE


def _first_secret(warehouse: Location, key_file: str | None) -> bytes:
    """The one that the operator provides, or else a new one, which is stored."""
    provided = Location.parse(key_file) if key_file else warehouse / _OLD_KEY_FILE
    if provided.exists():
        return provided.read_bytes()
    if given := os.environ.get(KEY_VARIABLE, "").strip():
        if len(given) < _SHORTEST_GIVEN_SECRET:
            raise SettingsError(f"{KEY_VARIABLE} is too short. Use `openssl rand -hex 32`.")
        return given.encode()
    secret = secrets.token_hex(_KEY_BYTES).encode()
    place = Location.parse(key_file or key_folder() / f"{_check(secret)[:16].decode()}.key")
    if f"{place}/".startswith(f"{warehouse}/"):
        raise SettingsError(
            f"The pseudonym key would lie at {place}, inside the warehouse that analysts read. "
            "Set key_file to a place outside it."
        )
    try:
        if not key_file:
            key_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        place.write_bytes(secret, private=True)
    except PermissionError:
        raise SettingsError(
            f"Cannot write the new pseudonym key to {place}. Set key_file to a place that only "
            f"this account can read, or give a key in {KEY_VARIABLE}."
        ) from None
    log.info(f"Made the pseudonym key {place}. Back it up: no capture can be added without it.")
    return secret


def open_pseudonyms(
    warehouse: Location, settings: Settings, *, needs_key: bool = True
) -> Pseudonyms:
    """Without `needs_key`, an account that lacks the key gets pseudonyms that last one run."""
    try:
        key = pseudonym_key(warehouse, settings.key_file)
    except MissingKeyError:
        if needs_key:
            raise
        log.warning("This account lacks the pseudonym key, so ids differ from the warehouse's.")
        key = secrets.token_bytes(_KEY_BYTES)
    return Pseudonyms.of(key, settings.ingest, stored_leases(warehouse))
