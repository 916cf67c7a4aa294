"""Label the points of a lidar sensor's frames: SemanticKITTI, and users' own in its layout."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import tee
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import Tensor

from pv_data import PointDataError, class_table, parse_classes, parse_codes
from pv_data.classes import FrameClass
from pv_data.datasets import semantickitti
from pv_data.datasets.cache import Bar, Prepared
from pv_data.datasets.frames import (
    covering_spheres,
    find_sequences,
    fingerprint,
    label_file,
    read_frame,
    survey_frames,
    sweeps_in,
    thin,
)
from pv_models.datasets.augmentation import augment, turn
from pv_models.datasets.base import Benchmark, Options, Scores
from pv_models.datasets.clouds import Cloud, Evaluation, stream
from pv_models.datasets.losses import recipe_loss
from pv_models.metrics import confusion_of, score_classes
from pv_models.recipes import Recipe

HELD_OUT = 0.2  # the sequence nearest to this share of the frames is for validation, unless one is named
SCORED_PER_MINUTE = 10  # frames, when training has a time budget
FARTHEST = 200  # metres. No sensor has half of its points beyond
MOST_CLASSES = 255
PIDS_PROXY = ("00", "01", "02"), ("06",)  # the sequences that its search trains on, and scores
SPHERES_PER_FRAME = 400  # about so many cover one of SemanticKITTI's

Sweeps = dict[str, list[Path]]  # by sequence


def label_frame(evaluation: Evaluation, points: np.ndarray, recipe: Recipe, votes: int) -> np.ndarray:
    """(N,) int64: the class of every point, by its sum of probabilities. Votes after the first are turned."""
    pos, feat = points[:, :3], _remission(points, recipe)

    def views() -> Iterator[tuple[Any, Cloud]]:
        for vote in range(votes):
            random = stream(evaluation.seed, "vote", vote)
            seen = turn(pos, recipe, random) if vote else pos
            for rows in covering_spheres(pos, recipe.sphere, random) if recipe.sphere else [slice(None)]:
                yield rows, Cloud(seen[rows], feat[rows])

    ahead, behind = tee(views())
    evaluation = evaluation if recipe.sphere else replace(evaluation, batch=1)
    outputs = evaluation.outputs((cloud for _, cloud in ahead), lambda logits: logits.softmax(1), per_point=True)
    sums = np.zeros((len(pos), evaluation.model.config.num_classes), np.float32)
    for (rows, _), chances in zip(behind, outputs, strict=True):
        sums[rows] += chances
    if np.isnan(sums).any():
        raise ValueError("the model gives NaN on this data")
    return sums.argmax(1)


class Frames(Benchmark):
    """A subclass chooses the sequences and the classes."""

    preset, draws = "semantickitti", False
    classes: tuple[FrameClass, ...]  # that are trained on, or scored

    def __init__(self, root: Path, options: Options) -> None:
        super().__init__(root, options)
        self.sequences = find_sequences(root)
        self.named = [name.strip() for text in options.val_sequences or () for name in text.split(",")]
        if unknown := [name for name in self.named if name not in self.sequences]:
            raise PointDataError(root, f"has no sequence {unknown[0]!r}; it has {', '.join(self.sequences)}")
        self.sweeps: dict[str, Sweeps] = {}  # by split, once it is prepared

    @property
    def sizes(self) -> dict[str, int]:
        return {"in_channels": 1, "num_classes": len(self.names), "categories": 0}

    def sample(self, index: int, points: int, random: np.random.Generator) -> Cloud:
        recipe = self.recipe
        if recipe.sphere:  # each class in turn, in each frame that has it in turn
            visit, number = divmod(index, len(self.holders))
            label, holders = self.holders[number]
            index = holders[visit * len(holders) // len(self.frames)]
        frame, ids = read_frame(self.frames[index])
        pos, labels, rows = frame[:, :3], self.table[ids], np.arange(len(ids))
        if recipe.sphere:
            centre = pos[random.choice(np.flatnonzero(labels == label))]
            rows = np.flatnonzero(np.square(pos - centre).sum(1) <= recipe.sphere**2)
        pos = augment(pos[rows], recipe, random)
        kept = thin(pos, recipe.thin, random) if recipe.thin else np.arange(len(pos))
        kept = np.sort(random.choice(kept, points, replace=False) if len(kept) > points else kept)
        return Cloud(pos[kept], _remission(frame, recipe)[rows[kept]], targets=(labels[rows[kept]],))

    def loss(self, output: Any, *targets: Tensor) -> Tensor:
        return recipe_loss(self.recipe, output, targets[0], self.counts)

    def evaluate(self, evaluation: Evaluation) -> Scores:
        votes, size, sweeps = self.options.votes or self.recipe.votes, len(self.classes), self._sweeps("test")
        written, confusion = self.table[[codes[0] for codes in self.codes]], np.zeros((size, size + 1), np.int64)
        with evaluation.bar("Scoring frames", len(sweeps)) as advance:
            for points, ids in map(read_frame, sweeps):
                labels = label_frame(evaluation, points, self.recipe, votes)
                confusion += confusion_of(self.table[ids], written[labels], size)
                advance(1)
        values = score_classes(confusion, [label.name for label in self.classes])
        values |= {"sequences": list(self.sweeps["test"]), "frames": len(sweeps), "votes": votes}
        rows = [(row["name"], row["points"], row["iou"], row["accuracy"]) for row in values["classes"]]
        rows.append(("mean of the classes present", None, values["miou"], values["class_accuracy"]))
        if not self.own:
            official = sum(row["iou"] or 0 for row in values["classes"]) / size
            values |= {"miou": official, "present_miou": values["miou"]}
            rows.append((f"official mean of all {size}", None, official, None))
        seen = f"spheres of {self.recipe.sphere:g} m that cover the frame" if self.recipe.sphere else "whole frames"
        return Scores(
            f"Every point of sequence {', '.join(values['sequences'])} is labelled in {votes} vote{'s' * (votes > 1)} "
            f"on {seen}. Counts are pooled over the frames, without the points whose true id is in no class.",
            values,
            ("class", "points", "IoU %", "accuracy %"),
            [*rows, ("all points", values["points"], None, values["accuracy"])],
        )

    def divided(self, recipe: Recipe, clouds: float) -> tuple[Self, int]:
        """A copy that trains on some of the prepared training split and scores on other frames of it, and its samples.

        Scoring by the recipe runs about so many clouds at most, or one frame.
        """
        if len(self.frames) < 2:
            raise PointDataError(self.root, "has one labelled frame to train on; a search needs another to validate on")
        usable = {name: [s for s in own if s in self.tallies] for name, own in self.sweeps["training"].items()}
        training, held = self._divide({name: own for name, own in usable.items() if own})
        each = recipe.votes * (SPHERES_PER_FRAME if recipe.sphere else 1)
        stride = math.ceil(sum(map(len, held.values())) * each / clouds)
        part = copy(self)
        part.options = replace(self.options, recipe=recipe, votes=None)
        part.sweeps = {"training": training, "test": {name: own[::stride] for name, own in held.items()}}
        return part, part._draw_from({sweep: self.tallies[sweep] for sweep in part._sweeps("training")})

    def _divide(self, sweeps: Sweeps) -> tuple[Sweeps, Sweeps]:
        """Those to train on, and those to score: a whole sequence, or the end of the only one."""
        held = _nearest_share(sweeps)
        if rest := {name: own for name, own in sweeps.items() if name != held}:
            return rest, {held: sweeps[held]}
        last = math.ceil(HELD_OUT * len(sweeps[held]))
        return {held: sweeps[held][:-last]}, {held: sweeps[held][-last:]}

    def _use(self, classes: Sequence[FrameClass]) -> None:
        self.classes, self.table = tuple(classes), class_table(classes, FrameClass.largest)
        origin = self.options.origin
        self.names = origin.names if origin else tuple(label.name for label in classes)
        self.codes = origin.codes if origin else tuple(label.codes for label in classes)

    def _survey(self, split: str, sweeps: Sweeps, bar: Bar) -> Prepared:
        self.sweeps[split] = sweeps
        return survey_frames(self.root, sweeps, bar)

    def _sweeps(self, split: str) -> list[Path]:
        return [sweep for sweeps in self.sweeps[split].values() for sweep in sweeps]

    def _count(self, split: str, survey: Prepared) -> np.ndarray:
        """(frames, classes): points."""
        size = len(self.classes) + 1
        counts = np.array([np.bincount(self.table[item["ids"]] + 1, item["counts"], size)[1:] for item in survey])
        if not counts.any():
            raise PointDataError(self.root, f"no point of sequence {', '.join(self.sweeps[split])} is in any class")
        return counts.astype(np.int64)

    def _train_on(self, survey: Prepared) -> int:
        marks = [list(self.sweeps["training"]), [int(item["crc32"]) for item in survey]]
        self.digest = hashlib.sha256(repr(marks).encode()).hexdigest()[:16]  # of the training split's content
        counts = zip(self._sweeps("training"), self._count("training", survey), strict=True)
        return self._draw_from({sweep: own for sweep, own in counts if own.any()})

    def _draw_from(self, tallies: dict[Path, np.ndarray]) -> int:
        """From each frame's points in each class."""
        counts = np.array(list(tallies.values()))
        self.tallies, self.frames, self.counts = tallies, list(tallies), counts.sum(0)
        self.holders = [(label, np.flatnonzero(counts[:, label])) for label in np.flatnonzero(self.counts)]
        return len(self.frames) * (len(self.holders) if self.recipe.sphere else 1)


class SemanticKitti(Frames):
    name, title, family, takes = "semantickitti", "SemanticKITTI", "pids", ("votes", "val_sequences")
    ending = "The last weights are kept, so the validation split chooses nothing."

    def __init__(self, root: Path, options: Options) -> None:
        super().__init__(root, options)
        self._use(semantickitti.CLASSES)
        self.validation = sorted(set(self.named or semantickitti.VALIDATION))

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return semantickitti.is_semantickitti(folder)

    @classmethod
    def admits(cls, folder: Path) -> bool:
        return bool(find_sequences(folder))

    def prepare_training(self, bar: Bar) -> int:
        names = [name for name in semantickitti.TRAINING if name not in self.validation]
        return self._train_on(self._prepare("training", names, bar))

    def prepare_test(self, bar: Bar) -> None:
        self.absent = self._count("test", self._prepare("test", self.validation, bar)).sum(0) == 0

    def parts(self, split: str) -> list[str]:
        return list(self.sweeps[split])

    def departures(self, split: str) -> list[str]:
        found, title = [], "validation" if split == "test" else split
        official = semantickitti.VALIDATION if split == "test" else semantickitti.TRAINING
        if tuple(self.sweeps[split]) != official:
            found.append(f"The {title} sequences are {', '.join(self.sweeps[split])}, not {', '.join(official)}.")
        if (scans := len(self._sweeps(split))) != (whole := sum(semantickitti.SCANS[name] for name in official)):
            found.append(f"The {title} split has {scans:,} scan{'s' * (scans > 1)}, not {whole:,}.")
        if split == "test" and self.absent.any():
            found.append(f"The scored scans lack {self.absent.sum()} of the classes, which count as 0 in the mIoU.")
        if split == "test" and self.options.votes not in (None, self.recipe.votes):
            found.append(f"The number of votes is {self.options.votes}, not {self.recipe.votes}.")
        return found

    def _divide(self, sweeps: Sweeps) -> tuple[Sweeps, Sweeps]:
        training, held = ({name: sweeps[name] for name in names if name in sweeps} for names in PIDS_PROXY)
        return (training, held) if training and held else super()._divide(sweeps)

    def _prepare(self, split: str, names: Sequence[str], bar: Bar) -> Prepared:
        found = {name: sweeps_in(self.sequences[name] / "velodyne") for name in names if name in self.sequences}
        if not (found := {name: sweeps for name, sweeps in found.items() if sweeps}):
            wanted = f"sequence {', '.join(names)}, such as sequences/{names[0]}/velodyne/000000.bin"
            raise PointDataError(self.root, f"has no scans of {wanted}")
        sweeps = [sweep for own in found.values() for sweep in own]
        if missing := [path for path in map(label_file, sweeps) if not path.is_file()]:
            raise PointDataError(self.root, f"lacks {len(missing):,} of the label files, such as {missing[0]}")
        survey = self._survey(split, found, bar)
        for sweep, item in zip(sweeps, survey, strict=True):
            if foreign := set(item["ids"].tolist()) - set(semantickitti.IDS):
                cause = f"has the id {min(foreign)}, which SemanticKITTI has not; for your own, give --dataset frames"
                raise PointDataError(label_file(sweep), cause)
        return survey


class OwnFrames(Frames):
    name, title, family, own = "frames", "your own frames", "spvcnn", True
    takes = ("votes", "val_sequences", "classes", "ignore")

    def __init__(self, root: Path, options: Options) -> None:
        super().__init__(root, options)
        if options.classes and options.ignore:
            raise ValueError("give --class or --ignore, not both: --class already leaves out every other id")
        self.asked = parse_classes(options.classes or (), FrameClass)
        self.ignored = {code for text in options.ignore or () for code in parse_codes(text, FrameClass.largest)}
        self.all = {name: sweeps_in(folder / "velodyne") for name, folder in self.sequences.items()}
        labelled = {name: [s for s in sweeps if label_file(s).is_file()] for name, sweeps in self.all.items()}
        self.labelled = {name: sweeps for name, sweeps in labelled.items() if sweeps}
        for name in self.named or [] if self.labelled else ["NAME"]:
            if name not in self.labelled:
                raise PointDataError(root, f"has no sequences/{name}/velodyne/X.bin with its labels/X.label")
        self.marks = {part.rpartition("#")[2]: part for part in (options.origin.trained_on if options.origin else ())}
        if origin := options.origin:
            self._use(self.asked or list(map(FrameClass, origin.names, origin.codes)))
            unseen = [name for name in self.labelled if self._part(name) not in origin.trained_on]
            self.validation = self.named or unseen or list(self.labelled)
        else:
            self.validation = self.named or [_nearest_share(self.labelled)] * (len(self.labelled) > 1)
        self.scorable = bool(self.validation)

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return bool(find_sequences(folder))

    def prepare_training(self, bar: Bar) -> int:
        if not (sweeps := {name: own for name, own in self.labelled.items() if name not in self.validation}):
            raise PointDataError(self.root, "--val-sequences leaves no labelled sequence to train on")
        survey = self._survey("training", sweeps, bar)
        ids = _ids(survey)
        found = f"ids in the training sequences: {', '.join(map(str, ids[:40]))}{', ...' * (len(ids) > 40)}"
        classes = self.asked or [FrameClass(f"id {code}", (code,)) for code in ids if code not in self.ignored]
        if not 2 <= len(classes) <= MOST_CLASSES:
            raise PointDataError(self.root, f"2 to {MOST_CLASSES} classes are needed, not {len(classes):,} ({found})")
        if lacking := [label for label in classes if set(label.codes).isdisjoint(ids)]:
            raise PointDataError(self.root, f"no labels for {lacking[0]} ({found})")
        self._use(classes)
        return self._train_on(survey)

    def prepare_test(self, bar: Bar) -> None:
        sweeps = {name: self.labelled[name] for name in self.validation}
        if self.recipe.minutes and not self.options.origin:
            stride = math.ceil(sum(map(len, sweeps.values())) / (SCORED_PER_MINUTE * self.recipe.minutes))
            sweeps = {name: own[::stride] for name, own in sweeps.items()}
        self.scored = len(self._count("test", survey := self._survey("test", sweeps, bar)))
        ids = set() if self.asked or self.options.origin else set(_ids(survey)) - self.ignored
        self.unlearnt = sorted(code for code in ids if self.table[code] < 0)

    def summary(self) -> list[str]:
        classes = "; ".join(f"{label} ({count:,})" for label, count in zip(self.classes, self.counts, strict=True))
        hint = ". If id 0 means unlabelled, give --ignore 0" * bool(not self.asked and self.table[0] >= 0)
        held = f"sequence {', '.join(self.validation)}, held out of training; --val-sequences chooses others"
        lines = [f"Classes:  {classes}{hint}"]
        if self.sequences.keys() <= semantickitti.SCANS.keys() and not self.asked:
            lines.append("Labels:   your own ids. For SemanticKITTI's learning map, give --dataset semantickitti")
        return [*lines, f"Scoring:  {held if self.scorable else 'none: ' + _ALONE}"]

    def parts(self, split: str) -> list[str]:
        return list(map(self._part, self.sweeps[split]))

    def departures(self, split: str) -> list[str]:
        found = [f"There is no validation, as {_ALONE}."] * (not self.scorable)
        if unlabelled := sum(len(self.all[name]) - len(self.labelled[name]) for name in self.sweeps[split]):
            purpose = "training" if split == "training" else "the score"
            found.append(f"Left out of {purpose} for lack of a label file: {unlabelled:,} of the frames.")
        sweeps = self._sweeps(split)
        if (distance := np.median(np.linalg.norm(read_frame(sweeps[0])[0][:, :3].astype(float), axis=1))) > FARTHEST:
            found.append(
                f"Positions must be in metres from the sensor, but those of {sweeps[0]} lie {distance:,.0f} away."
            )
        if split == "test" and len(sweeps) < (whole := sum(len(self.labelled[name]) for name in self.sweeps[split])):
            found.append(
                f"For lack of time, {len(sweeps):,} of {whole:,} frames are scored; `pv3d evaluate` scores all."
            )
        if split == "test" and self.unlearnt:
            found.append(f"Not learnt or scored, as no training sequence has it: id {str(self.unlearnt[:40])[1:-1]}.")
        return found

    def _part(self, name: str) -> str:
        """With a mark of its content, as unrelated sequences share names. A copy goes by the first name known."""
        mark = fingerprint(self.labelled[name][0])
        return self.marks.setdefault(mark, f"{name.encode(errors='replace').decode()}#{mark}")


_ALONE = "only one sequence is labelled, and its frames are too alike to check each other"


def _nearest_share(sweeps: Sweeps) -> str:
    wanted = HELD_OUT * sum(map(len, sweeps.values()))
    return min(reversed(sweeps), key=lambda name: abs(len(sweeps[name]) - wanted))


def _ids(survey: Prepared) -> list[int]:
    return sorted({code for item in survey for code in item["ids"].tolist()})


def _remission(points: np.ndarray, recipe: Recipe) -> np.ndarray:
    """(N, 1). Other sensors have other scales, so each of their frames is brought to about KITTI's mean."""
    remission = points[:, 3:]
    return (
        remission / (4 * float(np.abs(remission).mean(dtype=float)) or 1) if recipe.dataset == "frames" else remission
    )
