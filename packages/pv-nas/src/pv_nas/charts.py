"""Charts of a search."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pv_nas.result import Result

BEST, OTHERS = "#0b63b6", "#949494"


def convergence(result: Result) -> Figure:
    """Each trial's value, and the best so far."""
    figure, axes = _chart("Trial", "Value, lower is better")
    value, state = result.trials["value"], result.trials["state"]
    axes.plot(value[state == "complete"], "o", color=OTHERS, markersize=4, label="Complete")
    if (stopped := state == "stopped").any():
        axes.plot(value[stopped], "x", color=OTHERS, markersize=4, label="Stopped early, as forecast")
    axes.plot(
        value.where(state == "complete").cummin().ffill(), color=BEST, drawstyle="steps-post", label="Best so far"
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
    return figure


def trade_off(result: Result, limit_ms: float | None = None) -> Figure:
    """Score against latency, from the measures of those names, with the networks that no faster one beats."""
    figure, axes = _chart("Latency, ms", "Score after a trial's short training, %")
    trials = result.trials.query("state == 'complete'").sort_values("latency_ms")
    front = trials[trials["score"] == trials["score"].cummax()]
    best = trials.loc[trials["value"].idxmin()]
    axes.plot(trials["latency_ms"], trials["score"], "o", color=OTHERS, markersize=4, label="Complete trials")
    axes.plot(front["latency_ms"], front["score"], "o-", color=BEST, drawstyle="steps-post", label="Pareto front")
    axes.plot(best["latency_ms"], best["score"], "*", color="#e08a1e", markersize=14, label="Best trial")
    if limit_ms:
        axes.axvline(limit_ms, color=OTHERS, linestyle="--", label="Limit")
    axes.legend()
    return figure


def _chart(x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes
