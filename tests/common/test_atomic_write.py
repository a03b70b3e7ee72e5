"""`write_atomically` leaves either the old file or the whole new one."""

import pytest

from upend.common.files import write_atomically


@pytest.mark.parametrize(
    "content", ["größe", "größe".encode(), lambda path: path.write_text("größe", "utf-8")]
)
def test_write_replaces_the_file(tmp_path, content):
    path = tmp_path / "file"
    path.write_text("old")
    write_atomically(path, content)
    assert path.read_text("utf-8") == "größe"
    assert list(tmp_path.iterdir()) == [path]


def test_failed_write_keeps_the_old_file(tmp_path):
    def write_partially(temporary_path):
        temporary_path.write_text("partial")
        raise OSError("disk full")

    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(OSError, match="disk full"):
        write_atomically(path, write_partially)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
