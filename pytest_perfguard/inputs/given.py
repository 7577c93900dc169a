"""The cases that the user gave. They are read once, in order, and kept only if a later step needs them."""

import itertools
import os
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sized
from typing import Any, NamedTuple

from ..arrays.cases import Case, Several, as_case, as_given
from ..arrays.copies import copy_inputs
from ..arrays.parts import bytes_in
from ..arrays.randomness import RandomState
from ..arrays.to_numpy import is_array
from ..errors import PerfguardError, add_note
from ..wording import brief, size_in_bytes, some

__tracebackhide__ = True

MOST_KEPT_BYTES = 2**31
Buffers = Mapping[str, Any]  # These are a module's buffers that have changed so far, as host values.


class Start(NamedTuple):
    """The state from which both sides begin a case."""

    random: RandomState | None  # It is None if neither side drew from it.
    buffers: tuple[Buffers, Buffers]


class GivenCase(NamedTuple):
    name: Hashable  # This is its key or its position. The user's one example has None.
    case: Case
    start: Start | None = None  # Without one, a case goes on from those before it.
    was_bare: type | None = None  # A list or a dict was given, and has become the one argument.


def case_text(name: object) -> str:
    return f"case {brief(name)}"


def plain_name(name: object) -> int | str:
    return name if type(name) in (int, str) else str(name)  # type: ignore[return-value]


def as_several(cases: Iterable[GivenCase], agreed: Mapping[str, int] | None = None) -> Several:
    cases = list(cases)
    starts = [each.start and [each.start.random and each.start.random.by_library, each.start.buffers] for each in cases]
    notes = {"names": [plain_name(each.name) for each in cases], "starts": starts, "agreed": dict(agreed or {})}
    return Several(tuple(each.case for each in cases), notes)


def given_in(several: Several) -> Iterator[GivenCase]:
    for name, case, start in zip(several.kwargs["names"], several.args, several.kwargs["starts"], strict=True):
        yield GivenCase(name, case, start and Start(start[0] and RandomState(start[0]), start[1]))


def _refuse_if_no_cases(cases: object) -> None:
    is_iterable = hasattr(cases, "__iter__") or hasattr(cases, "__getitem__")  # A torch Dataset has only the second.
    if is_array(cases):
        fix = "For one case, pass it as an argument. For a case from each row, give cases=list(x)."
    elif isinstance(cases, Case | str | bytes | os.PathLike) or not is_iterable:
        fix = "For one case, put it in a list."
    elif isinstance(cases, set | frozenset):
        fix = "A set has no order, so give sorted(cases)."
    else:
        return
    raise PerfguardError(
        f"cases= takes a list, a dict or a generator of cases, and not a {type(cases).__name__}. {fix}"
    )


def _named(cases: Any, kwargs: Mapping[str, Any]) -> Iterator[GivenCase]:
    items = iter(cases.items()) if isinstance(cases, Mapping) else enumerate(cases)
    for position in itertools.count():
        try:
            name, value = next(items)
        except StopIteration:
            if position:
                return
            raise PerfguardError(
                "cases= is empty, so there is nothing to check. Was a generator used up before?"
            ) from None
        except Exception as error:
            add_note(error, f"perfguard: cases= raised this when it was asked for case {position}")
            raise
        args, own = as_case(value)
        if twice := own.keys() & kwargs.keys():
            raise PerfguardError(f"{case_text(name)} and kwargs= both give {min(twice)!r}. Keep one.")
        was_bare = list if type(value) is list else dict if isinstance(value, Mapping) else None
        yield GivenCase(name, Case(args, {**own, **kwargs}), was_bare=was_bare)
        del value, args, own  # A case may be large, and goes before the next one is made.


class GivenCases:
    def __init__(self, unread: Iterator[GivenCase], total: int | None, agreed: Mapping[str, int] | None = None) -> None:
        self._unread, self.total = unread, total
        self.agreed, self.are_saved = agreed or {}, agreed is not None
        self._kept: list[GivenCase] | None = None
        self._kept_bytes, self._kept_for = 0, ""

    @classmethod
    def of(cls, cases: Any, kwargs: Mapping[str, Any], parameters: Collection[str] = ()) -> "GivenCases":
        """``parameters`` are the names of the reference's."""
        _refuse_if_no_cases(cases)
        has_their_names = isinstance(cases, Mapping) and len(cases) > 1 and all(name in parameters for name in cases)
        if has_their_names and not any(isinstance(each, tuple) for each in cases.values()):
            raise PerfguardError(
                f"the names in cases= are those of the reference's parameters ({some(cases)}). For one call with "
                "these keywords, give kwargs= in its place. If they are cases, give them other names."
            )
        try:
            total = len(cases) if isinstance(cases, Sized) else None
        except TypeError:  # A DataLoader has a length only if its dataset has.
            total = None
        return cls(_named(cases, kwargs), total)

    @classmethod
    def saved(cls, several: Several) -> "GivenCases":
        return cls(given_in(several), len(several.args), several.kwargs["agreed"])

    def through(self, changed: Iterator[GivenCase]) -> "GivenCases":
        """``changed`` reads these cases, and gives one for each."""
        return GivenCases(changed, self.total, self.agreed if self.are_saved else None)

    def keep(self, purpose: str) -> None:
        """Call this before any is read."""
        if self._kept is None:
            self._kept, self._kept_for = [], purpose

    def __iter__(self) -> Iterator[GivenCase]:
        yield from list(self._kept or ())
        for given in self._unread:
            if self._kept is None:
                given = given._replace(case=as_given(given.case))
            else:
                self._refuse_if_too_large(given)
                # A generator may go on to change what it has given.
                self._kept.append(given := given._replace(case=copy_inputs(given.case)))
            yield given
            del given

    def _refuse_if_too_large(self, given: GivenCase) -> None:
        self._kept_bytes += bytes_in(given.case)
        if self._kept_bytes > MOST_KEPT_BYTES:
            raise PerfguardError(
                f"{self._kept_for} keeps the cases in memory, and at {case_text(given.name)} they pass the limit of "
                f"{size_in_bytes(MOST_KEPT_BYTES)}. Check all cases without it, and a few in a second check with it."
            )

    def as_one(self, most: int | None = None) -> Several:
        self.keep("this check")
        return as_several(itertools.islice(self, most))
