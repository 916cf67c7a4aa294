"""Random training blocks from labelled scans, and a separate part of them for validation."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pv_data.blocks import BLOCK, CORE, MARGIN, Block, Preparation, cut_block, within
from pv_data.buckets import Buckets, Key, group, keys_between, pack
from pv_data.classes import LabelClass, class_table
from pv_data.scan import Scan

HELD_SHARE, HELD_MOST, HELD_CORES = 0.1, 0.2, 200  # of the area; of any class; cores in all
STRETCH = 1.3
BLANK_CHANCE = 0.15


class TrainingSet:
    """Thinned points, filed by scan and core. Add the scans, hold some out, then sample; close it after use."""

    def __init__(self, classes: Sequence[LabelClass], preparation: Preparation) -> None:
        self.preparation, self.held = preparation, set[Key]()
        self.labels = class_table(classes)  # the class of each code, or -1
        self._buckets = Buckets(preparation.dtype)
        self._counts: dict[Key, np.ndarray] = {}  # points of each class, in the cores that have any
        self._relief: dict[Key, float] = {}  # their mean height above the surroundings, in cells
        self._held_places = set[Key]()
        self._corners: list[np.ndarray] = []

    def add(self, scan: Scan, advance: Callable[[int], None] = lambda points: None) -> None:
        # All scans share one grid, so that a place held out is held out of every file that covers it.
        self._corners.append(scan.corner)
        shift = np.nan_to_num(scan.corner - self._corners[0]).clip(-(2**35), 2**35).round()
        number = len(self._corners) - 1
        for region in scan.regions():
            points = region.points.compress(region.inside)
            points["pos"][:, :2] += shift
            cores = (points["pos"][:, :2] // CORE).astype(np.int64)
            self._buckets.add(cores, points, number)
            order, starts = group(pack(cores))
            for rows in np.split(order, starts[1:]):
                labels = self.labels[points["code"][rows]]
                if labels.max() >= 0:
                    core = number, *cores[rows[0]].tolist()
                    self._counts[core] = np.bincount(labels[labels >= 0], minlength=self.labels.max() + 1)
                    self._relief[core] = points["heights"][rows, -2].clip(0, 20).mean()
            advance(len(region.sources))

    def hold_out(self) -> None:
        """Set aside about a tenth of the labelled area, in squares, with some of each class where it can spare any.

        Training blocks never contain a point of these squares. The choice is the same on every run.
        """
        side = 2 if len(self._counts) >= 160 else 1
        squares = defaultdict(list)
        for scan, x, y in self._counts:
            squares[x // side, y // side].append((scan, x, y))
        cores = list(squares.values())
        counts = np.array([sum(self._counts[core] for core in square) for square in cores])
        total, taken = counts.sum(0), np.zeros_like(counts[0])
        order = np.random.default_rng(0).permutation(len(cores)).tolist()
        share = min(HELD_SHARE, HELD_CORES / len(self._counts))

        # Rare classes choose first; then any square will do.
        for label in [*total.argsort(), None]:
            for square in order:
                held = len(self.held) / len(self._counts) if label is None else 2 * taken[label] / max(total[label], 1)
                if held >= share:
                    break
                wanted = cores[square][0] not in self.held and (label is None or counts[square, label])
                if wanted and (taken + counts[square] <= HELD_MOST * total).all():
                    self.held.update(cores[square])
                    taken += counts[square]
        self._held_places = {core[1:] for core in self.held}

    @property
    def held_share(self) -> float:
        return len(self.held) / len(self._counts)

    def class_points(self) -> np.ndarray:
        """(classes,): the thinned points of each class that training sees."""
        return np.sum([counts for core, counts in self._counts.items() if core not in self.held], 0)

    def validation(self) -> Iterator[Block]:
        """The held-out blocks, as prediction would cut them."""
        for scan, *core in sorted(self.held):
            corner = np.array(core) * CORE
            yield self._cut(self._buckets.get(_around(scan, corner)), corner)

    def samples(self, seed: int) -> Iterator[Block]:
        """Endless augmented blocks, centred on each class equally often."""
        rng = np.random.default_rng(seed)
        cores = [core for core in self._counts if core not in self.held]
        # Bare flat ground is soon learnt. The root keeps a few dense cores from taking all the draws.
        relief = np.clip([self._relief[core] / 4 for core in cores], 0.1, 1)
        weights = (np.sqrt([self._counts[core] for core in cores]).T * relief).cumsum(1)
        while True:
            label = rng.choice(np.flatnonzero(weights[:, -1]))
            core = cores[weights[label].searchsorted(rng.uniform(0, weights[label, -1]), "right")]
            own = self._buckets.get([core])
            yield self._sample(core[0], rng.choice(own["pos"][self.labels[own["code"]] == label]), rng)

    def close(self) -> None:
        self._buckets.close()

    def _cut(self, points: np.ndarray, corner: np.ndarray) -> Block:
        rows = np.flatnonzero(within(points["pos"], corner - MARGIN, BLOCK))
        return cut_block(points, rows, corner, self.preparation)

    def _sample(self, scan: int, spot: np.ndarray, rng: np.random.Generator) -> Block:
        """A block whose core holds the spot, stretched, thinned, turned, and now and then without a field."""
        wide, tall = STRETCH ** rng.uniform(-1, 1, 2)
        corner = spot[:2] - rng.uniform(0, CORE, 2)
        keys = _around(scan, corner)
        points = self._buckets.get(key for key in keys if key[1:] not in self._held_places)
        keep = rng.random(len(points)) < rng.uniform(0.3, 1.2)
        keep |= within(points["pos"], spot, 1e-3)
        points = points.compress(keep)
        points["heights"] *= tall
        for _, columns in self.preparation.columns():
            if rng.random() < BLANK_CHANCE:
                points["values"][:, columns] = 0
        block = self._cut(points, corner)

        angle, mirror = rng.uniform(0, 2 * np.pi), rng.choice([-1, 1])
        cos, sin = wide * np.cos(angle), wide * np.sin(angle)
        turn = np.array([[cos, sin, 0], [-sin * mirror, cos * mirror, 0], [0, 0, tall]], np.float32)
        pos = np.einsum("ni,ij->nj", block.pos, turn)  # `@` would wake BLAS threads that fight torch's
        return block._replace(pos=pos)


def _around(scan: int, corner: np.ndarray) -> Iterator[Key]:
    """The cores that the block around a core at corner overlaps."""
    return keys_between((corner - MARGIN) // CORE, (corner + CORE + MARGIN) // CORE, scan)
