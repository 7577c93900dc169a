"""The option vocabulary: what each value may be, and which level wins."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .errors import PerfguardError
from .wording import brief, suggest

POLICIES = ("estimate", "fail", "warn", "skip")
CHECK_LIMITS = {
    "compare": ("min_speedup", "max_slowdown", "max_memory_ratio", "max_regression"),
    "batch_vs_loop": ("min_batch_speedup", "max_memory_ratio", "max_regression"),
    "scaling": ("max_exponent",),
    "cold_start": ("max_compiles", "max_cold_ratio"),
    "tune": ("max_regret",),
    "track": ("max_regression",),
}
LIMITS = tuple(dict.fromkeys(name for names in CHECK_LIMITS.values() for name in names))
TOLERANCES = ("rtol", "atol", "min_cosine")


@dataclass(frozen=True)
class Options:
    """The options of one check, after merging."""

    min_speedup: float | None = None
    max_slowdown: float | None = None
    min_batch_speedup: float | None = None
    max_memory_ratio: float | None = None
    max_exponent: float | None = None
    max_compiles: int | None = None
    max_cold_ratio: float | None = None
    max_regret: float | None = None
    max_regression: float | None = 1.1
    rtol: float | None = None
    atol: float | None = None
    min_cosine: float | None = None
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    post: Callable[[Any], Any] | None = None
    check: bool | Callable[[Any, Any], Any] = True
    measure: bool = False
    threads: int | None = None
    transfers: bool = False
    alpha: float = 0.001
    budget: float = 10.0
    on_inconclusive: str = "estimate"


class Rule(NamedTuple):
    expected: str
    accepts: Callable[[Any], bool]
    # Turns an accepted value, or the text of an ini key or a flag, into the stored one.
    convert: Callable[[Any], Any] | None = None


def _number(expected: str, in_range: Callable[[float], bool]) -> Rule:
    def accepts(value: Any) -> bool:
        is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
        return is_real and math.isfinite(value) and in_range(value)

    return Rule(expected, accepts, float)


def _whole(least: int) -> Rule:
    def accepts(value: Any) -> bool:
        return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= least

    return Rule(f"a whole number, {least} or more", accepts, int)


def _to_switch(value: Any) -> bool:
    word = str(value).lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(word)
    return word in ("true", "yes", "on", "1")


_RATIO = _number("a number above 0, such as 1.5, or None for no limit", lambda ratio: ratio > 0)
_TOLERANCE = _number("a number, 0 or more, such as 1e-4", lambda tolerance: tolerance >= 0)
_SWITCH = Rule("True or False", lambda value: isinstance(value, bool), _to_switch)

RULES: dict[str, Rule] = {
    **dict.fromkeys(LIMITS, _RATIO),
    "max_compiles": _whole(0),
    "rtol": _TOLERANCE,
    "atol": _TOLERANCE,
    "min_cosine": _number("a number above 0 and at most 1, such as 0.99", lambda cosine: 0 < cosine <= 1),
    "kwargs": Rule(
        "a mapping from argument names to values",
        lambda value: isinstance(value, Mapping) and all(isinstance(key, str) for key in value),
    ),
    "post": Rule("a function of one output", callable),
    "check": Rule(
        "True, False or a function of both outputs",
        lambda value: isinstance(value, bool) or callable(value),
        lambda value: value if callable(value) else _to_switch(value),
    ),
    "measure": _SWITCH,
    "threads": _whole(1),
    "transfers": _SWITCH,
    "alpha": _number("a probability above 0 and under 0.5, such as 0.001", lambda alpha: 0 < alpha < 0.5),
    "budget": _number("a number of seconds above 0", lambda seconds: seconds > 0),
    "on_inconclusive": Rule(
        "one of " + ", ".join(POLICIES),
        lambda value: isinstance(value, str) and value.lower() in POLICIES,
        str.lower,
    ),
}
PLAIN_OPTIONS = tuple(name for name, rule in RULES.items() if rule.convert)
PER_BACKEND = frozenset((*LIMITS, *TOLERANCES))
_FOR_CALLABLES = "Keyword arguments for the callables go in kwargs={...}."
_NULLABLE = PER_BACKEND | {"kwargs", "post", "threads"}


def _refusal(name: str, value: Any, where: str) -> PerfguardError:
    return PerfguardError(f"{name}={brief(value)} {where} is not valid: it must be {RULES[name].expected}.")


def checked_value(name: str, value: Any, where: str) -> Any:
    """The value as it is stored, or an error that says what ``name`` takes."""
    if name not in RULES:
        raise PerfguardError(f"unknown option {name!r} {where}. {suggest(name, RULES)} {_FOR_CALLABLES}")
    rule = RULES[name]
    if value is None and name in _NULLABLE:
        return {} if name == "kwargs" else None
    if not rule.accepts(value):
        raise _refusal(name, value, where)
    return rule.convert(value) if rule.convert else value


def value_from_text(name: str, text: str, where: str) -> Any:
    """The value of an ini key or a flag."""
    convert, word = RULES[name].convert, text.strip().strip("\"'")
    assert convert is not None
    try:
        value = None if word.lower() == "none" else convert(word)
    except ValueError:
        raise _refusal(name, text, where) from None
    return checked_value(name, value, where)


def merge(levels: Iterable[Mapping[str, Any]], backend: str | None) -> Options:
    """Merge checked levels key by key; the first that has a value for ``backend`` wins."""
    merged: dict[str, Any] = {}
    for level in levels:
        # The two ways to compare exclude each other, so a nearer rtol or atol also beats min_cosine.
        if merged.get("rtol") is not None or merged.get("atol") is not None:
            merged.setdefault("min_cosine", None)
        for name, value in level.items():
            if name in PER_BACKEND and isinstance(value, Mapping):
                key = backend if backend in value else "default"
                if key in value:
                    merged.setdefault(name, value[key])
            elif name in RULES:
                merged.setdefault(name, value)
    return Options(**merged)


def refuse_both_ways(level: Mapping[str, Any], where: str) -> None:
    plain = {name for name in TOLERANCES if isinstance(level.get(name), float)}
    if "min_cosine" in plain and len(plain) > 1:
        raise PerfguardError(f"min_cosine takes the place of rtol and atol, yet both are given {where}. Keep one.")
