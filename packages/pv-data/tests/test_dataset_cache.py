import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

from pv_data import PointDataError
from pv_data.datasets.cache import prepare


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("PV3D_CACHE", str(tmp_path / "cache"))
    (folder := tmp_path / "download").mkdir()
    for name, text in ("a", "1 2"), ("b", ""), ("c", "0 3 4"):
        (folder / name).write_text(text)
    return folder


def load(source, version=1, before=lambda: None):
    """The items, an array of each length that the files list, and the units that had to be built."""
    built = []

    def build(name):
        before()
        built.append(name)
        for size in map(int, (source / name).read_text().split()):
            yield {"name": name, "size": size, "rows": np.arange(2.0 * size).reshape(2, size).T}

    return prepare("test", source, {name: [source / name] for name in "abc"}, build, version=version), built


def entries(source):
    return list(source.parent.glob("cache/*/*/*"))


def check(items):
    assert [(item["name"], item["size"]) for item in items] == [("a", 1), ("a", 2), ("c", 0), ("c", 3), ("c", 4)]
    assert items[1]["rows"].tolist() == [[0, 2], [1, 3]]
    assert items[2]["rows"].shape == (0, 2)


def test_units_are_built_once_outside_the_download(source):
    (first, built), (second, again) = load(source), load(source)
    assert (built, again) == (["a", "b", "c"], [])
    for items in first, second, pickle.loads(pickle.dumps(second)):
        check(items)
    assert [len(first.unit(name)) for name in "abc"] == [2, 0, 3]
    assert not first[-1]["rows"].flags.writeable
    assert len(list(source.iterdir())) == 3


def test_stale_entries_are_replaced(source):
    load(source)
    (source / "a").write_text("5 6")
    os.utime(source / "a", (1, 1))
    items, built = load(source)
    assert (built, items[0]["size"]) == (["a"], 5)
    assert load(source, version=2)[1] == ["a", "b", "c"]
    assert len(entries(source)) == 3


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-1], lambda b: b"?" + b[1:], lambda b: b[:-12] + b"\1" + b[-11:]]
)
def test_a_damaged_entry_is_rebuilt(source, damage):
    check(load(source)[0])
    largest = max(entries(source), key=lambda path: path.stat().st_size)
    largest.write_bytes(damage(largest.read_bytes()))
    items, built = load(source)
    assert built == ["c"]
    check(items)


def test_a_killed_run_loses_one_unit(source):
    code = """
import os, pathlib, sys
from pv_data.datasets.cache import prepare
def build(name):
    yield from [{"name": name, "size": 1}, {"name": name, "size": 2, "rows": [[0, 2], [1, 3]]}] * (name != "b")
    if name == "c":
        os.kill(os.getpid(), 9)
source = pathlib.Path(sys.argv[1])
prepare("test", source, {name: [source / name] for name in "abc"}, build, version=1)
"""
    assert subprocess.run([sys.executable, "-c", code, source]).returncode
    [draft] = [path for path in entries(source) if path.suffix == ".part"]
    os.utime(draft, (1, 1))
    items, built = load(source)
    assert (built, len(entries(source))) == (["c"], 3)
    check(items)


def test_two_runs_prepare_together(source):
    barrier = Barrier(2, timeout=30)
    with ThreadPoolExecutor(2) as pool:
        for items, _ in pool.map(lambda _: load(source, before=barrier.wait), range(2)):
            check(items)
    assert len(entries(source)) == 3


def test_a_missing_source_is_named(source):
    (source / "b").unlink()
    with pytest.raises(PointDataError, match="b: no such file"):
        load(source)
