"""The option vocabulary: what each value may be, and which level wins."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from .errors import PerfguardError
from .wording import brief, suggest

POLICIES = ("estimate", "fail", "warn", "skip")
Level = Mapping[str, Any]  # checked options from one place, such as a marker
WAYS_TO_JUDGE = (("rtol", "atol"), ("min_cosine",))  # they exclude each other
TOLERANCES = tuple(name for way in WAYS_TO_JUDGE for name in way)


class Rule(NamedTuple):
    expected: str
    accepts: Callable[[Any], bool]
    # Turns an accepted value, or the text of an ini key or a flag, into the stored one.
    convert: Callable[[Any], Any] | None = None
    is_limit: bool = False


def _number(expected: str, in_range: Callable[[float], bool]) -> Rule:
    def accepts(value: Any) -> bool:
        is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
        return is_real and math.isfinite(value) and in_range(value)

    return Rule(expected, accepts, float)


def _whole(least: int) -> Rule:
    def accepts(value: Any) -> bool:
        return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= least

    return Rule(f"a whole number, {least} or more", accepts, int)


def to_switch(value: Any) -> bool:
    word = str(value).lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(word)
    return word in ("true", "yes", "on", "1")


_LIMIT = _number("a number above 0, such as 1.5, or None for no limit", lambda ratio: ratio > 0)._replace(is_limit=True)
_COUNT_LIMIT = _whole(0)._replace(is_limit=True)
_TOLERANCE = _number("a number, 0 or more, such as 1e-4", lambda tolerance: tolerance >= 0)
_COSINE = _number("a number above 0 and at most 1, such as 0.99", lambda cosine: 0 < cosine <= 1)
_SWITCH = Rule("True or False", lambda value: isinstance(value, bool), to_switch)
_KEYWORDS = Rule(
    "a mapping from argument names to values",
    lambda value: isinstance(value, Mapping) and all(isinstance(key, str) for key in value),
)
_POST = Rule("a function of one output", callable)
_CHECK = Rule(
    "True, False or a function of both outputs",
    lambda value: isinstance(value, bool) or callable(value),
    lambda value: value if callable(value) else to_switch(value),
)
_ALPHA = _number("a probability above 0 and under 0.5, such as 0.001", lambda alpha: 0 < alpha < 0.5)
_SECONDS = _number("a number of seconds above 0", lambda seconds: seconds > 0)
_POLICY = Rule(
    "one of " + ", ".join(POLICIES), lambda value: isinstance(value, str) and value.lower() in POLICIES, str.lower
)


def _option(default: object, rule: Rule) -> Any:
    return field(default=default, metadata={"rule": rule})


@dataclass(frozen=True)
class Options:
    """The options of one check, after merging. The marker, the ini keys and bundles all follow these fields."""

    min_speedup: float | None = _option(None, _LIMIT)
    max_slowdown: float | None = _option(None, _LIMIT)
    min_batch_speedup: float | None = _option(None, _LIMIT)
    max_memory_ratio: float | None = _option(None, _LIMIT)
    max_exponent: float | None = _option(None, _LIMIT)
    max_compiles: int | None = _option(None, _COUNT_LIMIT)
    max_cold_ratio: float | None = _option(None, _LIMIT)
    max_regret: float | None = _option(None, _LIMIT)
    max_regression: float | None = _option(1.1, _LIMIT)
    rtol: float | None = _option(None, _TOLERANCE)
    atol: float | None = _option(None, _TOLERANCE)
    min_cosine: float | None = _option(None, _COSINE)
    kwargs: Mapping[str, Any] = field(default_factory=dict, metadata={"rule": _KEYWORDS})
    post: Callable[[Any], Any] | None = _option(None, _POST)
    check: bool | Callable[[Any, Any], Any] = _option(True, _CHECK)
    measure: bool = _option(False, _SWITCH)
    threads: int | None = _option(None, _whole(1))
    transfers: bool = _option(False, _SWITCH)
    alpha: float = _option(0.001, _ALPHA)
    budget: float = _option(10.0, _SECONDS)
    on_inconclusive: str = _option("estimate", _POLICY)


RULES: dict[str, Rule] = {option.name: option.metadata["rule"] for option in fields(Options)}
LIMITS = tuple(name for name, rule in RULES.items() if rule.is_limit)
PLAIN_OPTIONS = tuple(name for name, rule in RULES.items() if rule.convert)
PER_BACKEND = frozenset((*LIMITS, *TOLERANCES))
_NULLABLE = PER_BACKEND | {"kwargs", "post", "threads"}
_FOR_CALLABLES = "Keyword arguments for the callables go in kwargs={...}."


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


def merge(levels: Iterable[Level], backend: str | None) -> Options:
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


def refuse_both_ways(level: Level, where: str) -> None:
    plain = {name for name in TOLERANCES if isinstance(level.get(name), float)}
    if "min_cosine" in plain and len(plain) > 1:
        raise PerfguardError(f"min_cosine takes the place of rtol and atol, yet both are given {where}. Keep one.")
