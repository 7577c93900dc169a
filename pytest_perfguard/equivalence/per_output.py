"""Find the tolerances for each output, where the user has given some their own."""

import json
import re
from collections.abc import Collection, Sequence

from ..arrays.changes import PREFIX
from ..errors import PerfguardError
from ..options import IN_PLACE_OF_THE_ELEMENT_RULE, TOLERANCES, Level, PerOutput
from ..wording import some, suggest
from .align import Pair
from .tolerance import GivenTolerances

_MOST_KEYS = 3  # A waiver with more keys would not fit a line.
_MOST_LISTED = 12
Refusals = dict[str | int, str]  # Each key of per_output that fits nothing has its message.


def _fit(key: str | int, pair: Pair, positions: int) -> tuple[int, int] | None:
    """How well the key fits: a name, then a position, then a container's name, then the longest pattern."""
    if isinstance(key, int):
        return (2, 0) if pair.position is not None and key in (pair.position, pair.position - positions) else None
    # An argument that was changed and returned goes by both names.
    names = [pair.name, *filter(None, [pair.changed and pair.changed.output])]
    if key in names:
        return 3, 0
    if any(name.startswith((f"{key}.", f"{key}[")) for name in names):
        return 1, len(key)
    pattern = ".*".join(map(re.escape, key.split("*")))
    return (0, len(key)) if any(re.fullmatch(pattern, name, re.S) for name in names) else None


def _overridden(given: GivenTolerances, own: Level) -> GivenTolerances | None:
    if own.get("check") is False:
        return None
    values = {name: value for name, value in own.items() if name in TOLERANCES}
    if any(value is not None for value in values.values()):
        values = {**dict.fromkeys(IN_PLACE_OF_THE_ELEMENT_RULE), **values}
    return given._replace(**values, is_for_one_output=True)


def unknown_changes(per_output: PerOutput, names: Collection[str]) -> Refusals:
    """``names`` are those of the arguments, and of the sides' buffers."""
    found: Refusals = {}
    for key in (key for key, _ in per_output if isinstance(key, str) and key.startswith(PREFIX) and "*" not in key):
        path = key.removeprefix(PREFIX)
        if not any(f"{path}.".startswith((f"{name}.", f"{name}[")) or name.startswith(f"{path}.") for name in names):
            advice = suggest(key, [PREFIX + name for name in names])
            found[key] = f"per_output has {key!r}, but there is no such argument or buffer. {advice}"
    return found


def _positions(pairs: Sequence[Pair]) -> int:
    return 1 + max((pair.position or 0 for pair in pairs), default=0)


def unknown_outputs(per_output: PerOutput, pairs: Sequence[Pair]) -> Refusals:
    """Whether anything changes depends on the case and the backend, so those keys are left to ``unknown_changes``."""
    found: Refusals = {}
    positions, names = _positions(pairs), [pair.name for pair in pairs]
    for key in (key for key, _ in per_output if not str(key).startswith(PREFIX)):
        if not any(_fit(key, pair, positions) for pair in pairs):
            has_many = isinstance(key, int) or len(names) > _MOST_LISTED
            advice = f"There are: {some(names, _MOST_LISTED)}." if has_many else suggest(key, names)
            found[key] = f"per_output has {key!r}, which matches no output. {advice}"
    return found


def refuse(refusals: Refusals) -> None:
    for message in refusals.values():
        raise PerfguardError(message)


def tolerances_by_output(given: GivenTolerances, pairs: Sequence[Pair]) -> list[GivenTolerances | None]:
    """``None`` for an output that is not to be checked."""
    positions, found = _positions(pairs), []
    for pair in pairs:
        fits = [(fit, own) for key, own in given.per_output if (fit := _fit(key, pair, positions))]
        found.append(_overridden(given, max(fits, key=lambda each: each[0])[1]) if fits else given)
    # Outputs that cannot be paired are a mismatch, and may well hold what the key is for.
    if not (given.is_among_cases or any(pair.problem and own for pair, own in zip(pairs, found, strict=True))):
        refuse(unknown_outputs(given.per_output, pairs))
    return found


def waiver_for(prefix: str, names: Sequence[str]) -> str:
    """Give the option that leaves these outputs out: by their names, or else by a few patterns that cover them."""
    paths = [name.removeprefix(prefix) for name in names]
    owners = [path.rpartition(".")[0] or path for path in paths]
    endings = [f"*.{path.rpartition('.')[2]}" if "." in path else path for path in paths]
    roots = [re.split(r"[.\[]", path)[0] for path in paths]
    choices = (list(dict.fromkeys(each)) for each in (paths, owners, endings, roots, ["*"]))
    keys = next(keys for keys in choices if len(keys) <= _MOST_KEYS)
    rules = ", ".join(f'{json.dumps(prefix + key, ensure_ascii=False)}: {{"check": False}}' for key in keys)
    return f"per_output={{{rules}}}"
