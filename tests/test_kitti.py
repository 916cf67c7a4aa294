"""KITTI from a download to scores, on generated frames and on the real sample."""

import math
import pickle
import shutil
import tarfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pv_data import PointDataError
from pv_data.datasets.cache import no_bar
from pv_data.datasets.kitti import frustums as frustums_module
from pv_data.datasets.kitti.augmentation import augment, perturb
from pv_data.datasets.kitti.boxes import contains
from pv_data.datasets.kitti.detections import read_detections
from pv_data.datasets.kitti.download import Download
from pv_data.datasets.kitti.frustums import cut_frustums
from pv_models.datasets import recognise
from pv_models.datasets.base import Options
from pv_models.datasets.clouds import Evaluation
from pv_models.datasets.kitti import Kitti

# A pixel is (500 + 500 x / z, 200 + 500 y / z).
CALIBRATION = (
    "P2: 500 0 500 0 0 500 200 0 0 0 1 0\nR0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0\n"
)
# The car's middle is at (10, 1, 20), on the ray through the middle of its 2D box, and it points along that ray.
BEARING = math.atan2(10, 20)
LABELS = f"""Car 0 0 0 700 195 800 255 1.5 1.6 4 10 1.75 20 {BEARING - math.pi / 2}
Van 0 0 0 700 195 800 255 1.5 1.6 4 10 1.75 20 0
Car 0 0 0 740 215 760 235 1.5 1.6 4 10 1.75 20 0
Cyclist 0 0 0 700 195 800 255 1.5 1.6 4 -10 1.75 20 0
DontCare -1 -1 -10 0 0 50 50 -1 -1 -1 -1000 -1000 -1000 -10
"""


@pytest.fixture
def kitti(tmp_path):
    """Frames 0 and 1 to train on and 2 to 4 to validate. Frame 4 has no objects, and frame 3 no detection."""
    root = tmp_path / "KITTI" / "object"
    for kind in "velodyne", "calib", "image_2", "label_2":
        (root / "training" / kind).mkdir(parents=True)
    download = Download(root)
    for frame in range(5):
        near = np.random.default_rng(frame).uniform(-0.4, 0.4, (3, 40, 3))
        car, wall, behind = near + np.array([[[10, 1, 20]], [[20, 2, 40]], [[-10, -1, -20]]])
        x, y, z = np.concatenate([car, wall, behind, [[0.75, 0.075, 1.5]]]).T  # the last is too near
        np.float32([z, -x, -y, np.arange(len(x)) < 40]).T.tofile(download.file("velodyne", frame))
        download.file("calib", frame).write_text(CALIBRATION)
        download.file("label_2", frame).write_text(LABELS * (frame < 4))
        Image.new("1", (1000, 400)).save(download.file("image_2", frame))
    (root / "training" / "velodyne" / "._000000.bin").touch()
    (lists := root.parent / "ImageSets").mkdir()
    (lists / "train.txt").write_text("000000\n000001\n")
    (lists / "val.txt").write_text("000004\n000002\n000003")
    boxes = [
        (2, 0.9, "705 196 801 254"),
        (2, 0.95, "0 0 99 99"),
        (4, 0.5, "700 195 800 255"),
        (4, 1, "740 215 760 235"),
    ]
    (root / "boxes.txt").write_text("".join(f"{frame:06d}.png 2 {score} {box}\n" for frame, score, box in boxes))
    return root


def true_frustums(root):
    download = Download(root)
    return cut_frustums(download, download.labels(download.frames()), labelled=True)


class Oracle(torch.nn.Module):
    """It knows that only the car reflects, and that its box lies along the ray."""

    config = SimpleNamespace(categories=3)

    def forward(self, pos, feat, batch, category):
        weights = feat.view(len(category), -1, 1)
        middle = (pos.view(len(category), -1, 3) * weights).sum(1) / weights.sum(1)
        boxes = torch.cat([middle, torch.tensor([4, 1.6, 1.5, -math.pi / 2]).expand(len(category), 4)], 1)
        return SimpleNamespace(mask_logits=torch.cat([1 - feat, feat], 1), boxes=lambda: boxes)


def evaluate(root, seed=0, batch=32, **options):
    benchmark = Kitti(root, Options(**options))
    benchmark.prepare_test(no_bar)
    return benchmark.evaluate(Evaluation(Oracle(), 128, seed, batch)).values, " ".join(benchmark.departures("test"))


def test_a_frustum_looks_along_its_ray(kitti, monkeypatch):
    monkeypatch.setattr(frustums_module, "_UNIT", 3)
    frustums = true_frustums(kitti)
    assert frustums.objects["frame"].tolist() == [0, 1, 2, 3]  # without the van, the small car and the empty box
    points, mask, box = frustums.draw(3, 2000, np.random.default_rng(0))
    assert len(np.unique(points, axis=0)) == 80
    assert_array_equal(mask, points[:, 3])
    assert_allclose(box, [0, 1, 500**0.5, 4, 1.6, 1.5, -math.pi / 2], atol=1e-9)
    assert_allclose(points[~mask, :3].mean(0), [0, 2, 2000**0.5], atol=0.15)
    assert_allclose(frustums.results(np.tile(box, (4, 1)))["box"], frustums.objects["box"])


def test_the_image_bounds_a_frustum_and_the_cache_follows_it(kitti):
    assert len(true_frustums(kitti)) == 4
    Image.new("1", (700, 400)).save(kitti / "training" / "image_2" / "000000.png")
    assert len(true_frustums(kitti)) == 3
    shutil.rmtree(kitti / "training" / "image_2")
    (kitti / "image_sizes.txt").write_text("0 1000 400\n1 1000 200\n2 700 400\n3 1000 400\n4 1000 400\n")
    assert true_frustums(kitti).objects["frame"].tolist() == [0, 3]


def test_perturbed_boxes_stay_within_a_tenth_and_depend_on_their_frame_alone(kitti):
    cars = np.repeat(Download(kitti).labels([0, 1])[::5], 100)
    copies = perturb(cars)
    low, high = np.hsplit(copies["rectangle"], 2)
    change = np.hstack([(low + high) / 2 - [750, 225], high - low - [100, 60]]) / [100, 60, 100, 60]
    assert len(np.unique(change, axis=0)) == 5 * len(cars)
    assert_allclose([change.min(0), change.max(0)], [[-0.1] * 4, [0.1] * 4], atol=0.002)
    assert_array_equal(perturb(cars[100:]), copies[500:])


def test_augmentation_moves_the_box_with_its_points(kitti):
    random = np.random.default_rng(0)
    box = np.array([3, 4, 20, 4, 1.6, 1.5, 0.4])
    points = np.float32(random.uniform(-2, 2, (200, 4)) + box[:4])
    frustum = frustums_module.Frustum(points, contains(box, points[:, :3]), box)
    changed = [augment(frustum, random) for _ in range(200)]
    for each in changed:
        assert_array_equal(contains(each.box, each.points[:, :3]), frustum.mask)
    x, _, z = np.array([each.box[:3] for each in changed]).T
    assert ((x < 0).mean(), z.mean(), z.std()) == pytest.approx((0.5, 20, 0.25), abs=0.08)
    assert augment(frustum, random, constant_shift=True).box[2] == 24


def test_the_real_sample_gives_the_frustums_of_the_original_code(real_data, tmp_path):
    with tarfile.open(real_data / "kitti_object" / "kitti_object.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    shutil.copy(real_data / "kitti_object" / "image_sizes.txt", tmp_path)
    frustums = true_frustums(tmp_path)
    assert len(frustums) == 30
    assert frustums.views[2]["frustums"][:, 1:].T.tolist() == [
        [3163, 3761, 1904, 1127, 91, 344],
        [1412, 1940, 871, 668, 53, 164],
    ]
    assert len(read_detections(real_data / "kitti_object" / "rgb_detections.txt", [1, 8, 76])) == 36


def test_training_samples_survive_pickling(kitti):
    benchmark = Kitti(kitti, Options())
    assert benchmark.prepare_training(no_bar) == 10
    ours, theirs = (
        b.sample(7, 64, np.random.default_rng(1)) for b in (benchmark, pickle.loads(pickle.dumps(benchmark)))
    )
    assert_array_equal(ours.pos, theirs.pos)
    mask, box, template = ours.targets
    assert_array_equal(mask, ours.feat[:, 0])
    assert_array_equal(contains(box[0], ours.pos), mask)
    assert (ours.category, template.tolist()) == (0, [0])
    assert "depth shift" in benchmark.departures("training")[-1]
    benchmark.constant_shift = True
    shifted = benchmark.sample(7, 64, np.random.default_rng(1))
    assert (shifted.pos - ours.pos)[0].tolist() == pytest.approx([0, 0, 0.8], abs=0.3)


def test_scores_and_result_files_from_detections(kitti, tmp_path):
    values, departures = evaluate(kitti, detections=kitti / "boxes.txt", results=tmp_path / "out")
    assert (values["frames"], values["frustums"], values["runs"]) == (3, 2, 20)
    assert values["ap11"]["3d"]["Car"] == pytest.approx(dict.fromkeys(["easy", "moderate", "hard"], 100 / 11))
    assert values["ap11"]["3d"]["Pedestrian"]["easy"] is None
    fit = values["fit"]["all"]
    assert (fit["objects"], fit["box_accuracy"], fit["mask_accuracy"]) == (2, 100, 100)
    assert 80 < fit["iou_3d"] < 100
    files = [path.read_text().split() for path in sorted((tmp_path / "out" / "data").iterdir())]
    assert list(map(len, files)) == [16, 0, 16]
    expected = [705, 196, 801, 254, 1.5, 1.6, 4, 10, 1.75, 20, BEARING - math.pi / 2, 0.9]
    assert_allclose(np.float64(files[0][4:]), expected, atol=0.15)
    assert "True 2D boxes" not in departures


def test_runs_follow_the_seed_and_not_the_batch(kitti):
    values, departures = evaluate(kitti, runs=1)
    assert "True 2D boxes" in departures
    assert "runs is 1" in departures
    iou = pytest.approx(values["fit"]["all"]["iou_3d"], abs=1e-3)
    assert evaluate(kitti, runs=1, batch=1)[0]["fit"]["all"]["iou_3d"] == iou
    assert evaluate(kitti, runs=1, seed=1)[0]["fit"]["all"]["iou_3d"] != iou


def test_training_frames_are_scored_only_when_asked_for_and_then_flagged(kitti):
    train = kitti.parent / "ImageSets" / "train.txt"
    assert "2 of the scored frames are in the training list" in evaluate(kitti, val_list=train, runs=1)[1]
    benchmark = Kitti(kitti, Options(val_list=train))
    benchmark.prepare_training(no_bar)
    with pytest.raises(PointDataError, match="shares 2 of its frames"):
        benchmark.prepare_test(no_bar)
    train.write_text("0\n3\n")
    with pytest.raises(PointDataError, match=r"val.txt: shares 1 .* 000003"):
        evaluate(kitti)


def test_the_unlabelled_part_gives_result_files_only(kitti, tmp_path):
    shutil.copytree(kitti / "training", testing := kitti / "testing", ignore=shutil.ignore_patterns("label_2"))
    assert recognise([testing]) == (Kitti, testing)
    with pytest.raises(PointDataError, match="give --detections and --results"):
        evaluate(testing)
    with pytest.raises(PointDataError, match="no labels to train on"):
        Kitti(testing, Options()).prepare_training(no_bar)
    values, _ = evaluate(testing, detections=kitti / "boxes.txt", results=tmp_path / "out")
    assert values == {"frames": 5, "frustums": 2, "runs": 1}
    assert [bool(path.read_text()) for path in sorted((tmp_path / "out" / "data").iterdir())] == [0, 0, 1, 0, 1]


def test_detections_that_are_all_dropped_score_nothing(kitti):
    (kitti / "boxes.txt").write_text("000002.png 2 1 740 215 760 235")
    assert evaluate(kitti, detections=kitti / "boxes.txt", runs=1)[0]["ap11"]["2d"]["Car"]["easy"] == 0


def test_a_partial_download_is_refused_with_what_is_missing(kitti):
    assert recognise([kitti.parent]) == (Kitti, kitti)
    (kitti.parent / "ImageSets" / "val.txt").write_text("4")
    with pytest.raises(PointDataError, match=r"val.txt: its frames hold no car"):
        evaluate(kitti)
    (kitti.parent / "ImageSets" / "val.txt").write_text("2\n3")
    shutil.rmtree(kitti / "training" / "calib")
    (kitti / "training" / "image_2" / "000003.png").unlink()
    with pytest.raises(PointDataError, match=r"lacks calib/000002.txt and 1 more; image_2/000003.png \(or their sizes"):
        evaluate(kitti)
    shutil.rmtree(kitti.parent / "ImageSets")
    with pytest.raises(PointDataError, match=r"lacks ImageSets/val.txt.* --val-list"):
        evaluate(kitti)


def test_the_commands_train_score_and_flag_a_fit(kitti, pv3d, tmp_path):
    small = "--width", 0.125, "--points", 64, "--steps", 2, "--mutual", "--detections", kitti / "boxes.txt"
    small += "--set", "constant_shift=true"
    trained = pv3d("train", kitti, "-o", run := tmp_path / "run", *small, "--runs", 2, "--json").report
    assert "depth shift" not in " ".join(trained["departures"])
    assert trained["trained_on"] == ["training/000000", "training/000001"]
    assert (trained["runs"], trained["seen_in_training"]) == (2, [])
    again = pv3d("evaluate", run, kitti, "--detections", kitti / "boxes.txt", "--runs", 2, "--json").report
    assert (again["fit"], again["ap11"]) == (trained["fit"], trained["ap11"])
    (tmp_path / "out").mkdir()
    train = kitti.parent / "ImageSets" / "train.txt"
    fit = pv3d("evaluate", run, kitti, "--val-list", train, "--runs", 1, "--results", tmp_path / "out")
    assert "NOT A TEST SCORE" in fit.out + fit.err
    assert sorted(path.name for path in (tmp_path / "out" / "data").iterdir()) == ["000000.txt", "000001.txt"]
    assert "shares 2" in pv3d("train", kitti, "-o", tmp_path / "leak", "--val-list", train, fails=True).err


def test_a_diverging_run_says_so(kitti, pv3d, tmp_path):
    args = "--width", 0.125, "--points", 64, "--steps", 20, "--set", "learning_rate=1e9", "--no-evaluate"
    assert "training diverged by step" in pv3d("train", kitti, "-o", tmp_path / "run", *args, fails=True).err
