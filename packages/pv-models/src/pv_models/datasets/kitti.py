"""KITTI's 3D object benchmark, for the frustum networks."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from pv_data import PointDataError
from pv_data.datasets.cache import Bar
from pv_data.datasets.kitti.augmentation import augment, perturb
from pv_data.datasets.kitti.detections import read_detections
from pv_data.datasets.kitti.download import Download, is_kitti
from pv_data.datasets.kitti.frustums import Frustums, cut_frustums
from pv_data.datasets.kitti.objects import CLASSES
from pv_data.datasets.kitti.results import write_results
from pv_data.datasets.kitti.scores import score_fits, score_runs, tabulate
from pv_data.datasets.kitti.splits import read_split
from pv_models.datasets.base import Benchmark, Options, Scores
from pv_models.datasets.clouds import Cloud, Evaluation, stream
from pv_models.networks.boxes import TEMPLATES, Estimate, frustum_loss

RUNS = 20
_FRAMES = {"training": 3712, "test": 3769}  # in the usual lists
_DETECTIONS = 29789  # that Frustum PointNets published for the usual validation frames


class Kitti(Benchmark):
    name, preset, title, family, labels = "kitti", "kitti", "KITTI", "frustum-pvcnn", "boxes"
    takes = ("train_list", "val_list", "detections", "results", "runs")

    def __init__(self, root: Path, options: Options) -> None:
        super().__init__(root, options)
        self.download = Download(root)
        self.constant_shift = bool(options.recipe and options.recipe.constant_shift)
        self.frames: dict[str, list[int]] = {}  # by split, once it is prepared

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return is_kitti(folder)

    @property
    def sizes(self) -> dict[str, int]:
        return {"in_channels": 1, "categories": len(CLASSES)}

    def prepare_training(self, bar: Bar) -> int:
        if not self.download.labelled:
            raise PointDataError(self.download.folder, "has no labels to train on; KITTI's are in training/")
        frames = self._choose("training", read_split(self._list("train")))
        self.training = self._cut_labelled(perturb(self.download.labels(frames)), "train", bar)
        return len(self.training)

    def sample(self, index: int, points: int, random: np.random.Generator) -> Cloud:
        frustum = self.training.draw(index, points, random)
        drawn, mask, box = augment(frustum, random, constant_shift=self.constant_shift)
        category = int(self.training.objects["type"][index])
        template = np.array([list(TEMPLATES).index(CLASSES[category])])
        targets = mask.astype(np.int64), box[None].astype(np.float32), template
        return Cloud(drawn[:, :3], drawn[:, 3:], category, targets)

    def loss(self, output: Estimate, *targets: Tensor) -> Tensor:
        return frustum_loss(output, *targets)

    def logits(self, output: Estimate) -> Tensor:
        return output.mask_logits

    def prepare_test(self, bar: Bar) -> None:
        download, options = self.download, self.options
        frames = self._choose("test", self._validation_frames() if download.labelled else self._unlabelled_frames())
        self.detections = read_detections(options.detections, frames, download.part) if options.detections else None
        if download.labelled:
            self.truths = download.labels(frames)
            self.true = self._cut_labelled(self.truths, "val", bar)
        if self.detections is not None:
            self.detected = cut_frustums(download, self.detections, labelled=False, bar=bar)

    def evaluate(self, evaluation: Evaluation) -> Scores:
        labelled, frames = self.download.labelled, self.frames["test"]
        frustums, source = (self.true, "true 2D boxes") if self.detections is None else (self.detected, "2D detections")
        runs = _estimate(evaluation, frustums, source, self.options.runs or (RUNS if labelled else 1))
        if self.options.results:
            write_results(self.options.results, frames, runs[0][0])
        values: dict[str, Any] = {"frames": len(frames), "frustums": len(frustums), "runs": len(runs)}
        scope = f"{len(frustums):,} {source} in {len(frames):,} frames"
        if not labelled:
            protocol = f"No score, as testing/ has no labels. Result files for {scope}."
            return Scores(protocol, values, ["", "count"], list(values.items()))
        fit = runs[0] if frustums is self.true else _estimate(evaluation, self.true, "true 2D boxes", 1)[0]
        values |= score_runs(self.truths, [results for results, _ in runs]) | score_fits(self.true.objects, *fit)
        protocol = (
            f"AP from {scope}, the mean of {len(runs)} seeded run{'s' * (len(runs) > 1)}. "
            "IoU and mask accuracy are of one run on the true 2D boxes."
        )
        return Scores(protocol, values, *tabulate(values))

    def parts(self, split: Literal["training", "test"]) -> list[str]:
        return [f"{self.download.part}/{frame:06d}" for frame in self.frames[split]]

    def departures(self, split: Literal["training", "test"]) -> list[str]:
        if not self.download.labelled:
            return []
        count, found = len(self.frames[split]), []
        if count != _FRAMES[split]:
            found.append(f"The {split} split has {count:,} frames; the paper's has {_FRAMES[split]:,}.")
        if split == "training":
            shift = "The depth shift is noise around 0; a fault in the authors' code makes it constant."
            return found if self.constant_shift else [*found, shift]
        if shared := self._trained_on(self.frames[split]):
            found.append(f"{len(shared)} of the scored frames are in the training list, so this measures a fit.")
        if self.detections is None:
            found.append("True 2D boxes stand in for a detector's, so AP is not comparable; give --detections.")
        elif len(self.detections) != _DETECTIONS:
            found.append(f"There are {len(self.detections):,} 2D detections; the paper's list has {_DETECTIONS:,}.")
        if (runs := self.options.runs or RUNS) != RUNS:
            found.append(f"The number of runs is {runs}; the paper averages {RUNS}.")
        return [*found, "The box networks take their points evenly from a shuffled frustum, not by a second draw."]

    def _list(self, name: str) -> Path:
        if path := getattr(self.options, f"{name}_list") or self.download.find_split(name):
            return path
        cause = (
            f"lacks ImageSets/{name}.txt, a list of frame ids that KITTI does not ship; add it, or give --{name}-list"
        )
        raise PointDataError(self.download.root, cause)

    def _choose(self, split: str, frames: list[int]) -> list[int]:
        self.download.require(frames)
        self.frames[split] = frames
        return frames

    def _trained_on(self, frames: list[int]) -> set[int]:
        path = self.options.train_list or self.download.find_split("train")
        return set(frames).intersection(read_split(path) if path else ())

    def _validation_frames(self) -> list[int]:
        """Training frames are scored only if their list is named to an evaluation by itself."""
        frames = read_split(path := self._list("val"))
        asked = self.options.val_list and not self.options.train_list and "training" not in self.frames
        if not asked and (shared := self._trained_on(frames)):
            cause = f"shares {len(shared)} of its frames with {self._list('train')}, such as {min(shared):06d}"
            raise PointDataError(path, f"{cause}; to score training frames, use `pv3d evaluate --val-list`")
        return frames

    def _unlabelled_frames(self) -> list[int]:
        if not (self.options.detections and self.options.results):
            raise PointDataError(self.download.folder, "has no labels to score; give --detections and --results")
        if (self.options.runs or 1) > 1:
            raise PointDataError(self.download.folder, "has no scores to average; leave out --runs")
        path = self.options.val_list or self.download.find_split("test")
        return read_split(path) if path else self.download.frames()

    def _cut_labelled(self, objects: np.ndarray, name: str, bar: Bar) -> Frustums:
        if frustums := cut_frustums(self.download, objects, labelled=True, bar=bar):
            return frustums
        cause = "its frames hold no car, pedestrian or cyclist that is 25 pixels high and has a lidar point"
        raise PointDataError(self._list(name), cause)


def _estimate(evaluation: Evaluation, frustums: Frustums, title: str, runs: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each run, the results, and the share of each frustum's points that its mask has right."""
    frames = frustums.objects["frame"]
    places = np.arange(len(frames)) - np.searchsorted(frames, frames)

    def read(estimate: Estimate) -> Tensor:
        boxes = estimate.boxes()
        return torch.cat([boxes, estimate.mask_logits.argmax(1).view(len(boxes), -1).to(boxes)], 1)

    def cloud(run: int, index: int) -> Cloud:
        random = stream(evaluation.seed, run, frames[index], places[index])
        drawn, masks[index], _ = frustums.draw(index, evaluation.points, random)
        return Cloud(drawn[:, :3], drawn[:, 3:], int(frustums.objects["type"][index]))

    done = []
    masks = np.empty((len(frustums), evaluation.points), bool)
    with evaluation.bar(f"Estimating from {title}", runs * len(frustums)) as advance:
        for run in range(runs):
            boxes, right = np.empty((len(frustums), 7)), np.empty(len(frustums))
            clouds = (cloud(run, index) for index in range(len(frustums)))
            for index, row in enumerate(evaluation.outputs(clouds, read, per_point=False)):
                if not np.isfinite(row).all():
                    raise ValueError(f"the model gives a box that is not finite in frame {frames[index]:06d}")
                boxes[index], right[index] = row[:7], np.mean(row[7:] == masks[index])
                advance(1)
            done.append((frustums.results(boxes), right))
    return done
