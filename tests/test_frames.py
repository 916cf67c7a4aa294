"""SemanticKITTI, and users' own frames in its layout."""

import json
import shutil
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.inputs import unpack
from pv_data.datasets.cache import no_bar
from pv_data.datasets.frames import covering_spheres, read_frame, thin
from pv_models.datasets import recognise
from pv_models.datasets.base import Options
from pv_models.datasets.clouds import Batch, Evaluation, stream
from pv_models.datasets.frames import OwnFrames, SemanticKitti
from pv_models.recipes.composing import compose

TINY = "--model", "minkunet", "--width", 0.125, "--resolution", 0.1
RAW = [10, 11, 15, 18, 20, 30, 31, 32, 40, 44, 48, 49, 50, 51, 70, 71, 72, 80, 81]


def write_frame(root, sequence, number, ids=(40, 252, 0), scale=1):
    """150 points of ground, 30 above it and 20 that are strewn, with the three ids and any instance."""
    random, kinds = stream(sequence, number), np.repeat([0, 1, 2], [150, 30, 20])
    height, remission = np.array([-1.7, 0.5, 3])[kinds], np.array([0.2, 0.8, 0.5])[kinds] * scale
    frame = np.column_stack([random.uniform(-8, 8, (200, 2)), height, remission]).astype("<f4")
    labels = np.array(ids or (0, 0, 0))[kinds] + (random.integers(9, size=200) << 16)
    for folder, suffix, data in [("velodyne", "bin", frame), ("labels", "label", labels.astype("<u4"))][
        : 1 + bool(ids)
    ]:
        (path := root / "sequences" / sequence / folder).mkdir(parents=True, exist_ok=True)
        data.tofile(path / f"{number:06d}.{suffix}")
    return root


def write_download(root):
    for sequence, number in ("04", 0), ("04", 1), ("08", 0), ("08", 1):
        write_frame(root, sequence, number)
    write_frame(root, "11", 0, None)
    (root / "sequences/04/times.txt").write_text("0.0\n" * 271)
    return root


@pytest.fixture(scope="module")
def kitti(tmp_path_factory):
    return write_download(tmp_path_factory.mktemp("download") / "dataset")


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    root = tmp_path_factory.mktemp("own")
    for sequence, number in ("gate", 0), ("yard", 0), ("yard", 1), ("yard", 2):
        write_frame(root, sequence, number, (18, 1000, 0))
    return write_frame(root, "yard", 3, None)


@pytest.fixture(scope="module")
def trained(pv3d, own, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    pv3d(
        "train",
        own,
        "-o",
        out,
        *TINY,
        "--resolution",
        0.5,
        "--steps",
        30,
        "--class",
        "floor=18",
        "--class",
        "crane=1000,7",
    )
    return out


class ByRemission(torch.nn.Module):
    config = SimpleNamespace(categories=0, num_classes=19)

    def __init__(self, rule):
        super().__init__()
        self.rule = rule

    def forward(self, pos, feat, batch, category):
        return torch.nn.functional.one_hot(self.rule(feat[:, 0]).long(), 19).float()


def scores(root, network, **changes):
    benchmark = SemanticKitti(root, Options(recipe=compose(SemanticKitti, None, changes)))
    benchmark.prepare_test(no_bar)
    return benchmark.evaluate(Evaluation(network, 10)).values


@pytest.mark.parametrize("changes", [{"model": "minkunet"}, {"model": "pids", "votes": 2}])
def test_scores_by_hand(kitti, changes):
    all_road = scores(kitti, ByRemission(lambda remission: 0 * remission + 8), **changes)
    assert (all_road["points"], all_road["accuracy"]) == pytest.approx((360, 250 / 3))
    assert (all_road["miou"], all_road["present_miou"]) == pytest.approx((250 / 3 / 19, 250 / 3 / 2))
    assert scores(kitti, ByRemission(lambda remission: 8 * (remission < 0.3)), **changes)["miou"] == pytest.approx(
        200 / 19
    )


def test_the_real_scans_score_as_by_the_definition(real_data, tmp_path):
    kind, root = recognise([unpack(real_data, "semantickitti", tmp_path)])
    values = scores(root, ByRemission(lambda remission: (remission * 100).round() % 19), model="pids")
    truth = np.fromfile(root / "sequences/08/labels/000000.label", np.uint32) & 0xFFFF
    truth[truth == 252], truth[truth == 254] = 10, 30
    remission = np.fromfile(root / "sequences/08/velodyne/000000.bin", np.float32)[3::4]
    guess, scored = np.take(RAW, np.rint(remission * 100).astype(int) % 19), np.isin(truth, RAW)
    ious = [np.sum((truth == id) & (guess == id)) / np.sum(((truth == id) | (guess == id)) & scored) for id in RAW]
    assert (kind, values["points"]) == (SemanticKitti, 123_389 - 4458 - 5 - 809 - 1652)
    assert values["miou"] == pytest.approx(100 * np.mean(ious))


@given(st.integers(1, 300), st.floats(0, 40))
def test_spheres_cover_every_point_and_thinning_every_cell(points, extent):
    pos = (random := np.random.default_rng(points)).uniform(-extent, extent, (points, 3)).astype("f4")
    spheres = list(covering_spheres(pos, 4, random))
    assert set(np.concatenate(spheres)) == set(range(points))
    assert max(np.ptp(pos[rows], axis=0).max() for rows in spheres) <= 8
    assert sorted(map(tuple, np.floor(pos[thin(pos, 8, random)] / 8))) == sorted(set(map(tuple, np.floor(pos / 8))))


def test_spheres_are_centred_on_each_class_equally_often(tmp_path):
    write_frame(write_frame(tmp_path, "00", 0, (40, 40, 40)), "00", 1, (40, 40, 80))
    recipe = compose(SemanticKitti, None, {"sphere": 1, "stretch": [1, 1], "jitter": 0})
    benchmark = SemanticKitti(tmp_path, Options(recipe=recipe))
    assert benchmark.prepare_training(no_bar) == 4
    clouds = [benchmark.sample(index, 100, stream(index)) for index in range(4)]
    assert [set(cloud.targets[0]) for cloud in clouds] == [{8}, {17}, {8}, {17}]
    assert set(clouds[1].pos[:, 2]) == {3}


def test_whole_scans_keep_their_coordinates_and_labels(kitti):
    benchmark = SemanticKitti(kitti, Options(recipe=compose(SemanticKitti, None, {"model": "spvcnn"})))
    assert benchmark.prepare_training(no_bar) == 2
    pos, feat, _, (labels,) = benchmark.sample(0, 120, stream())
    assert len(np.unique(pos, axis=0)) == 120
    assert pos[:, 2] == pytest.approx(np.select([labels == 8, labels == 0], [-1.7, 0.5], 3), rel=0.05)
    assert feat[:, 0] == pytest.approx(np.select([labels == 8, labels == 0], [0.2, 0.8], 0.5))


def test_semantickitti_from_training_to_a_submission(pv3d, kitti, own, tmp_path):
    run, archive = tmp_path / "run", tmp_path / "submission.zip"
    report = pv3d("train", kitti.parent, "-o", run, "--width", 0.125, "--batch", 2, "--steps", 2, "--json").report
    assert (report["recipe"]["model"], report["trained_on"], report["frames"]) == ("pids.semantickitti", ["04"], 2)
    for departure in "sequences are 04, not 00, 01", "2 scans, not 19,130", "2 scans, not 4,071", "lack 17 of":
        assert departure in " ".join(report["departures"])
    assert pv3d("evaluate", run, kitti, "--batch", 5, "--json").report["classes"] == report["classes"]
    assert "NOT A TEST SCORE" in pv3d("evaluate", run, kitti, "--val-sequences", "04").err
    assert "a submission needs all 20,351" in pv3d("predict", run, kitti.parent, "-o", archive).err
    with zipfile.ZipFile(archive) as file:
        *folders, name = file.namelist()
        assert folders == ["sequences/", "sequences/11/", "sequences/11/predictions/"]
        labels = np.frombuffer(file.read(name), "<u4")
    assert (name, len(labels), set(labels) <= set(RAW)) == (f"{folders[-1]}000000.label", 200, True)
    assert "has none of the sequences 11 to 21" in pv3d("predict", run, own, "-o", tmp_path / "o.zip", fails=True).err
    assert "give --dataset semantickitti" in pv3d("evaluate", run, own, fails=True).err
    assert (
        "has the id 1000"
        in pv3d("evaluate", run, own, "--dataset", "semantickitti", "--val-sequences", "gate", fails=True).err
    )


def test_own_data_is_not_taken_for_semantickitti(pv3d, kitti, tmp_path):
    numbered = write_frame(write_frame(tmp_path / "numbered", "00", 0), "08", 0)
    relabelled = write_frame(write_download(tmp_path / "relabelled"), "04", 0, (1, 2, 3))
    extended = write_frame(write_download(tmp_path / "extended"), "mine", 0)
    assert [recognise([root])[0] for root in (numbered, relabelled, extended, kitti)] == [OwnFrames] * 3 + [
        SemanticKitti
    ]
    args = *TINY, "--steps", 1, "--no-evaluate"
    out = pv3d("train", numbered, "-o", tmp_path / "a", *args).out
    assert all(text in out for text in ("id 252=252 (30)", "give --ignore 0", "give --dataset semantickitti"))
    assert (
        "SemanticKITTI, 1 sample"
        in pv3d("train", numbered, "-o", tmp_path / "b", *args, "--dataset", "semantickitti").out
    )
    assert pv3d("train", kitti, "-o", tmp_path / "c", *args, "--ignore", 0, "--json").report["dataset"] == "frames"


def test_own_frames_are_split_by_sequence_and_labelled_in_their_ids(pv3d, own, trained, tmp_path):
    report = json.loads((trained / "report.json").read_text())
    assert (report["sequences"], report["points"], report["seen_in_training"]) == (["gate"], 180, [])
    assert report["miou"] > 90
    assert report["departures"] == ["Left out of training for lack of a label file: 1 of the frames."]
    assert pv3d("info", trained, "--json").report["classes"][1] == {"name": "crane", "codes": [1000, 7]}
    assert pv3d("predict", trained, own, "-o", tmp_path / "out", "--json").report["frames"] == 5
    labels = np.fromfile(tmp_path / "out/sequences/gate/predictions/000000.label", "<u4")
    truth = read_frame(own / "sequences/gate/velodyne/000000.bin")[1]
    assert (set(labels), 100 * np.mean((labels == truth)[:180])) == ({18, 1000}, pytest.approx(report["accuracy"]))
    bright = write_frame(tmp_path / "bright", "gate", 0, None, 256) / "sequences/gate/velodyne/000000.bin"
    pv3d("predict", trained, bright, "-o", tmp_path / "one.label")
    assert np.array_equal(np.fromfile(tmp_path / "one.label", "<u4"), labels)
    merged = pv3d("evaluate", trained, own, "--class", "all=0,18,1000", "--json").report
    assert (merged["sequences"], merged["points"], merged["miou"]) == (["gate"], 200, 100)


def test_a_renamed_sequence_is_still_known(pv3d, own, trained, tmp_path):
    data = shutil.copytree(own, tmp_path / "data")
    (data / "sequences/yard").rename(data / "sequences/depot")
    assert pv3d("evaluate", trained, data, "--json").report["sequences"] == ["gate"]
    assert "NOT A TEST SCORE" in pv3d("evaluate", trained, data, "--val-sequences", "depot").err


def test_a_score_says_what_it_leaves_out(pv3d, tmp_path):
    data, run = write_frame(tmp_path / "data", "a", 0, (1, 2, 0)), tmp_path / "run"
    for number in range(3):
        write_frame(data, "b", number, (1, 5, 0))
    (np.fromfile(sweep := data / "sequences/a/velodyne/000000.bin", "<f4") * 1000).tofile(sweep)
    args = *TINY, "--minutes", 0.001, "--ignore", 0, "--val-sequences", "b", "--json"
    millimetres, time, unlearnt = pv3d("train", data, "-o", run, *args).report["departures"]
    assert ("must be in metres" in millimetres, "1 of 3 frames" in time, unlearnt.endswith("id 5.")) == (True,) * 3
    assert pv3d("evaluate", run, data, "--json").report["frames"] == 3


def test_minutes_bound_the_whole_command(pv3d, own, tmp_path, monkeypatch):
    """On a clock by which reading takes 20 s, and each step 1 s."""
    now, through, prepare = [1.0], Batch.through, OwnFrames.prepare_training
    for module in "cli", "cli.reproduce", "datasets.training":
        monkeypatch.setattr(f"pv_models.{module}.time", SimpleNamespace(monotonic=lambda: sum(now)))
    monkeypatch.setattr(OwnFrames, "prepare_training", lambda *args: now.append(20) or prepare(*args))
    monkeypatch.setattr(Batch, "through", lambda *args: now.append(1 if args[1].training else 0.3) or through(*args))
    assert 55 < pv3d("train", own, "-o", tmp_path, *TINY, "--minutes", 1, "--json").report["seconds"] <= 60


def test_one_sequence_trains_without_validation(pv3d, tmp_path):
    data = write_frame(tmp_path / "data", "only", 0)
    assert "only one sequence is labelled" in pv3d("train", data, "-o", tmp_path / "run", "--steps", 1).out
    assert json.loads((tmp_path / "run/report.json").read_text())["protocol"] is None
    assert "NOT A TEST SCORE" in pv3d("evaluate", tmp_path / "run", data).err


def test_a_bad_frame_spoils_an_archive_but_not_a_folder(pv3d, own, trained, tmp_path):
    data = shutil.copytree(own, tmp_path / "data")
    (data / "sequences/yard/velodyne/000001.bin").write_bytes(b"cut")
    for out in "out", "out.zip":
        assert "000001.bin: is cut short" in pv3d("predict", trained, data, "-o", tmp_path / out, fails=True).err
    assert (len(list(tmp_path.glob("out/**/*.label"))), (tmp_path / "out.zip").exists()) == (4, False)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("08/labels/000001.label", None, "lacks 1 of the label files"),
        ("08", None, "has no scans of sequence 08"),
        ("04/labels/000000.label", bytes(796), "000000.label: has 796 bytes, but the 200 points"),
        ("04/velodyne/000001.bin", bytes(3199), "000001.bin: is cut short"),
        ("04/velodyne/000001.bin", np.full(800, np.nan, "f4").tobytes(), "800 values are not finite"),
        ("04/labels/000001.label", np.full(200, 3, "u4").tobytes(), "has the id 3, which SemanticKITTI has not"),
    ],
    ids=range(6),
)
def test_a_wrong_download_is_refused_before_training(pv3d, tmp_path, name, content, cause):
    path = write_download(tmp_path / "data") / "sequences" / name
    path.rename(tmp_path / "away") if content is None else path.write_bytes(content)
    assert cause in pv3d("train", tmp_path / "data", "-o", tmp_path / "run", *TINY, "--steps", 1, fails=True).err
    assert not (tmp_path / "run").exists()


def test_wrong_options(pv3d, own, trained, tile, tmp_path):
    train = "train", own, "-o", tmp_path / "out"
    for args, cause in [
        ((*train, "--val-sequences", "road"), "has no sequence 'road'; it has gate, yard"),
        ((*train, "--val-sequences", "gate,yard"), "leaves no labelled sequence"),
        ((*train, "--ignore", "0,18"), "classes are needed, not 1 (ids in the training sequences: 0, 18, 1000)"),
        ((*train, "--class", "a=18", "--class", "b=5"), "no labels for b=5"),
        ((*train, "--class", "a=65536"), "0 to 65535"),
        ((*train, "--model", "spvcnn.scan"), "has its sizes in block sides"),
        ((*train, "--block", 5), "--block does not apply"),
        (("evaluate", trained, own, "--points", 5), "every point is scored"),
        (("evaluate", trained, own, "--class", "a=5"), "no point of sequence gate is in any class"),
        (("predict", trained, tile, "-o", tmp_path / "out"), "is not a .bin file"),
    ]:
        assert cause in pv3d(*args, fails=True).err
    assert not (tmp_path / "out").exists()
