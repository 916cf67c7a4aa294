"""Measure the network of each row of a published table."""

from .published import beside, variants


def costs(study, name, inputs):
    """The table, and its settings."""
    table = beside(name, {row: study.cost(variant) for row, variant in variants(name).items()})
    scaled = "".join(
        f" {row}'s latency is scaled from one cloud." for row in table.index[table.batch.str.contains("scaled")]
    )
    return table, f"The inputs are {inputs}.{scaled}"


def costs_and_scores(study, name):
    """The same, with each network trained."""
    measured = {row: study.cost(variant) | {"miou": study.miou(variant)} for row, variant in variants(name).items()}
    settings = f"Latency and memory are those of width 1. mIoU is on {study.source}, after {study.schedule}"
    caveat = "" if study.published else ": its differences may be seed noise, and it does not compare with the paper's"
    return beside(name, measured), f"{settings}, with one seed{caveat}."
