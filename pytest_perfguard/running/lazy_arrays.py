"""Arrays of libraries that we do not know may do their work only once they are read, as MLX's do."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..arrays.host import leaf_to_host
from ..arrays.libraries import library_of
from ..arrays.nested import SCALARS, leaves

_TRIALS, _LONGEST_TRIALS = 3, 0.05
_FAR_MORE = 4
_EAGER_PACKAGES = ("pyarrow", "polars", "PIL", "onnxruntime")  # their arrays hold their values


def _is_unknown_array(leaf: Any) -> bool:
    kind = type(leaf)
    if kind in SCALARS or isinstance(leaf, np.ndarray | np.generic) or library_of(leaf):
        return False
    if kind.__module__.partition(".")[0] in _EAGER_PACKAGES:
        return False
    return hasattr(kind, "__array__") or hasattr(kind, "__dlpack__")


def unknown_arrays(output: Any) -> list[Any]:
    return [leaf for leaf in leaves(output) if _is_unknown_array(leaf)]


def read_unknown_arrays(output: Any) -> list[Any]:
    return [leaf_to_host(leaf) for leaf in unknown_arrays(output)]


class _Trial(NamedTuple):
    """Seconds for each step."""

    call: float
    first_read: float
    second_read: float
    plain_copy: float


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    __tracebackhide__ = True
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def _trial(call: Callable[[], Any]) -> _Trial:
    __tracebackhide__ = True
    output, call_seconds = _timed(call)
    arrays = unknown_arrays(output)
    _, first = _timed(lambda: [leaf_to_host(each) for each in arrays])
    read, second = _timed(lambda: [leaf_to_host(each) for each in arrays])
    plain_copy = min(_timed(lambda: [np.copy(each) for each in read])[1] for _ in range(2))  # the first gets new pages
    return _Trial(call_seconds, first, second, plain_copy)


def defers_its_work(prepare: Callable[[], Callable[[], Any]]) -> bool:
    """Whether reading the output is where the work is done. ``prepare`` gives a call that is ready to be made."""
    __tracebackhide__ = True
    trials: list[_Trial] = []
    while len(trials) < _TRIALS and sum(map(sum, trials)) < _LONGEST_TRIALS:
        trials.append(_trial(prepare()))
    best = _Trial(*map(min, zip(*trials, strict=True)))
    is_evaluated_once = best.first_read > _FAR_MORE * best.second_read and best.first_read > 0.1 * best.call
    # An eager output may be slow to convert too, but then it also took time to build.
    is_evaluated_each_time = best.second_read > max(2 * best.plain_copy, _FAR_MORE * best.call)
    return is_evaluated_once or is_evaluated_each_time
