import errno
import os

import pytest

from tirc.driver.files import replacing, write_text
from tirc.errors import TircError


def test_a_link_and_permissions_survive(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    write_text(str(link), "new")
    assert link.is_symlink() and target.read_text() == "new"
    assert target.stat().st_mode & 0o777 == 0o640


def test_a_new_file_follows_the_umask_and_may_have_a_long_name(tmp_path):
    (tmp_path / "usual").touch()
    path = tmp_path / ("x" * 255)
    write_text(str(path), "new")
    assert path.stat().st_mode == (tmp_path / "usual").stat().st_mode


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "No space"), TircError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_leaves_only_the_old_file(tmp_path, failure, raised):
    path = tmp_path / "out"
    path.write_text("old")
    with pytest.raises(raised), replacing(str(path)) as file:
        file.write(b"half")
        raise failure
    assert os.listdir(tmp_path) == ["out"] and path.read_text() == "old"


@pytest.mark.parametrize(
    ("name", "reason"), [(".", "is a directory"), ("new/", "is a directory"), ("absent/out", "no such file")]
)
def test_an_impossible_path_is_explained(tmp_path, name, reason):
    with pytest.raises(TircError, match=f"cannot write .*: {reason}"):
        write_text(f"{tmp_path}/{name}", "new")
    assert os.listdir(tmp_path) == []


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text(str(path), "new")
        assert reader.read() == "new" and path.is_fifo()


def test_an_open_descriptor_keeps_its_place(tmp_path):
    path = tmp_path / "log"
    path.write_text("first ")
    with path.open("a") as file:
        write_text(f"/dev/fd/{file.fileno()}", "second")
    assert path.read_text() == "first second"
