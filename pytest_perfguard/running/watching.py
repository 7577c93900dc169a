"""Watch the calls of one run, for all that they do besides returning a value."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..arrays.cases import Argument, Case, arguments_of
from ..arrays.changes import Change, Place, changes_between, identities_in, is_among
from ..arrays.copies import snapshot
from ..arrays.fingerprints import fingerprint
from ..arrays.nested import leaves, map_leaves
from ..arrays.parts import is_model, models_in, objects_in, parts_of
from ..arrays.randomness import RandomState, set_random_state
from ..arrays.runs import Run
from ..arrays.to_numpy import is_array, leaf_to_host
from ..backends.runners import Call, OwnChanges
from ..errors import PerfguardError

__tracebackhide__ = True


def fingerprints_of(call: Call, given: Case | None = None) -> dict[Argument, object]:
    arguments = arguments_of(given or Case(call.args, call.kwargs))
    return {argument: fingerprint(call.readable(value)) for argument, value in arguments.items()}


def _as_in_the_case(call: Call, given: Case | None = None) -> Case:
    """Give the call's arguments where the case has them. None stands for each that an adapted side has replaced."""
    own: Case = call.readable(given or Case(call.args, call.kwargs))
    if call.origins is None:
        return own
    kept = {call.origins[at]: value for at, value in arguments_of(own).items() if at in call.origins}
    positions = range(1 + max((at for at in kept if isinstance(at, int)), default=-1))
    return Case(tuple(map(kept.get, positions)), {at: value for at, value in kept.items() if isinstance(at, str)})


class ForwardPass:
    """Under ``grad``, a call is more than the side's own function. This sees that function alone."""

    def __init__(self) -> None:
        self.random_start: RandomState | None = None
        self.read_buffers: OwnChanges | None = None
        self.buffers: Mapping[str, Change | None] = {}
        self.received: Case | None = None  # Code that works in place gets copies of the call's arguments.

    def begin(self) -> None:
        if self.random_start:
            set_random_state(self.random_start)

    def end(self, is_whole_call: bool) -> None:
        # The backward pass may change buffers again, as a checkpoint does.
        self.buffers = self.read_buffers(is_whole_call) if self.read_buffers else {}

    def within(self, call: Call) -> Call:
        def forward(*args: Any, **kwargs: Any) -> Any:
            self.begin()  # The function may be tried more than once.
            output = call.fn(*args, **kwargs)
            self.received = Case(args, kwargs)
            self.end(is_whole_call=False)
            return output

        return replace(call, fn=forward)


class Aftermath(NamedTuple):
    """The arguments of one call afterwards."""

    case: Case
    changed: tuple[Argument, ...]
    returned: Collection[object]  # This comes from ``identities_in``.

    @classmethod
    def of(cls, call: Call, given: Case | None, before: Mapping[Argument, object], raw: Any) -> "Aftermath | None":
        """Give None if they are as they were."""
        given = given or Case(call.args, call.kwargs)
        now = fingerprints_of(call, given)
        if not (changed := tuple(argument for argument in before if now[argument] != before[argument])):
            return None
        if call.origins is not None:
            changed = tuple(call.origins[argument] for argument in changed if argument in call.origins)
        return cls(_as_in_the_case(call, given), changed, identities_in(raw))

    def returns(self, argument: Argument) -> bool:
        return is_among(self.returned, *leaves(arguments_of(self.case).get(argument)))

    def without_models(self, output: Any) -> Any:
        """A model cannot be compared as an output, and its changes stand for it."""
        models = set(map(id, models_in(self.case)))
        return map_leaves(lambda leaf: None if id(leaf) in models else leaf, output) if models else output


class Watched(NamedTuple):
    """One call of a run, or the rest of a loop's calls."""

    run: Run
    after: Aftermath | None
    silent_call: Call | None  # The call is kept if it returned nothing, as its arguments may then stand for that.


def _stand_in_for_output(afterwards: Case, arguments: Sequence[Argument]) -> object:
    values = tuple(arguments_of(afterwards)[argument] for argument in arguments)
    return snapshot(values[0] if len(values) == 1 else values)


def _changes_of(before: Case, after: Aftermath, as_output: Collection[Argument]) -> dict[Place, Change]:
    """All of the arguments ``as_output`` count as returned."""
    found = changes_between(before, after.case, after.changed, after.returned)
    return {
        place: each._replace(is_returned=each.is_returned or place[0] in as_output) for place, each in found.items()
    }


def with_changes(run: Run, items: Sequence[Watched], case: Case, whole: Case | None, keeps_models: bool) -> Run:
    """``whole`` is a loop's copy of the case. Its items write to that if they are views of it."""
    afters = [item.after for item in items if item.after]
    if all(silent_calls := [item.silent_call for item in items]):
        arguments = arguments_of(case)
        if stand_ins := tuple(each for each in run.changed if keeps_models or not models_in(arguments[each])):
            cases = (_as_in_the_case(call) for call in silent_calls if call)
            outputs = [_stand_in_for_output(each, stand_ins) for each in cases]
            run = run._replace(output=outputs[0] if whole is None else outputs, stand_ins=stand_ins)
    if whole is None:
        return run._replace(changes=_changes_of(case, afters[0], run.stand_ins))
    returned = [each for each in run.changed if each in run.stand_ins or afters[0].returns(each)]
    changes = _changes_of(case, Aftermath(whole, run.changed, ()), returned)
    seen = {argument for argument, _ in changes}
    return run._replace(changes=changes, unwatched=tuple(each for each in run.changed if each not in seen))


class SharedArguments:
    """An argument that cannot be copied is the user's own, so one side's changes to it would reach the other."""

    def __init__(self, case: Case, own: Case) -> None:
        given = set(map(id, objects_in(*case)))
        self._before = [(leaf, _arrays_in(leaf)) for leaf in objects_in(*own) if id(leaf) in given] if given else []

    def refuse_if_changed(self) -> None:
        for leaf, before in self._before:
            if _arrays_in(leaf) != before:
                raise PerfguardError(
                    f"a {type(leaf).__name__} among the arguments cannot be copied, and the call changes its arrays, "
                    "so the sides cannot start alike. Pass the arrays themselves, or make the object in each side."
                )


def _arrays_in(value: object) -> object:
    if hasattr(type(value), "__cuda_array_interface__"):  # An array such as numba's has only an address to show.
        return fingerprint(leaf_to_host(value)) if hasattr(type(value), "__array__") else None
    return fingerprint([part.value for part in parts_of(value) if is_array(part.value) or is_model(part.value)])
