"""Check one level of options, such as a call's or a marker's, in which a value may be a dict by backend."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..backends.names import CUDA_BACKENDS, backend_list
from ..errors import PerfguardError
from ..options import (
    FOR_COMPARISONS,
    LIMITS,
    PER_BACKEND,
    WAYS_TO_JUDGE,
    Level,
    Options,
    checked_value,
    merge,
    refuse_both_ways,
)

__tracebackhide__ = True


def _by_backend(name: str, values: Mapping[Any, Any], where: str) -> dict[str, Any]:
    if not values:
        raise PerfguardError(f"{name}={{}} {where} is empty. Give a value for a backend, or for 'default'.")
    found: dict[str, Any] = {}
    for key, value in values.items():
        is_default = isinstance(key, str) and key.lower() == "default"
        backends = ["default"] if is_default else backend_list([key], f"in {name} {where}")
        for backend in backends:
            found[backend] = checked_value(name, value, where)
    return found


def checked_level(options: Mapping[str, Any], where: str) -> Level:
    """One level of options. In a dict by backend, ``cuda`` is still one key."""
    level = {}
    for name, value in options.items():
        if is_by_backend(name, value):
            level[name] = _by_backend(name, value, where)
        else:
            level[name] = checked_value(name, value, where)
    refuse_both_ways(level, where)
    return level


def is_by_backend(name: str, value: object) -> bool:
    return name in PER_BACKEND and isinstance(value, Mapping)


def call_level(given: Mapping[str, object], check: str, limits: Sequence[str], has_reference: bool) -> Level:
    """The options in a call of ``check``, which takes ``limits``."""
    if "backends" in given:
        raise PerfguardError("backends= belongs on the marker: @pytest.mark.perfguard(backends=[...]).")
    if "cases" in given:
        raise PerfguardError(f"{check}() takes no cases=. Use it in compare().")
    level = checked_level(given, f"in {check}()")
    for name, value in level.items():
        if name in LIMITS and name not in limits and value is not None:
            raise PerfguardError(f"{name} is not a limit of {check}(). Use {' or '.join(limits)}.")
        if name in FOR_COMPARISONS and value and not has_reference:
            raise PerfguardError(f"{check}() has no reference, which {name} needs. Use it in compare().")
    return level


def refuse_values_by_backend(level: Level, why_and_fix: str) -> None:
    """Where no backend is current, a dict by backend would silently not apply."""
    for name, value in level.items():
        if is_by_backend(name, value):
            raise PerfguardError(f"{name} is given by backend, but {why_and_fix}")


def _with_cuda_spelled_out(level: Level) -> Level:
    spelled_out = dict(level)
    for name, value in level.items():
        if is_by_backend(name, value) and "cuda" in value:
            spelled_out[name] = {**dict.fromkeys(CUDA_BACKENDS, value["cuda"]), **value}
    return spelled_out


def _how_specific(value: object, backend: str | None) -> int:
    """0 if it sets nothing for this backend, and most if it names it."""
    if not isinstance(value, Mapping):
        return 0 if value is None else 2
    group = "cuda" if backend in CUDA_BACKENDS else backend
    for rank, key in ((4, backend), (3, group), (1, "default")):
        if key in value:
            return rank if value[key] is not None else 0
    return 0


def _with_one_way_to_judge(level: Level, backend: str | None) -> Level:
    """The way that is given for this very backend wins over one for all backends."""
    ranks = {way: max(_how_specific(level.get(name), backend) for name in way) for way in WAYS_TO_JUDGE}
    best, second = sorted(ranks, key=ranks.__getitem__, reverse=True)[:2]
    if not ranks[second]:
        return level
    if ranks[best] == ranks[second]:
        one, other = (next(name for name in way if _how_specific(level.get(name), backend)) for way in (best, second))
        replaced = "rtol and atol" if one in ("rtol", "atol") else one
        raise PerfguardError(f"{other} takes the place of {replaced}, yet both are given for {backend}. Keep one.")
    # rtol and atol may stay, as any other way takes their place.
    overruled = {name for way in WAYS_TO_JUDGE[1:] if way != best for name in way}
    return {name: value for name, value in level.items() if name not in overruled}


def merge_for_backend(levels: Iterable[Level], backend: str | None) -> Options:
    return merge([_with_cuda_spelled_out(_with_one_way_to_judge(level, backend)) for level in levels if level], backend)
