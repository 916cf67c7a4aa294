"""What a trained model needs, besides its weights, to label a file."""

from dataclasses import dataclass
from typing import Any

from pv_data import LabelClass, Preparation


@dataclass(frozen=True)
class Task:
    classes: tuple[LabelClass, ...]  # in the order of the logits
    preparation: Preparation

    def describe(self) -> dict[str, Any]:
        classes = [{"name": label.name, "codes": list(label.codes)} for label in self.classes]
        return {"block_m": self.preparation.block, "fields": self.preparation.fields, "classes": classes}
