"""What the default strategy is measured against: Optuna's TPE, PIDS's own evolution, and itself with parts removed."""

import numpy as np

from pv_nas.strategies.adaptation import HISTORY, Adaptation
from pv_nas.strategies.base import Proposal
from pv_nas.strategies.recalling import Recalling
from pv_nas.strategies.shsade import Shsade


class Tpe(Recalling):
    """Optuna's defaults, with every decision categorical. One trial may be out at a time."""

    patience = 5

    def __init__(self, space, random, budget):
        import optuna

        super().__init__(space, random, budget)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=int(random.integers(2**32))))
        self.choices = {
            name: optuna.distributions.CategoricalDistribution(range(size))
            for name, size in zip(space.free, space.sizes, strict=True)
        }

    def breed(self):
        trial = self.study.ask(self.choices)
        return Proposal(tuple(trial.params[name] for name in self.choices), trial)

    def select(self, point, value, note):
        from optuna.trial import TrialState, create_trial

        params = dict(zip(self.choices, point, strict=True))
        if params == note.params:
            self.study.tell(note, value)
        else:
            self.study.tell(note, state=TrialState.FAIL)  # which the sampler ignores
            self.study.add_trial(create_trial(params=params, distributions=self.choices, value=value))


class PidsEvolution(Recalling):
    """The best of a sample has all the children of a generation, each with some stages drawn again.

    The numbers are those of the PIDS release. A decision's stage is its name up to the first dot.
    """

    population, sample, generations = 200, 150, 360

    def __init__(self, space, random, budget):
        super().__init__(space, random, budget)
        self.stages = np.unique([name.partition(".")[0] for name in space.free], return_inverse=True)[1]
        self.members, self.parent, self.generation = [], None, -1

    def breed(self):
        fresh = self.space.draw(self.random)
        if self.parent is None:
            return Proposal(fresh)
        redraws = int(4.5 * max(self.generations - self.generation, 0) / self.generations) + 1  # 5, falling to 1
        redrawn = np.isin(self.stages, self.random.integers(self.stages.max() + 1, size=redraws))
        return Proposal(tuple(np.where(redrawn, fresh, self.parent).tolist()))

    def select(self, point, value, note):
        self.members.append((value, point))
        if len(self.members) == self.population:
            self.parent = min(self.members[index] for index in self.random.permutation(self.population)[: self.sample])[
                1
            ]
            self.members, self.generation = [], self.generation + 1


class SmallPidsEvolution(PidsEvolution):
    """Scaled down to the population and generations that SHSADE has in 500 evaluations."""

    population, sample, generations = 20, 15, 24


class Fixed(Adaptation):
    """Current-to-pbest alone, with F and CR drawn around 0.5 for ever."""

    def chances(self):
        return np.eye(4)[HISTORY]

    def learn(self, settings, gains):
        pass


class Blind:
    """A surrogate that ranks results by their values, and thinks all trials alike, so the first new one is taken."""

    def fit(self, points, values, steps):
        self.fitted = values

    def predict(self, points):
        return np.zeros((2, len(points)))


class Unadapted(Shsade):
    def __init__(self, space, random, budget):
        super().__init__(space, random, budget)
        self.adaptation = Fixed(random, self.adaptation.generations)


class Unscreened(Shsade):
    rounds = 1

    def __init__(self, space, random, budget):
        super().__init__(space, random, budget)
        self.surrogate = Blind()


class Neither(Unadapted, Unscreened):
    pass
