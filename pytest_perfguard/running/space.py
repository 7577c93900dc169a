"""The settings that ``tune`` may try, and the order in which it does."""

import contextlib
import inspect
import itertools
import math
import numbers
import random
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..errors import PerfguardError
from ..wording import brief, suggest

RACED_IN_FULL = 32
Point = tuple[int, ...]  # for each name, a position in its list; the values themselves need not be hashable
_RANDOM_FIRST = 5


def _position(wanted: Any, values: list[Any]) -> int:
    for position, value in enumerate(values):
        with contextlib.suppress(ValueError, RuntimeError):  # arrays have no single answer to ==
            if value is wanted or value == wanted:
                return position
    return -1


class Space:
    def __init__(self, space: Any) -> None:
        if not isinstance(space, Mapping) or not space or not all(isinstance(name, str) for name in space):
            raise PerfguardError(
                f"space={brief(space)} is not valid: it must map one or more names to lists of values, "
                "such as {'threads': [1, 2, 4]}."
            )
        self.values: dict[str, list[Any]] = {}
        for name, values in space.items():
            self.values[name] = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []
            if not self.values[name]:
                raise PerfguardError(f"space[{name!r}] is {brief(values)}: it must be a list of one or more values.")
        self.size = math.prod(map(len, self.values.values()))

    def setting(self, point: Point) -> dict[str, Any]:
        return {name: values[at] for (name, values), at in zip(self.values.items(), point, strict=True)}

    def text(self, point: Point) -> str:
        return ", ".join(f"{name}={self._label(name, value)}" for name, value in self.setting(point).items())

    def _label(self, name: str, value: object) -> str:
        """A function goes by its own name, unless another has that too, as lambdas do."""
        if inspect.isroutine(value):
            names = [each.__name__ for each in self.values[name] if inspect.isroutine(each)]
            if names.count(value.__name__) == 1:
                return value.__name__
        return brief(value, 50)

    def point_of(self, chosen: Any) -> Point:
        if not isinstance(chosen, Mapping):
            raise PerfguardError(f"chosen={brief(chosen)} is not valid: it must map each name in the space to a value.")
        for name in chosen:
            if name not in self.values:
                raise PerfguardError(f"chosen has {name!r}, which is not in the space. {suggest(name, self.values)}")
        point = []
        for name, values in self.values.items():
            if name not in chosen:
                raise PerfguardError(f"chosen has no value for {name!r}. Give one of {brief(values)}.")
            point.append(_position(chosen[name], values))
            if point[-1] < 0:
                raise PerfguardError(f"chosen has {name}={brief(chosen[name])}, which is not in {brief(values)}.")
        return tuple(point)

    def points(self) -> Iterator[Point]:
        return itertools.product(*(range(len(values)) for values in self.values.values()))


def _untried_near(point: Point, space: Space, tried: Mapping[Point, float], rng: random.Random) -> Point:
    """Walk at random from a point until one is new, so that no trial is spent on a repeat."""
    position, lengths = list(point), [len(values) for values in space.values.values()]
    while tuple(position) in tried:
        axis = rng.randrange(len(position))
        position[axis] = min(max(position[axis] + rng.choice((-1, 1)), 0), lengths[axis] - 1)
    return tuple(position)


@contextlib.contextmanager
def _quiet(optuna: Any) -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        optuna.logging.set_verbosity(level)


def proposals(space: Space, tried: Mapping[Point, float]) -> Iterator[Point]:
    """Untried points. The caller adds each one's time to ``tried``, or infinity if it cannot win."""
    if space.size <= RACED_IN_FULL:
        return (point for point in space.points() if point not in tried)
    try:
        import optuna
    except ImportError:
        raise PerfguardError(
            f"a space of {space.size:,} settings needs Optuna: pip install optuna, or keep to {RACED_IN_FULL}."
        ) from None
    return _guided(optuna, space, tried)


def _guided(optuna: Any, space: Space, tried: Mapping[Point, float]) -> Iterator[Point]:
    kinds, rng = optuna.distributions, random.Random()
    # Neighbouring numbers behave alike, which the model can use; other values have no order.
    axes = {
        name: kinds.IntDistribution(0, len(values) - 1)
        if all(isinstance(value, numbers.Real) for value in values)
        else kinds.CategoricalDistribution(range(len(values)))
        for name, values in space.values.items()
    }
    with _quiet(optuna):
        study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_FIRST, multivariate=True)
        )
    told: set[Point] = set()
    while len(tried) < space.size:
        with _quiet(optuna):
            for point in tried.keys() - told:
                params = dict(zip(axes, point, strict=True))
                study.add_trial(optuna.trial.create_trial(params=params, distributions=axes, value=tried[point]))
                told.add(point)
            trial = study.ask(axes)
            study.tell(trial, state=optuna.trial.TrialState.FAIL)  # what is really tried is added above
        yield _untried_near(tuple(trial.params[name] for name in axes), space, tried, rng)
