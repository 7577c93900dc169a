"""One check's candidate, in helper processes that run its test."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..checks.gate.revisions import CannotGateError, FirstCall, NewCheckError, Process
from ..errors import PerfguardError
from ..findings import Finding, SideName
from ..results import Result
from .children import loaded_modules
from .excuses import GatedTest, refuse_unless_excused
from .messages import CheckRequest
from .places import Place, renamed_from
from .pool import Pool
from .process import HelperError, HelperProcess
from .remote_side import CURRENT, HelperSide, patience_for
from .transfer import sent_inputs
from .workspace import Code, needing_room

__tracebackhide__ = True

_OWN_RUN = "The test must run on its own, with the same id in every process."
# A fresh helper would only repeat these.
_FINAL = ("hung", "stopped", "no parameter")


class CheckAddress(NamedTuple):
    test: GatedTest
    place: Place
    earlier_results: Mapping[Place, Result]
    seconds_to_reach: float  # in this run, with collection and fixtures


class GateRules(NamedTuple):
    old_name: SideName
    new_checks_fail: bool
    may_overlap: bool


class CheckRevisions:
    def __init__(self, pool: Pool, rules: GateRules, address: CheckAddress) -> None:
        self._pool, self._workspace, self._address = pool, pool.workspace, address
        self.old_name, self.new_checks_fail, self.may_overlap = rules
        self.seconds_so_far, self._file = address.seconds_to_reach, address.test.file
        self._patience = patience_for(address.seconds_to_reach)
        self._old_modules: dict[str, str] = {}
        self._old_has_run = False
        self._by_labels = bool(address.place.labels)
        self._old_identity = address.test.identity

    def _run_test(self, helper: HelperProcess, code: Code, call: FirstCall, place: Place) -> None:
        """The helper gets this run's very inputs, since its own may be drawn without a seed."""
        workspace, address = self._workspace, self._address
        test, file = self._old_identity if code == "old" else address.test.identity, workspace.located(self._file, code)
        with contextlib.ExitStack() as stack:
            with needing_room():
                inputs = stack.enter_context(sent_inputs(call.case, workspace.prepare() / "data"))
            request = CheckRequest(test, str(file), place, self._by_labels, address.earlier_results, inputs)
            helper.ask("run", request, patience=self._patience)

    @contextlib.contextmanager
    def _at_check(self, helper: HelperProcess, code: Code, call: FirstCall) -> Iterator[HelperSide]:
        workspace = self._workspace
        self._run_test(helper, code, call, self._address.place)
        # Only a tree of ours can be carried in a bundle, and not another environment.
        can_store = code == "old" and not workspace.other.python
        try:
            yield HelperSide(helper, self.old_name if code == "old" else CURRENT, call, workspace.prepare(), can_store)
        finally:
            if helper.is_usable:
                with contextlib.suppress(HelperError):
                    helper.peak_bytes = helper.ask("done", patience=self._patience)

    def _reach(
        self, stack: contextlib.ExitStack, helper: HelperProcess, process: Process, call: FirstCall
    ) -> HelperSide:
        try:
            return stack.enter_context(self._at_check(helper, process.code, call))
        except HelperError as error:
            trouble = error
        if process.code == "old" and self._goes_by_position_now(helper, trouble, call):
            return self._reach(stack, helper, process, call)
        if process.pair is not None and trouble.kind not in _FINAL:
            # The cause may be what other tests have left behind in this one. Its partner has the same hash seed.
            fresh = self._workspace.start_helper(process.code, [self._file], process.hash_seed)
            stack.callback(fresh.close)
            return self._reach(stack, fresh, Process(process.code), call)
        self._workspace.refuse_if_full()
        if process.code == "current":
            raise CannotGateError(f"a helper process cannot reach this check on today's code: {trouble}", _OWN_RUN)
        raise self._as_new_check(trouble, call)

    def _trouble_of_control(self, call: FirstCall) -> HelperError | None:
        with contextlib.closing(self._workspace.start_helper("control", [self._file])) as helper:
            try:
                with self._at_check(helper, "control", call):
                    return None
            except HelperError as error:
                return error

    def _goes_by_position_now(self, old: HelperProcess, trouble: HelperError, call: FirstCall) -> bool:
        """The old side lacks an entry of a loop or of the parameters. Has it only another label there?"""
        test, place = self._address.test.identity, self._address.place
        is_loop = trouble.kind == "not in loop" and self._by_labels
        if not (is_loop or (trouble.kind == "no parameter" and self._old_identity == test)):
            return False
        with contextlib.closing(self._workspace.start_helper("current", [self._file])) as current:
            if is_loop:
                with contextlib.suppress(HelperError):  # No check has this number, so the test runs to its end.
                    self._run_test(current, "current", call, place._replace(number=-1))
            try:
                todays, olds = (
                    each.ask("places" if is_loop else "identities", patience=self._patience) for each in (current, old)
                )
            except HelperError:
                return False
        if is_loop:
            todays, olds = (
                [(each.labels, each.number) for each in met if each.lines == place.lines] for met in (todays, olds)
            )
            # A value that even today's code does not repeat was drawn without a seed.
            entry = place.labels, place.number
            self._by_labels = entry in todays and not renamed_from(entry, todays, olds)
            return not self._by_labels
        todays, olds = ([each for each in tests if each.function == test.function] for tests in (todays, olds))
        self._old_identity = renamed_from(test, todays, olds) or test
        return self._old_identity != test

    def _as_new_check(self, trouble: HelperError, call: FirstCall) -> NewCheckError:
        """Raises another error if the old side's failure has no excuse."""
        workspace, reason = self._workspace, str(trouble).replace(str(self._workspace.prepare()), "...")
        if self._old_has_run:
            raise CannotGateError(
                f"the {self.old_name.role} ran this check once, but not in a second process: {reason}",
                "The test must run on its own, and beside a copy of itself.",
            )
        if workspace.other.python and trouble.kind in ("stopped", "no fixture") and "conftest.py" not in reason:
            raise PerfguardError(
                f"the helper process cannot run this test in the other environment: {reason}\n"
                "That environment needs pytest, the plugins that this run uses, and perfguard's own dependencies."
            )
        workspace.provenance.refuse_wrong_source({}, loaded_modules())
        if control := self._trouble_of_control(call):
            if control.kind == "stopped" and "conftest.py" not in str(control):
                raise PerfguardError(f"a helper process fails even on today's code: {control}")
            of_files = " Outside its folder of tests, it can read an ignored file only by an absolute path."
            raise CannotGateError(
                f"a helper process cannot reach this check, even on today's code: {control}",
                _OWN_RUN + (of_files if workspace.other.commit else ""),
            )
        refuse_unless_excused(workspace, self._address.test, self.old_name, trouble.kind, reason, self._patience)
        return NewCheckError(reason)

    def _prove_source(self, old: HelperSide) -> None:
        self._old_modules.update(old.imported_modules())
        self._workspace.provenance.refuse_wrong_source(self._old_modules, loaded_modules())

    @contextlib.contextmanager
    def sides(self, call: FirstCall, *processes: Process) -> Iterator[Sequence[HelperSide]]:
        with contextlib.ExitStack() as stack:
            self._pool.make_room_for(processes)
            helpers = {process: self._pool.get(process, self._file) for process in processes}  # They start together.
            for process, helper in helpers.items():
                stack.callback(self._pool.release, process, helper)
            sides = {process: self._reach(stack, helper, process, call) for process, helper in helpers.items()}
            old_sides = [(side, helpers[process]) for process, side in sides.items() if process.code == "old"]
            self._old_has_run |= bool(old_sides)
            for side, _ in old_sides:
                self._prove_source(side)
            yield list(sides.values())
            for side, helper in old_sides:  # A later call may have imported more, or started a child.
                if helper.is_usable:
                    self._prove_source(side)

    def findings(self) -> list[Finding]:
        return [self._workspace.provenance.imported(self._old_modules, loaded_modules())]

    def relative_path(self, file: str) -> str | None:
        return self._workspace.provenance.relative_path(file)
