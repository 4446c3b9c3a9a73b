import itertools

import pytest

from tests.capture import wire


@pytest.fixture(scope="session")
def read_files(tmp_path_factory):
    """Reads a new folder of files with these contents. Property tests may call it many times."""
    root, numbers = tmp_path_factory.mktemp("captures"), itertools.count()

    def read(*contents, **cutting):
        return wire.read(wire.write_files(root / str(next(numbers)), *contents), **cutting)

    return read
