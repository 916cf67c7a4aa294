"""The accuracy predictors that the authors of PIDS released, in NumPy, and a cost to set against them."""

import json

import numpy as np

GENES = "kernel", "expansion", "depth", "width", "attention"


class Predictor:
    """Of the task "modelnet40" or "semantickitti". Decisions are named as in "3.width", with stages counted from 0."""

    def __init__(self, folder, task):
        self.facts = json.loads((folder / "pids_space.json").read_text())[task]
        self.stages = self.facts["stages"]
        with np.load(folder / self.facts["weights"]) as weights:
            self.weights = dict(weights)
        self.space = {f"{number}.{gene}": stage[gene] for number, stage in enumerate(self.stages) for gene in GENES}
        self.triangle = np.tril_indices(2 * len(self.stages) + 1)

    def accuracy(self, choices):
        """In per cent, after a short training."""
        genes = [{gene: choices[f"{number}.{gene}"] for gene in GENES} for number in range(len(self.stages))]
        places = [
            stage[gene].index(own[gene])
            for stage, own in zip(self.stages, genes, strict=True)
            for gene in ("kernel", "attention")
        ]
        embedded, joined = self.weights["embeddings"][np.arange(len(places)), places], []
        for tower, inputs in ("size", ("depth", "width")), ("expansion", ("expansion",)):
            dense = np.log1p([own[gene] for own in genes for gene in inputs], dtype=np.float32)
            dense = (dense - self.weights[f"{tower}_mean"]) / np.sqrt(self.weights[f"{tower}_var"] + 1e-5)
            rows = np.vstack([self._layers(tower, 3, dense), embedded])
            joined += [rows[0], (rows @ rows.T)[self.triangle]]
        scaled = (
            self.weights["head_w"] @ self._layers("top", 2, np.concatenate(joined)) + self.weights["head_b"]
        ).item()
        return self.facts["output_low"] + scaled * (self.facts["output_high"] - self.facts["output_low"])

    def cost(self, choices):
        """A stand-in for multiply-adds, of which the release has no predictor. A stride keeps a point in four."""
        channels, points, total = 16, 1, 0
        for number, stage in enumerate(self.stages):
            kernel, expansion, depth, width, _ = (choices[f"{number}.{gene}"] for gene in GENES)
            if skip := stage["skip_from_stage"]:
                channels, points = channels + choices[f"{skip - 1}.width"], 4 * points
            for block in range(depth):
                hidden = expansion * channels
                total += points * channels * hidden * (expansion > 1)
                points /= 4 if block == 0 and stage["stride"] == 2 else 1
                total += points * hidden * (kernel + width)
                channels = width
        return total

    def _layers(self, name, count, vector):
        for layer in range(count):
            vector = np.maximum(self.weights[f"{name}_w{layer}"] @ vector + self.weights[f"{name}_b{layer}"], 0)
        return vector
