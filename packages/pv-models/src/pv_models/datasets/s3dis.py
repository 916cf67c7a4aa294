"""S3DIS: train on windows of five areas, and score every point of the rooms of the sixth."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from pv_data import PointDataError
from pv_data.datasets.cache import Bar, Prepared
from pv_data.datasets.s3dis import layout, prepare_rooms
from pv_data.datasets.s3dis.layout import CLASSES, RoomFiles
from pv_data.datasets.s3dis.room import Room
from pv_data.datasets.s3dis.windows import WINDOW_POINTS
from pv_models.datasets.base import Benchmark, Options, Scores
from pv_models.datasets.clouds import Cloud, Evaluation
from pv_models.datasets.voting import Ballot, most_confident, vote
from pv_models.metrics import count_pairs, score_classes

TEST_AREA, VOTES = 5, 1  # the paper's


class S3DIS(Benchmark):
    name, preset, title = "s3dis", "s3dis", "S3DIS"
    takes = ("test_area", "votes")

    def __init__(self, root: Path, options: Options) -> None:
        super().__init__(root, options)
        layout.check_root(root)
        self.test_area = TEST_AREA if options.test_area is None else options.test_area
        if self.test_area not in layout.RELEASE:
            raise PointDataError(root, f"S3DIS has areas 1 to 6, so the test area cannot be {self.test_area}")
        self.votes = options.votes or VOTES
        self.files: dict[str, list[RoomFiles]] = {}
        self.rooms: dict[str, Prepared] = {}

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return layout.is_s3dis(folder)

    @property
    def sizes(self) -> dict[str, int]:
        return {"in_channels": 6, "num_classes": len(CLASSES), "categories": 0}

    def prepare_training(self, bar: Bar) -> int:
        areas = [area for area in layout.RELEASE if area != self.test_area]
        rooms = self._prepare("training", areas, "for training", bar)
        self.starts = np.cumsum([0, *(len(Room(**item).centres) for item in rooms)])  # each room's first window
        return int(self.starts[-1])

    def sample(self, index: int, points: int, random: np.random.Generator) -> Cloud:
        number = int(self.starts.searchsorted(index, "right")) - 1
        room, window = Room(**self.rooms["training"][number]), index - self.starts[number]
        rows = room.draw(window, points, random)
        return Cloud(*room.inputs(window, rows), targets=(room.label[rows].astype(np.int64),))

    def prepare_test(self, bar: Bar) -> None:
        self._prepare("test", [self.test_area], "as the test area", bar)

    def evaluate(self, evaluation: Evaluation) -> Scores:
        size, rooms = len(CLASSES), self.rooms["test"]
        confusion = np.zeros((size, size), np.int64)
        with evaluation.bar("Scoring rooms", sum(len(Room(**item).label) for item in rooms)) as advance:
            for files, item in zip(self.files["test"], rooms, strict=True):
                room = Room(**item)
                labels = label_room(evaluation, room, files.name.lower(), self.votes)
                confusion += count_pairs(room.label, labels)[:size, :size]
                advance(len(labels))
        values = score_classes(confusion, CLASSES)
        values.update(test_area=self.test_area, rooms=len(rooms), votes=self.votes)
        rows = [(row["name"], row["points"], row["iou"], row["accuracy"]) for row in values["classes"]]
        rows += [
            ("mean of classes", None, values["miou"], values["class_accuracy"]),
            ("all points", values["points"], None, values["accuracy"]),
        ]
        protocol = (
            f"Every point of the rooms of Area_{self.test_area}, less stairs, takes its most confident label in two "
            f"grids of blocks, in {self.votes} vote{'s' * (self.votes > 1)} on clouds of {evaluation.points:,} points. "
            "Counts are pooled over the rooms."
        )
        return Scores(protocol, values, ("class", "points", "IoU %", "accuracy %"), rows)

    def parts(self, split: Literal["training", "test"]) -> list[str]:
        return [f"Area_{area}" for area in self._areas(split)]

    def departures(self, split: Literal["training", "test"]) -> list[str]:
        files, notes = self.files[split], []
        names = {room.name.lower(): room.name for room in files}
        released = {name.lower(): name for area in self._areas(split) for name in layout.released(area)}
        if missing := [name for key, name in released.items() if key not in names]:
            notes.append(f"The {split} split lacks {len(missing)} of its {len(released)} rooms: {_few(missing)}.")
        if extra := [name for key, name in names.items() if key not in released]:
            notes.append(f"The {split} split has rooms that the release does not: {_few(extra)}.")
        if unknown := {layout.object_class(path) for room in files for path in room.objects} - {*CLASSES, "stairs"}:
            notes.append(f"Objects of unknown classes are left out of the {split} split: {_few(sorted(unknown))}.")
        if any(map(layout.is_turned, files)):
            notes.append(f"The {split} rooms are from the release that is not aligned; the paper uses the aligned one.")
        return notes + (self._protocol_departures() if split == "test" else [])

    def _protocol_departures(self) -> list[str]:
        notes = ["A point that is in no window joins the nearest one; the authors' code calls it a board."]
        if self.test_area != TEST_AREA:
            notes.append(f"The test area is {self.test_area}, not {TEST_AREA}.")
        if self.votes != VOTES:
            notes.append(f"The number of votes is {self.votes}, not {VOTES}.")
        counts = sum(np.bincount(Room(**item).label, minlength=len(CLASSES)) for item in self.rooms["test"])
        if absent := [CLASSES[label] for label in np.flatnonzero(counts == 0)]:
            notes.append(f"The means leave out the classes that these rooms lack: {', '.join(absent)}.")
        return notes

    def _prepare(self, split: str, areas: Sequence[int], purpose: str, bar: Bar) -> Prepared:
        self.files[split] = layout.find_rooms(self.root, areas, purpose)
        self.rooms[split] = prepare_rooms(self.root, self.files[split], bar)
        return self.rooms[split]

    def _areas(self, split: str) -> list[int]:
        return sorted({room.area for room in self.files[split]})


def label_room(evaluation: Evaluation, room: Room, name: str, votes: int) -> np.ndarray:
    """(N,) uint8: each point's most confident label over all windows."""
    windows = room.covering()

    def ballot(index: int) -> Ballot:
        clouds = -(-max(WINDOW_POINTS, len(windows[index])) // evaluation.points)
        return Ballot(f"{name}/{index}", Cloud(*room.inputs(index, windows[index])), votes * clouds)

    cast = ((labels.astype(np.uint8), sure) for labels, sure in vote(evaluation, map(ballot, range(len(windows)))))
    labels, confidence = map(np.concatenate, zip(*cast, strict=True))
    return labels[most_confident(np.concatenate(windows), confidence, len(room.label))]


def _few(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
