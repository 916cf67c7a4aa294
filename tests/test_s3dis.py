"""Training and scoring on S3DIS, with generated rooms."""

import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from pv_data.datasets.cache import no_bar
from pv_data.datasets.s3dis.room import Room
from pv_data.synthetic_rooms import write_rooms
from pv_models.datasets.base import Options
from pv_models.datasets.clouds import Evaluation
from pv_models.datasets.s3dis import S3DIS, label_room

TINY = "--width", 0.125, "--resolution", 0.25, "--points", 128, "--batch", 8
CEILING, FLOOR, WALL, BEAM = 1, 2, 3, 4


class Rule(torch.nn.Module):
    """Gives each point the class and logit that rule(pos, feat) returns."""

    config = SimpleNamespace(categories=0)

    def __init__(self, rule):
        super().__init__()
        self.rule = rule

    def forward(self, pos, feat, batch, category):
        label, logit = self.rule(pos, feat)
        return torch.eye(13)[label.long()] * logit[:, None]


BY_RED = Rule(lambda pos, feat: ((255 * feat[:, 0]).round(), torch.ones(len(pos))))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("downloads") / "Stanford3dDataset_v1.2_Aligned_Version"
    write_rooms(root, size=(1.4, 1.4, 2.6), density=100)
    return root


@pytest.fixture(scope="module")
def trained(pv3d, data, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    options = "--model", "pvcnn.s3dis", *TINY, "--steps", 80, "--set", "learning_rate=0.02", "--test-area", 2
    return pv3d("train", data.parent, "-o", out, *options, "--json").report


def test_scores_are_pooled_over_rooms_and_leave_out_absent_classes(tmp_path):
    # Each point's red is the class that it will be given.
    for name, reds in {
        "office_1/Annotations/floor_1": [FLOOR, FLOOR, FLOOR, WALL],
        "office_1/Annotations/stairs_1": [FLOOR],
        "garage_1/Annotations/floor_1": [FLOOR],
        "garage_1/Annotations/wall_1": [WALL, WALL, BEAM],
        "garage_1/Annotations/car_1": [WALL],
    }.items():
        (path := tmp_path / f"Area_5/{name}.txt").parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{x} 0 0 {red} 0 0\n" for x, red in enumerate(reds)))
    (tmp_path / "Area_5/Area_5_alignmentAngle.txt").touch()
    benchmark = S3DIS(tmp_path, Options())
    benchmark.prepare_test(no_bar)
    values = benchmark.evaluate(Evaluation(BY_RED, 4096)).values
    assert [row["iou"] for row in values["classes"]] == [None, None, 80, 50] + [None] * 9
    assert values["classes"][BEAM]["predicted"] == 1
    assert [values[key] for key in ("points", "rooms", "miou", "accuracy")] == [8, 2, 65, 75]
    assert values["class_accuracy"] == pytest.approx((80 + 200 / 3) / 2)
    said = " ".join(benchmark.departures("test"))
    for words in "lacks 67 of its 68 rooms", "not: Area_5/garage_1.", "split: car.", "not aligned", "lack: clutter, ce":
        assert words in said


def test_a_point_takes_its_most_confident_window():
    pos, colour = np.array([[0.0, 0, 0], [1, 0, 0], [2, 0, 0]]), np.zeros((3, 3), np.uint8)
    room = Room.of(pos, colour, np.zeros(3), [(np.arange(3), [centre, 0]) for centre in (-2.5, 3.5)])
    side = Rule(lambda pos, feat: (torch.where(pos[:, 0] > 0, FLOOR, CEILING), pos[:, 0].abs()))
    assert label_room(Evaluation(side, 4096), room, "room", 1).tolist() == [CEILING, FLOOR, FLOOR]


@pytest.mark.parametrize("points", [1000, 8192])
def test_points_in_no_window_are_labelled_by_the_network_even_past_a_full_window(points):
    rng = np.random.default_rng(0)
    colour = rng.integers(13, size=(9500, 3), dtype=np.uint8)
    room = Room.of(rng.random((9500, 3)), colour, colour[:, 0], [(np.arange(8192), [0, 0])])
    assert np.array_equal(label_room(Evaluation(BY_RED, points), room, "room", 1), room.label)


def test_an_epoch_holds_every_window_of_the_other_areas(tmp_path):
    for area in range(1, 7):  # so many points, each alone in its block of both grids, and coloured by area and place
        (path := tmp_path / f"Area_{area}/office_1/Annotations/wall_1.txt").parent.mkdir(parents=True)
        path.write_text("".join(f"{3 * x} 0 0 {area} {x} 0\n" for x in range(area)))
    benchmark = S3DIS(tmp_path, Options(test_area=2))
    count = benchmark.prepare_training(no_bar)
    benchmark = pickle.loads(pickle.dumps(benchmark))  # as for a process that loads samples
    clouds = [benchmark.sample(index, 2, np.random.default_rng(0)) for index in range(count)]
    drawn = sorted((255 * cloud.feat[0, :2]).round().tolist() for cloud in clouds)
    assert drawn == [[area, x] for area in (1, 3, 4, 5, 6) for x in range(area) for _ in range(2)]
    assert all(cloud.targets[0].tolist() == [WALL, WALL] for cloud in clouds)


def test_it_learns_and_scores_every_point_of_the_area_that_it_left_out(pv3d, data, trained):
    objects = [path for path in data.glob("Area_2/*/Annotations/*") if "stairs" not in path.name]
    assert trained["trained_on"] == ["Area_1", "Area_3", "Area_4", "Area_5", "Area_6"]
    assert trained["points"] == sum(path.read_text().count("\n") for path in objects)
    assert trained["accuracy"] > 70  # walls are under half of the points
    assert "The test area is 2, not 5." in trained["departures"]


def test_scoring_needs_only_the_test_area_and_repeats(pv3d, data, trained, tmp_path):
    shutil.copytree(data / "Area_2", tmp_path / "Area_2")
    report = pv3d("evaluate", trained["model"], tmp_path, "--batch", 64, "--json").report
    assert report["miou"] == pytest.approx(trained["miou"], abs=0.2)
    assert (report["test_area"], report["seen_in_training"]) == (2, [])
    assert "has no rooms of Area_5" in pv3d("evaluate", trained["model"], tmp_path, "--test-area", 5, fails=True).err
    error = pv3d("train", tmp_path, "-o", tmp_path / "run", fails=True).err
    assert "has no rooms of Area_1, Area_3, Area_4, Area_6" in error
    assert not (tmp_path / "run").exists()


def test_a_score_on_a_training_area_is_flagged(pv3d, data, trained):
    shown = pv3d("evaluate", trained["model"], data, "--test-area", 1, "--batch", 64).out
    assert "NOT A TEST SCORE: the model was trained on Area_1" in shown
    assert "mean of classes" in shown


def test_other_forms_of_the_data_are_explained(pv3d, data, trained, tmp_path):
    (folder := tmp_path / "indoor3d_sem_seg_hdf5_data").mkdir()
    for name in "all_files.txt", "ply_data_all_0.h5", "room_filelist.txt":
        (folder / name).touch()
    error = pv3d("train", folder, "-o", tmp_path / "run", fails=True).err
    assert "cannot be scored on whole rooms; download Stanford3dDataset_v1.2_Aligned_Version.zip" in error
    assert "name the folder that holds Area_1" in pv3d("evaluate", trained["model"], data / "Area_2", fails=True).err
