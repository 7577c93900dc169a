"""Bring helpers to one check of a test, and decide whether a failure of the old code makes that check new."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..checks.gate.revisions import CannotGateError, FirstCall, NewCheckError, Process
from ..errors import PerfguardError
from ..findings import Finding, SideName
from ..results import Result
from .children import loaded_modules
from .history import Name
from .messages import CheckRequest, Trouble
from .places import Identity, Place, renamed_from
from .process import HelperError, HelperProcess
from .remote_side import CURRENT, HelperSide, patience_for
from .transfer import sent_inputs
from .workspace import Code, Workspace, needing_room

__tracebackhide__ = True

_OWN_RUN = "The test must run on its own, with the same id in every process."
# A fresh helper would only repeat these kinds of trouble.
_FINAL = ("hung", "stopped", "no parameter")


class GatedCheck(NamedTuple):
    """A check as the user's own run has met it."""

    test: Identity
    file: Path
    function: str
    definitions: Sequence[Name]  # These define the test, its class and its fixtures.
    place: Place
    earlier_results: Mapping[Place, Result]
    seconds_to_reach: float  # This includes collection and fixtures.


class CheckRevisions:
    def __init__(
        self, workspace: Workspace, check: GatedCheck, old_name: SideName, new_checks_fail: bool, may_overlap: bool
    ) -> None:
        self._workspace, self._check = workspace, check
        self.old_name, self.new_checks_fail, self.may_overlap = old_name, new_checks_fail, may_overlap
        self.seconds_so_far, self._patience = check.seconds_to_reach, patience_for(check.seconds_to_reach)
        self._old_modules: dict[str, str] = {}
        self._old_has_run = False
        self._by_labels, self._old_test = bool(check.place.labels), check.test

    def _fresh(self, code: Code, hash_seed: str = "1") -> contextlib.closing[HelperProcess]:
        return contextlib.closing(self._workspace.start_helper(code, [self._check.file], hash_seed))

    def _run_test(self, helper: HelperProcess, code: Code, call: FirstCall, place: Place) -> None:
        """The helper gets this run's very inputs, since its own may be drawn without a seed."""
        workspace, check = self._workspace, self._check
        test, file = self._old_test if code == "old" else check.test, workspace.located(check.file, code)
        with contextlib.ExitStack() as stack:
            with needing_room():
                inputs = stack.enter_context(sent_inputs(call.case, workspace.prepare() / "data"))
            request = CheckRequest(test, str(file), place, self._by_labels, check.earlier_results, inputs)
            helper.ask("run", request, patience=self._patience)

    @contextlib.contextmanager
    def _at_check(self, helper: HelperProcess, code: Code, call: FirstCall) -> Iterator[HelperSide]:
        workspace = self._workspace
        self._run_test(helper, code, call, self._check.place)
        # Only a tree of ours can be carried in a bundle, and not another environment.
        can_store = code == "old" and not workspace.python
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
        # What the old code seems to lack may only have another label there.
        if process.code == "old" and trouble.kind == "not in loop" and self._by_labels:
            self._by_labels = not self._is_relabelled_in_loop(helper, call)
            if not self._by_labels:
                return self._reach(stack, helper, process, call)
        if process.code == "old" and trouble.kind == "no parameter" and self._old_test == self._check.test:
            self._old_test = self._relabelled_test(helper) or self._old_test
            if self._old_test != self._check.test:
                return self._reach(stack, helper, process, call)
        if process.pair is not None and trouble.kind not in _FINAL:
            # The cause may be what other tests have left behind in this one. Its partner has the same hash seed.
            fresh = stack.enter_context(self._fresh(process.code, process.hash_seed))
            return self._reach(stack, fresh, Process(process.code), call)
        self._workspace.refuse_if_full()
        if process.code == "current":
            raise CannotGateError(f"a helper process cannot reach this check on today's code: {trouble}", _OWN_RUN)
        raise self._as_new_check(trouble, call)

    def _is_relabelled_in_loop(self, old: HelperProcess, call: FirstCall) -> bool:
        """Whether only its position can find this entry of a loop in the old code."""
        place = self._check.place
        with self._fresh("current") as current:
            with contextlib.suppress(HelperError):  # No check has this number, so the test runs to its end.
                self._run_test(current, "current", call, place._replace(number=-1))
            try:
                met = [helper.ask("places", patience=self._patience) for helper in (current, old)]
            except HelperError:
                return False
        todays, olds = ([(each.labels, each.number) for each in places if each.lines == place.lines] for places in met)
        # A value that even today's code does not repeat was drawn without a seed.
        entry = place.labels, place.number
        return entry not in todays or bool(renamed_from(entry, todays, olds))

    def _cases_in(self, helper: HelperProcess) -> list[Identity]:
        """The test with each set of parameters that it has in this helper. The list is empty if the helper fails."""
        try:
            tests: list[Identity] = helper.ask("identities", patience=self._patience)
        except HelperError:
            return []
        return [each for each in tests if each.function == self._check.test.function]

    def _relabelled_test(self, old: HelperProcess) -> Identity | None:
        with self._fresh("current") as current:
            return renamed_from(self._check.test, self._cases_in(current), self._cases_in(old))

    def _is_new_since_commit(self) -> bool:
        check, test, workspace = self._check, self._check.test, self._workspace
        definitions = [each for each in check.definitions if workspace.provenance.is_test_file(str(each.file))]
        # Values without a name cannot be told apart, so there any change to their list has to count.
        if workspace.history.has_changed(definitions, check.function, with_parameters=test.is_unnamed):
            return True
        if test.id == test.function:
            return False
        # Parameters may come from a folder of files or from the source, so only the revision's own pytest can tell.
        with self._fresh("past") as past:
            earlier = self._cases_in(past)
        return bool(earlier) and not test.found_among(earlier)

    def _why_not_new(self, kind: Trouble) -> str | None:
        """Return advice, or ``None`` if this kind of failure of the old code makes the check new."""
        if kind == "killed":
            return "A process that was killed says nothing about the code, so the check does not count as new."
        if kind == "no file":
            return "A missing file does not make a check new. Commit it, or keep it in the test's folder of tests."
        if kind == "not in loop":  # The old code had no trouble, and does not list this value.
            return None
        if not self._workspace.commit:
            if kind in ("no name", "no parameter"):
                return None
            return "In another environment, only a missing name or a changed signature makes a check new."
        if self._is_new_since_commit():
            return None
        if kind == "stopped":
            return (
                "pytest has to start there with today's conftest.py files, plugins and settings. Make them work on "
                "both revisions, or waive the whole run with -o perfguard_max_regression=None."
            )
        return "The test, its parameters and its fixtures are as they were at that revision, so it is not new."

    def _as_new_check(self, trouble: HelperError, call: FirstCall) -> NewCheckError:
        """Raise another error if the old side's failure has no excuse."""
        workspace, reason = self._workspace, str(trouble).replace(str(self._workspace.prepare()), "...")
        if self._old_has_run:
            raise CannotGateError(
                f"the {self.old_name.role} ran this check once, but not in a second process: {reason}",
                "The test must run on its own, and beside a copy of itself.",
            )
        if workspace.python and trouble.kind in ("stopped", "no fixture") and "conftest.py" not in reason:
            raise PerfguardError(
                f"the helper process cannot run this test in the other environment: {reason}\n"
                "That environment needs pytest, the plugins that this run uses, and perfguard's own dependencies."
            )
        workspace.provenance.refuse_wrong_source({}, loaded_modules())
        try:
            with self._fresh("control") as helper, self._at_check(helper, "control", call):
                pass
        except HelperError as error:
            if error.kind == "stopped" and "conftest.py" not in str(error):
                raise PerfguardError(f"a helper process fails even on today's code: {error}") from None
            of_files = " Outside its folder of tests, it can read an ignored file only by an absolute path."
            raise CannotGateError(
                f"a helper process cannot reach this check, even on today's code: {error}",
                _OWN_RUN + (of_files if workspace.commit else ""),
            ) from None
        if advice := self._why_not_new(trouble.kind):
            raise CannotGateError(f"the {self.old_name.label} cannot run this check: {reason}", advice)
        return NewCheckError(reason)

    def _prove_source(self, old: HelperSide) -> None:
        self._old_modules.update(old.imported_modules())
        self._workspace.provenance.refuse_wrong_source(self._old_modules, loaded_modules())

    @contextlib.contextmanager
    def sides(self, call: FirstCall, *processes: Process) -> Iterator[Sequence[HelperSide]]:
        with contextlib.ExitStack() as stack:
            self._workspace.make_room_for(processes)
            # All helpers are started before any is waited for.
            helpers = {each: stack.enter_context(self._workspace.helper(each, self._check.file)) for each in processes}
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
