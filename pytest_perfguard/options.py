"""The option vocabulary: what each value may be, and which level wins."""

import contextlib
import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, get_args

from .errors import PerfguardError
from .typed_options import KindOfInput
from .wording import brief, suggest

POLICIES = ("estimate", "fail", "warn", "skip")
Level = Mapping[str, Any]  # checked options from one place, such as a marker
# They exclude each other. The first is the element rule, which the others leave in force for integers.
WAYS_TO_JUDGE = (("rtol", "atol", "min_close_share"), ("min_cosine", "min_top1", "min_snr"), ("max_error_ratio",))
TOLERANCES = tuple(name for way in WAYS_TO_JUDGE for name in way)
IN_PLACE_OF_THE_ELEMENT_RULE = TOLERANCES[len(WAYS_TO_JUDGE[0]) :]
STRICTNESS = ("dtype", "array", "inputs")
KINDS_OF_INPUT: tuple[str, ...] = get_args(KindOfInput)
WIDE = "wide"  # In vary, this stands for the default kinds and those for masks, integers and scalars.
FOR_COMPARISONS = (
    "max_error_ratio",
    "truth",
    "strict",
    "vary",
    "constrain",
)  # these need a reference beside the candidate
PerOutput = tuple[tuple[str | int, Level], ...]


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
_PERCENT_OR_FACTOR = re.compile(r"\+?(\d+\.?\d*|\.\d+)\s*([%x×])", re.IGNORECASE)  # noqa: RUF001
_LEAST_AMBIGUOUS = 5  # Nobody means 1.5% by 1.5, or is likely to allow ten times the time by 10.


def _to_ratio(value: Any) -> float:
    if isinstance(value, str) and (found := _PERCENT_OR_FACTOR.fullmatch(value.strip())):
        return (100 + float(found[1])) / 100 if found[2] == "%" else float(found[1])
    return float(value)


def _is_regression_limit(value: Any) -> bool:
    is_text = isinstance(value, str) and _PERCENT_OR_FACTOR.fullmatch(value.strip())
    return _LIMIT.accepts(_to_ratio(value) if is_text else value)


_REGRESSION = Rule(
    "a ratio above 0, such as 1.1, '10%' or '2x', or None for no limit", _is_regression_limit, _to_ratio, is_limit=True
)
_COUNT_LIMIT = _whole(0)._replace(is_limit=True)
_TOLERANCE = _number("a number, 0 or more, such as 1e-4", lambda tolerance: tolerance >= 0)
_COSINE = _number("a number above 0 and at most 1, such as 0.99", lambda cosine: 0 < cosine <= 1)
_SWITCH = Rule("True or False", lambda value: isinstance(value, bool), to_switch)
_KEYWORDS = Rule(
    "a mapping from argument names to values",
    lambda value: isinstance(value, Mapping) and all(isinstance(key, str) for key in value),
)
_POST = Rule("a function of one output", callable)
_CONSTRAIN = Rule("a function of the arguments", callable)
_CHECK = Rule(
    "True, False or a function of both outputs",
    lambda value: isinstance(value, bool) or callable(value),
    lambda value: value if callable(value) else to_switch(value),
)
_ALPHA = _number("a probability above 0 and under 0.5, such as 0.001", lambda alpha: 0 < alpha < 0.5)
_SECONDS = _number("a number of seconds above 0", lambda seconds: seconds > 0)
_SECONDS_OR_NONE = _number("a number of seconds, 0 or more", lambda seconds: seconds >= 0)
_POLICY = Rule(
    "one of " + ", ".join(POLICIES), lambda value: isinstance(value, str) and value.lower() in POLICIES, str.lower
)
_SHARE = _number("a share above 0 and at most 1, such as 0.98", lambda share: 0 < share <= 1)
_DECIBELS = _number("a number of decibels above 0, such as 30", lambda decibels: decibels > 0)
_ERROR_RATIO = _number("a number above 0, such as 3", lambda ratio: ratio > 0)
_TRUTH = Rule("a callable, a torch module or a session", lambda value: callable(value) or hasattr(value, "run"))
_PER_OUTPUT = Rule(
    "a dict from outputs to dicts of options, such as {'logits': {'min_top1': 0.98}}",
    lambda value: isinstance(value, Mapping),
)


def _to_strictness(value: Any) -> tuple[str, ...]:
    """From a list, a switch, or the text of either."""
    words = value if isinstance(value, list | tuple | set) else re.findall(r"\w+", str(value).lower())
    if all(word in STRICTNESS for word in words):
        return tuple(word for word in STRICTNESS if word in words)
    return STRICTNESS if to_switch(value) else ()


def _is_strictness(value: Any) -> bool:
    words = value if isinstance(value, list | tuple | set) else [value]
    return isinstance(value, bool) or all(isinstance(word, str) and word in STRICTNESS for word in words)


_STRICT = Rule(f"True, False, or a list of: {', '.join(STRICTNESS)}", _is_strictness, _to_strictness)


def _to_kinds(value: Any) -> bool | tuple[str, ...]:
    """From a list, a switch, or the text of either."""
    if not isinstance(value, list | tuple | set):
        with contextlib.suppress(ValueError):
            return to_switch(value)
        value = re.findall(r"\w+", str(value))
    for kind in value:
        if kind not in (WIDE, *KINDS_OF_INPUT):
            raise PerfguardError(f"vary has no kind {kind!r}. {suggest(kind, (WIDE, *KINDS_OF_INPUT))}")
    return tuple(kind for kind in (WIDE, *KINDS_OF_INPUT) if kind in value)


_VARY = Rule(
    f"True, False, {WIDE!r}, or a list of: {', '.join(KINDS_OF_INPUT)}",
    lambda value: isinstance(value, bool) or (isinstance(value, str | list | tuple | set) and bool(value)),
    _to_kinds,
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
    max_regression: float | None = _option(1.1, _REGRESSION)
    rtol: float | None = _option(None, _TOLERANCE)
    atol: float | None = _option(None, _TOLERANCE)
    min_cosine: float | None = _option(None, _COSINE)
    min_close_share: float | None = _option(None, _SHARE)
    min_top1: float | None = _option(None, _SHARE)
    min_snr: float | None = _option(None, _DECIBELS)
    max_error_ratio: float | None = _option(None, _ERROR_RATIO)
    per_output: PerOutput = _option((), _PER_OUTPUT)
    truth: object = _option(None, _TRUTH)
    strict: tuple[str, ...] = _option((), _STRICT)
    vary: bool | tuple[str, ...] = _option(False, _VARY)
    constrain: Callable[..., Any] | None = _option(None, _CONSTRAIN)
    grad: bool = _option(False, _SWITCH)
    kwargs: Mapping[str, Any] = field(default_factory=dict, metadata={"rule": _KEYWORDS})
    post: Callable[[Any], Any] | None = _option(None, _POST)
    check: bool | Callable[[Any, Any], Any] = _option(True, _CHECK)
    measure: bool = _option(False, _SWITCH)
    threads: int | None = _option(None, _whole(1))
    transfers: bool = _option(False, _SWITCH)
    alpha: float | None = _option(None, _ALPHA)
    budget: float = _option(10.0, _SECONDS)
    diagnosis_budget: float = _option(20.0, _SECONDS_OR_NONE)
    on_inconclusive: str | None = _option(None, _POLICY)

    # These two are None until the user gives them, since giving either one asks for the full statistics.
    @property
    def error_rate(self) -> float:
        return self.alpha or 0.001

    @property
    def policy(self) -> str:
        return self.on_inconclusive or "estimate"

    @property
    def has_own_judge(self) -> bool:
        """True if the user's own code gets the outputs."""
        return self.post is not None or callable(self.check)


RULES: dict[str, Rule] = {option.name: option.metadata["rule"] for option in fields(Options)}
LIMITS = tuple(name for name, rule in RULES.items() if rule.is_limit)
PLAIN_OPTIONS = tuple(name for name, rule in RULES.items() if rule.convert)
HOOKS = ("post", "check", "truth", "constrain")  # these may be code
PER_BACKEND = frozenset((*LIMITS, *TOLERANCES))
_NULLABLE = PER_BACKEND | {"kwargs", "post", "threads", "truth", "constrain", "per_output", "alpha", "on_inconclusive"}
_FOR_CALLABLES = "Keyword arguments for the callables go in kwargs={...}."


def _refusal(name: str, value: Any, where: str) -> PerfguardError:
    return PerfguardError(f"{name}={brief(value)} {where} is not valid: it must be {RULES[name].expected}.")


def _checked_output_rule(key: object, options: object, where: str) -> tuple[str | int, Level]:
    if not isinstance(key, str | numbers.Integral) or isinstance(key, bool) or not isinstance(options, Mapping):
        raise _refusal("per_output", {key: options}, where)
    where, known = f"in per_output[{key!r}] {where}", (*TOLERANCES, "check")
    for name, value in options.items():
        if name not in known:
            raise PerfguardError(f"unknown option {name!r} {where}. {suggest(name, known)}")
        if name == "check" and not isinstance(value, bool):
            raise PerfguardError(f"check={brief(value)} {where} is not valid: there it must be True or False.")
    level = {name: checked_value(name, value, where) for name, value in options.items()}
    refuse_both_ways(level, where)
    return key if isinstance(key, str) else int(key), level


def checked_value(name: str, value: Any, where: str) -> Any:
    """The value as it is stored, or an error that says what ``name`` takes."""
    if name not in RULES:
        raise PerfguardError(f"unknown option {name!r} {where}. {suggest(name, RULES)} {_FOR_CALLABLES}")
    rule = RULES[name]
    if value is None and name in _NULLABLE:
        return getattr(Options(), name) if name in ("kwargs", "per_output") else None
    if not rule.accepts(value):
        raise _refusal(name, value, where)
    if name == "per_output":
        return tuple(_checked_output_rule(key, options, where) for key, options in value.items())
    return rule.convert(value) if rule.convert else value


def value_from_text(name: str, text: str, where: str) -> Any:
    """The value of an ini key or a flag."""
    convert, word = RULES[name].convert, text.strip().strip("\"'")
    assert convert is not None
    try:
        value = None if word.lower() == "none" else convert(word)
    except ValueError:
        raise _refusal(name, text, where) from None
    value = checked_value(name, value, where)
    if RULES[name] is _REGRESSION and value and value >= _LEAST_AMBIGUOUS and not _PERCENT_OR_FACTOR.fullmatch(word):
        raise PerfguardError(
            f"{name}={word} {where} could mean two things. Write {value:g}% to allow that much more time, "
            f"or {value:g}x to allow {value:g} times as much."
        )
    return value


def merge(levels: Iterable[Level], backend: str | None) -> Options:
    """Merge checked levels key by key; the first that has a value for ``backend`` wins."""
    merged: dict[str, Any] = {}
    for level in levels:
        # A nearer way to judge beats every other.
        if any(merged.get(name) is not None for name in TOLERANCES):
            for name in IN_PLACE_OF_THE_ELEMENT_RULE:
                merged.setdefault(name, None)
        for name, value in level.items():
            if name in PER_BACKEND and isinstance(value, Mapping):
                key = backend if backend in value else "default"
                if key in value:
                    merged.setdefault(name, value[key])
            elif name in RULES:
                merged.setdefault(name, value)
    return Options(**merged)


def refuse_both_ways(level: Level, where: str) -> None:
    given = [[name for name in way if isinstance(level.get(name), float)] for way in WAYS_TO_JUDGE]
    if len(ways := list(filter(None, given))) > 1:
        replaced = "rtol and atol" if ways[0][0] in ("rtol", "atol") else ways[0][0]
        raise PerfguardError(f"{ways[1][0]} takes the place of {replaced}, yet both are given {where}. Keep one.")
