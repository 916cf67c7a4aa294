"""What a search needs from some data: a space of networks, a quick training to compare them by, and a full one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from pv_models.cli.screen import Report, Screen
from pv_models.devices import Placement
from pv_models.networks.base import Network
from pv_nas.space import Choices

Description = dict[str, Any]  # the JSON that `pv3d train --model FILE.json` takes
Watch = Callable[[float, float], bool]  # given the share done and the loss after each step, whether to stop
Proxy = Callable[[Description, Watch, Placement], float | None]


@dataclass(frozen=True)
class NetworkSpace:
    """Decisions, and the network that they describe. The first value of each is the cheapest."""

    values: Mapping[str, Sequence[Any]]
    describe: Callable[[Choices], Description]
    known: Sequence[Choices] = field(default=())  # good networks to start from

    @property
    def smallest(self) -> Choices:
        return {name: own[0] for name, own in self.values.items()}


class Workload(ABC):
    """Data that is prepared once for all trials.

    Attributes:
        example: pos, feat and batch of a typical batch, on which latency and multiply-adds are measured.
        identity: as JSON, what must be the same for a stopped search to go on. It follows the data's content.
        steps: of a trial's training.
        published: whether it is one of the papers' benchmarks.
    """

    space: NetworkSpace
    example: tuple[Tensor, ...]
    identity: dict[str, Any]
    steps: int
    published = False

    @abstractmethod
    def build(self, description: Description) -> Network:
        """The network for this data, with random weights, as `train` builds it."""

    @property
    @abstractmethod
    def proxy(self) -> Proxy:
        """A short training, which returns the validation score in per cent, or None if it was told to stop.

        It depends on the description alone, and reads no test split. It is pickled for the workers of a cluster.
        """

    @abstractmethod
    def train(
        self, description: Path, out: Path, budget: Mapping[str, float], placement: Placement, screen: Screen
    ) -> Report:
        """The full training, which writes `out`/model.safetensors. `budget` holds minutes, steps or nothing."""
