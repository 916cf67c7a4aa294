"""Fit a predictor to the scores of some architectures, by PIDS's recipe."""

import math
from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pv_nas.pids.predictor import PREDICTORS, Predictor, Values
from pv_nas.space import Choices

Record = tuple[Choices, float | None]  # an architecture and its score, of which higher is better

EPOCHS, BATCH = 150, 64
RATE, FINAL_RATE, MOMENTUM, WEIGHT_DECAY, CLIP_NORM, EMA = 0.05, 1e-5, 0.9, 2e-4, 100.0, 0.99
WARM_UP, RANK_FROM = 37 / 150, 25 / 150  # shares of the training
RANK_WEIGHT, MARGIN = 0.125, 0.0075
PRETRAINING_SAMPLES = 2048


def fit_predictor(
    values: Values,
    records: Iterable[Record],
    macs: Callable[[Choices], float] | None = None,
    *,
    kind: str = "dense-sparse",
    ranking: bool = True,
    epochs: int = EPOCHS,
    seed: int = 0,
) -> Predictor:
    """A predictor in eval mode. It repeats from the seed, and torch's own generator is left as it was.

    Args:
        values: those of each decision.
        records: at least two with a finite score. The others are failures, and are left out.
        macs: an architecture's multiply-adds. If given, the predictor first learns those, for as many steps.
        kind: "dense-sparse", or one of the plain MLPs, "dense" and "embedding".
        ranking: whether the loss also has a term for pairs that are in the wrong order.
    """
    if kind not in PREDICTORS:
        raise ValueError(f"there is no predictor {kind!r}; there are {', '.join(PREDICTORS)}")
    if epochs < 1:
        raise ValueError(f"epochs must be at least 1, not {epochs}")
    scored = [(choices, score) for choices, score in records if score is not None and math.isfinite(score)]
    if len(scored) < 2:
        raise ValueError(f"a predictor needs at least 2 architectures with a score, not {len(scored)}")
    steps = epochs * math.ceil(len(scored) / BATCH)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        predictor = PREDICTORS[kind](values)
        index = predictor.encode(choices for choices, _ in scored)
        if macs:
            drawn = [_draw(own) for own in predictor.values.values()]
            samples = [dict(zip(values, row, strict=True)) for row in zip(*drawn, strict=True)]
            _train(predictor, predictor.encode(samples), list(map(macs, samples)), steps, ranking)
        scores = [float(score) for _, score in scored]
        _train(predictor, index, scores, steps, ranking)
    predictor.bounds.copy_(torch.tensor([min(scores), max(scores)], dtype=torch.float64))
    _calibrate(predictor.eval(), index, _scaled(scores))
    return predictor


def ranking_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """The mean hinge over the pairs whose targets differ. It is 0 once each is in order by the margin.

    Example:
        >>> round(float(ranking_loss(torch.tensor([0.5, 0.3]), torch.tensor([0.0, 1.0]))), 4)
        0.2075
    """
    better = target[:, None] > target
    return ((MARGIN - predicted[:, None] + predicted).relu() * better).sum() / better.sum().clamp(min=1)


def _draw(own: list[object]) -> list[object]:
    return [own[place] for place in torch.randint(len(own), (PRETRAINING_SAMPLES,)).tolist()]


def _train(predictor: Predictor, index: Tensor, scores: list[float], steps: int, ranking: bool) -> None:
    target, weights = _scaled(scores), list(predictor.train().parameters())
    groups = [
        {"params": [weight for weight in weights if weight.ndim == 2], "weight_decay": WEIGHT_DECAY},
        {"params": [weight for weight in weights if weight.ndim != 2]},
    ]
    optimizer = torch.optim.SGD(groups, momentum=MOMENTUM, fused=True)  # type: ignore[arg-type]
    means = [weight.detach().clone() for weight in weights]
    batches: list[Tensor] = []
    for step in range(steps):
        batches = batches or list(torch.randperm(len(index)).tensor_split(math.ceil(len(index) / BATCH)))
        rows, done = batches.pop(), (step + 1) / steps
        predicted = predictor(index[rows])
        loss = F.mse_loss(predicted, target[rows])
        if ranking and done > RANK_FROM and step % 2:
            loss = loss + RANK_WEIGHT * ranking_loss(predicted, target[rows])
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(weights, CLIP_NORM)
        for group in optimizer.param_groups:
            group["lr"] = _rate(done)
        optimizer.step()
        for mean, weight in zip(means, weights, strict=True):
            mean.lerp_(weight.detach(), max(1 - EMA, 9 / (10 + step)))  # a short run must forget its start
    for mean, weight in zip(means, weights, strict=True):
        if not mean.isfinite().all():
            raise ValueError("the predictor's training diverged; try another seed")
        weight.detach().copy_(mean)


@torch.no_grad()
def _calibrate(predictor: Predictor, index: Tensor, target: Tensor) -> None:
    """Fit a line from output to target. Dropout leaves the outputs shrunk, which would overweight the cost."""
    predicted, (weight, bias) = predictor(index), predictor.top[-1].parameters()
    centred = predicted - predicted.mean()
    slope = (centred @ target / (centred @ centred + 1e-8)).clamp(min=1e-3)  # the order stays
    weight.mul_(slope)
    bias.copy_(target.mean() + slope * (bias - predicted.mean()))


def _scaled(scores: list[float]) -> Tensor:
    low, high = min(scores), max(scores)
    return torch.tensor([(score - low) / (high - low or 1) for score in scores], dtype=torch.float32)


def _rate(done: float) -> float:
    if done < WARM_UP:
        return RATE * done / WARM_UP
    return FINAL_RATE + (RATE - FINAL_RATE) * (1 + math.cos(math.pi * (done - WARM_UP) / (1 - WARM_UP))) / 2
