import pytest

from pv_nas import Trial
from pv_nas.stopping import Watch


def finished(losses, scores):
    return [
        Trial({}, -score, "complete", {"score": score, "loss_at_25": loss, "loss_at_50": loss / 2})
        for loss, score in zip(losses, scores, strict=True)
    ]


def follow(watch, loss, steps=8):
    """The step at which it stops, if any."""
    return next((step for step in range(1, steps + 1) if watch(step / steps, loss(step))), None)


LINE = finished(range(9), [90 - 2 * loss for loss in range(9)])  # a quarter of them score 86 or more


@pytest.mark.parametrize(
    ("first", "later", "penalty", "step", "estimate"),
    [(3, 0, 0, 2, 84), (1, 2, 0, 4, 82), (1, 0.5, 0, None, None), (1, 0.5, 3, 2, 88), (3, 1.5, -3, None, None)],
)
def test_stops_by_hand(first, later, penalty, step, estimate):
    watch = Watch.after(LINE, penalty)
    assert follow(watch, lambda step: {1: 99, 2: first}.get(step, later)) == step
    assert watch.estimate == pytest.approx(estimate)


def test_nothing_stops_before_there_are_trials_to_compare_with():
    watch = Watch.after([*LINE[:7], Trial({}, 0, "stopped"), Trial({}, 0, "failed")], 0)
    assert follow(watch, lambda step: 100 * step) is None
    assert watch.losses == {"loss_at_25": 200, "loss_at_50": 350}


@pytest.mark.parametrize("losses", [[1] * 9, range(9)])
def test_a_loss_that_says_nothing_stops_nothing(losses):
    assert follow(Watch.after(finished(losses, range(80, 89)), 0), lambda step: 50) is None


def test_a_single_step_is_not_stopped():
    assert follow(Watch.after(LINE, 0), lambda step: 50, steps=1) is None
