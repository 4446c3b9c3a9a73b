import hashlib
import shutil
import stat

import pytest

from flowdrift.errors import SettingsError, WarehouseError
from flowdrift.files.location import Location
from flowdrift.settings import Settings
from flowdrift.warehouse.key import (
    KEY_VARIABLE,
    key_folder,
    open_pseudonyms,
    pseudonym_key,
    use_public_key,
)


@pytest.fixture
def warehouse(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    return Location.parse(tmp_path / "warehouse")


def test_a_new_key_is_private_and_lies_outside_the_warehouse(warehouse, tmp_path):
    key = pseudonym_key(warehouse)
    (file,) = key_folder().iterdir()

    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]
    assert [path.name for path in (tmp_path / "warehouse").iterdir()] == ["pseudonym_key.check"]
    assert pseudonym_key(Location.parse(shutil.move(warehouse.path, tmp_path / "moved"))) == key
    assert pseudonym_key(Location.parse(tmp_path / "another")) != key


def test_a_lost_key_is_never_silently_replaced(warehouse, tmp_path, monkeypatch):
    key = pseudonym_key(warehouse)
    moved = next(key_folder().iterdir()).rename(tmp_path / "moved.key")

    with pytest.raises(WarehouseError, match="Put that key back"):
        open_pseudonyms(warehouse, Settings())
    assert open_pseudonyms(warehouse, Settings(), needs_key=False).key != key
    assert pseudonym_key(warehouse, str(moved)) == key
    monkeypatch.setenv(KEY_VARIABLE, moved.read_text())
    assert pseudonym_key(warehouse) == key


def test_the_key_of_release_0_2_0_works_before_and_after_it_is_moved_out(warehouse):
    key = hashlib.sha256(b"ab" * 32).digest()
    (warehouse / "_secrets/pseudonym.key").write_bytes(b"ab" * 32)
    check = hashlib.sha256(b"check" + key).hexdigest()
    (warehouse / "pseudonym_key.check").write_bytes(check.encode())

    assert pseudonym_key(warehouse) == key
    key_folder().mkdir(parents=True, exist_ok=True)
    shutil.move(f"{warehouse}/_secrets/pseudonym.key", key_folder())
    assert pseudonym_key(warehouse) == key


def test_a_given_or_public_key_is_stored_nowhere(warehouse, tmp_path, monkeypatch):
    use_public_key(warehouse / "demo")
    public = pseudonym_key(warehouse / "demo")
    monkeypatch.setenv(KEY_VARIABLE, "short")
    with pytest.raises(SettingsError, match="too short"):
        pseudonym_key(warehouse)
    monkeypatch.setenv(KEY_VARIABLE, "cd" * 32)

    assert public != pseudonym_key(warehouse) == hashlib.sha256(b"cd" * 32).digest()
    assert not (tmp_path / "data").exists()


def test_no_key_is_made_inside_the_warehouse(warehouse):
    with pytest.raises(SettingsError, match="inside the warehouse"):
        pseudonym_key(warehouse, f"{warehouse}/my.key")
