"""What a call has changed in its arguments, part by part."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from .cases import Argument, Case, arguments_of
from .copies import snapshot
from .fingerprints import fingerprint
from .gradients import Differentiated
from .libraries import library_of
from .nested import SCALARS
from .overlaps import span_of
from .parts import Part, held_by, parts_of
from .to_numpy import leaf_to_host

PREFIX = "change of "
Place = tuple[Argument | None, str]  # This is an argument and the path in it, or None and a module's buffer.


class Change(NamedTuple):
    before: Any  # This is None for a part that was absent, and so is the next.
    after: Any
    is_returned: bool = False


class WithChanges(NamedTuple):
    """A side's output as it is judged, if the side has changed anything."""

    output: Any
    changes: Mapping[str, Change]  # By name, without the prefix.


def changes_in(value: Any) -> Mapping[str, Change]:
    return value.changes if isinstance(value, WithChanges) else {}


def without_changes(value: Any) -> Any:
    return value.output if isinstance(value, WithChanges) else value


def only_returned(value: Any) -> Any:
    """Take off the changes and the gradients."""
    value = without_changes(value)
    return value.output if isinstance(value, Differentiated) else value


def as_plain(value: Any) -> Any:
    """Give the output with the values that the changed parts had afterwards, as a bundle stores them."""
    if not changes_in(value):
        return without_changes(value)
    return {"output": value.output, **{PREFIX + name: change.after for name, change in value.changes.items()}}


def watched_parts(case: Case, wanted: Collection[Argument], with_all: bool = False) -> dict[Place, Part]:
    """``with_all`` means what it does for ``parts_of``."""
    arguments = arguments_of(case).items()
    parts = {(argument, part.path): part for argument, value in arguments for part in parts_of(value, with_all)}
    known = {id(part.value): "" for part in parts.values()}
    for part in parts.values():
        if callable(part.value):  # A module names the parameters, and an optimiser refers to them.
            known.update((id(each), name) for name, each in (held_by(part.value, {}) or {}).items())
    found: dict[Place, Part] = {}
    for (argument, path), part in parts.items():
        if argument in wanted and (held := held_by(part.value, known)) is not None:
            found.update(((argument, f"{path}.{name}"), Part(name, each, ())) for name, each in held.items())
        elif argument in wanted:
            found[argument, path] = part
    return found


def _identity(value: Any) -> object:
    """A tensor that was detached, or turned into a numpy array, is still the same one."""
    span = span_of(value)
    return (span.start, span.end, getattr(value, "shape", None)) if span and span.start < span.end else id(value)


def identities_in(output: Any) -> set[object]:
    """What tells whether a part of an argument is in the output."""
    parts = (part for part in parts_of(output) if type(part.value) not in SCALARS)
    return {_identity(each) for part in parts for each in (part.value, *part.owners)}


def is_among(returned: Collection[object], *values: Any) -> bool:
    return any(type(each) not in SCALARS and _identity(each) in returned for each in values)


def changes_between(
    before: Case, after: Case, changed: Collection[Argument], returned: Collection[object] = ()
) -> dict[Place, Change]:
    """``after`` is the copy of ``before`` on which a side has worked. ``returned`` comes from ``identities_in``."""
    old, new = watched_parts(before, changed), watched_parts(after, changed)
    found = {}
    for place in {**old, **new}:
        was, now = (parts[place].value if place in parts else None for parts in (old, new))
        if (library := library_of(now)) and library.is_spent(now):
            continue  # The caller gets an error on reading it, so no wrong value can come of that.
        was = leaf_to_host(was)
        if fingerprint(was) != fingerprint(now):
            is_returned = place in new and is_among(returned, now, *new[place].owners)
            found[place] = Change(was, snapshot(now), is_returned)
    return found
