"""Arrays of libraries that we do not know may do their work only once they are read, as MLX's do."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..arrays.libraries import Array, library_of
from ..arrays.nested import SCALARS, leaves

__tracebackhide__ = True

_FEWEST_TRIALS = 2  # One pause can spoil a single trial.
_MOST_TRIALS, _LONGEST_TRIALS = 3, 0.05  # A third trial is made only if the first two took fewer seconds than this.
_READS = 3  # One read is the first, and the faster of the other two stands for later reads.
_LIKE_A_COPY = 2  # A read within this factor of a copy's time may be only a copy.
_CLEARLY_MORE, _FAR_MORE = 1.5, 4  # A lazy read takes these multiples of a fresh copy, and of any cheaper work.
_LEAST_SHARE = 0.1  # A first read below this share of the call's time would not change a verdict.
_EAGER_PACKAGES = ("PIL", "onnxruntime")  # Their arrays hold their values.


def _is_unknown_array(leaf: object) -> bool:
    kind = type(leaf)
    if kind in SCALARS or isinstance(leaf, np.ndarray | np.generic) or library_of(leaf):
        return False
    if kind.__module__.partition(".")[0] in _EAGER_PACKAGES:
        return False
    return hasattr(kind, "__array__") or hasattr(kind, "__dlpack__")


def unknown_arrays(output: object) -> list[Any]:
    return [leaf for leaf in leaves(output) if _is_unknown_array(leaf)]


def _read(array: Any) -> Array:
    return np.asarray(array) if hasattr(array, "__array__") else np.from_dlpack(array)


def read_unknown_arrays(output: object) -> list[Array]:
    return [_read(leaf) for leaf in unknown_arrays(output)]


class _Copying:
    """The worst case for an eager array: one copy for each read."""

    def __init__(self, values: Array) -> None:
        self._values = values

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        return np.copy(self._values)


class _CopyingInPlace:
    """A copy without the price of new pages of memory, which can be ten times that of the copy."""

    def __init__(self, values: Array) -> None:
        self._values, self._target = values, np.copy(values)

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        np.copyto(self._target, self._values)
        return self._target


class _Trial(NamedTuple):
    """Seconds for each step. A first copy is slower than later ones, as it gets new pages of memory."""

    call: float
    first_read: float
    later_read: float
    first_copy: float
    later_copy: float
    copy_in_place: float


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def _first_and_later_read(arrays: list[Any]) -> tuple[float, float]:
    first, *later = (_timed(lambda: [_read(each) for each in arrays])[1] for _ in range(_READS))
    return first, min(later)


def _trial(call: Callable[[], Any]) -> _Trial:
    output, call_seconds = _timed(call)
    reads = _first_and_later_read(arrays := unknown_arrays(output))
    values = [_read(each) for each in arrays]
    copies = _first_and_later_read([_Copying(each) for each in values])
    _, copy_in_place = _first_and_later_read([_CopyingInPlace(each) for each in values])
    return _Trial(call_seconds, *reads, *copies, copy_in_place)


def _is_evaluated_once(best: _Trial) -> bool:
    each_read_copies = best.later_read > best.later_copy / _LIKE_A_COPY
    if each_read_copies and best.first_read <= _LIKE_A_COPY * best.first_copy:
        return False
    return best.first_read > max(_FAR_MORE * best.later_read, _LEAST_SHARE * best.call)


def _is_evaluated_at_each_read(best: _Trial) -> bool:
    """An eager output may be slow to convert too, but then it also took time to build."""
    return best.later_read > max(_CLEARLY_MORE * best.later_copy, _FAR_MORE * max(best.copy_in_place, best.call))


def defers_its_work(prepare: Callable[[], Callable[[], Any]]) -> bool:
    """Tell whether reading the output is what does the work. ``prepare`` gives a call that is ready to be made."""
    trials = [_trial(prepare()) for _ in range(_FEWEST_TRIALS)]
    while len(trials) < _MOST_TRIALS and sum(map(sum, trials)) < _LONGEST_TRIALS:
        trials.append(_trial(prepare()))
    best = _Trial(*map(min, zip(*trials, strict=True)))
    return _is_evaluated_once(best) or _is_evaluated_at_each_read(best)
