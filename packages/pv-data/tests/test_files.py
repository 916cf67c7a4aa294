import errno
import os
import pickle
from pathlib import Path

import pytest

from pv_data.errors import PointDataError
from pv_data.files import find_scans, new_file


@pytest.fixture(params=["hard links", "no hard links"])
def folder(request, tmp_path, monkeypatch):
    def refuse(*paths):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    if request.param == "no hard links":
        monkeypatch.setattr(os, "link", refuse)
    return tmp_path


def write(path, meanwhile=lambda: None):
    with new_file(path) as file:
        file.write(b"new")
        meanwhile()


def test_error_is_one_line_and_survives_pickling():
    error = pickle.loads(pickle.dumps(PointDataError(Path("a.laz"), "two\nlines")))
    assert isinstance(error, PointDataError)
    assert str(error) == "a.laz: two lines"


def test_folders_give_their_visible_scans_once(tmp_path):
    (tmp_path / "sub.las").mkdir()
    for name in ["b.LAZ", "a.las", "._a.las", "notes.txt", "sub.las/c.las"]:
        (tmp_path / name).touch()
    found = find_scans([tmp_path / "notes.txt", tmp_path, tmp_path / "sub.las/../a.las"])
    assert found == [tmp_path / "notes.txt", tmp_path / "a.las", tmp_path / "b.LAZ"]


@pytest.mark.parametrize(("name", "cause"), [("gone.laz", "gone.laz: no such file"), (".", "no .las or")])
def test_nothing_to_find_is_an_error(tmp_path, name, cause):
    with pytest.raises(PointDataError, match=cause):
        find_scans([tmp_path / name])


def test_new_file_appears_when_complete_with_ordinary_permissions(folder):
    path = folder / "a/b/out.las"
    with new_file(path) as file:
        file.write(b"points")
        file.seek(0)
        assert file.read() == b"points"
        assert not path.exists()
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == b"points"
    (folder / "plain").touch()
    assert path.stat().st_mode == (folder / "plain").stat().st_mode


def test_new_file_never_overwrites(folder):
    path = folder / "out.las"
    with pytest.raises(PointDataError, match="already exists"):
        write(path, meanwhile=lambda: path.write_bytes(b"old"))
    with pytest.raises(PointDataError, match="already exists"):
        write(path, meanwhile=lambda: pytest.fail("must refuse on entry"))
    assert list(folder.iterdir()) == [path]
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize(
    ("fault", "raised", "message"),
    [
        (KeyboardInterrupt(), KeyboardInterrupt, None),
        (OSError(errno.ENOSPC, "No space left on device"), PointDataError, "out.las: no space left"),
    ],
)
def test_failure_leaves_nothing_behind(tmp_path, fault, raised, message):
    def fail():
        raise fault

    with pytest.raises(raised, match=message):
        write(tmp_path / "a/b/out.las", meanwhile=fail)
    assert not list(tmp_path.iterdir())


def test_a_file_in_place_of_the_folder(tmp_path):
    (tmp_path / "a").touch()
    with pytest.raises(PointDataError, match=r"out\.las: not a directory"):
        write(tmp_path / "a/out.las")
