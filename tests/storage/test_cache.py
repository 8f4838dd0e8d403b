import os

import pytest

from touchup_pipeline.storage.cache import CHECKSUM_FILE, delete_path, ensure_cache_entry
from touchup_pipeline.storage.home import Home


def write_weights(directory):
    (directory / "model").mkdir()
    (directory / "model/weights").write_bytes(b"1234")


def overwrite_keeping_size_and_mtime(entry):
    file = entry / "model/weights"
    before = file.stat()
    file.write_bytes(bytes(4))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace_with_file(entry):
    delete_path(entry)
    entry.touch()


@pytest.mark.parametrize(
    "corrupt",
    [
        overwrite_keeping_size_and_mtime,
        replace_with_file,
        lambda entry: (entry / "model/weights").unlink(),
        lambda entry: (entry / CHECKSUM_FILE).write_bytes(b"\xff"),
        lambda entry: (entry / CHECKSUM_FILE).unlink(),
    ],
)
def test_entry_is_rebuilt_only_when_corrupt(tmp_path, corrupt):
    home = Home(tmp_path)
    entry = home.fetched_artifacts / "entry"
    assert ensure_cache_entry(home, entry, write_weights)
    corrupt(entry)
    assert ensure_cache_entry(home, entry, write_weights)
    assert not ensure_cache_entry(home, entry, write_weights)
    assert (entry / "model/weights").read_bytes() == b"1234"


def test_failed_write_leaves_nothing(tmp_path):
    def write_and_fail(directory):
        write_weights(directory)
        raise ConnectionError

    home = Home(tmp_path)
    with pytest.raises(ConnectionError):
        ensure_cache_entry(home, home.fetched_artifacts / "entry", write_and_fail)
    assert not list(home.fetched_artifacts.iterdir())
