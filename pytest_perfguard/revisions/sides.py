"""One check's candidate, in helper processes."""

import contextlib
import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ..bundle.encoding import Encoder
from ..bundle.staging import Staging
from ..checks.regression import CannotRunThereError
from ..findings import SideName
from ..results import Result
from ..running.inputs import Inputs
from .messages import CheckRequest
from .process import HelperSide
from .workspace import Workspace


class CheckAddress(NamedTuple):
    test: str
    described: str
    file: Path
    position: int


class CheckRevisions:
    def __init__(
        self, workspace: Workspace, old_name: SideName, address: CheckAddress, earlier_results: Mapping[int, Result]
    ) -> None:
        self._workspace, self._address, self._earlier_results = workspace, address, earlier_results
        self.old_name = old_name
        self.ran_same_source = False

    def old(self, inputs: Inputs, fresh: bool = False) -> contextlib.AbstractContextManager[HelperSide]:
        return self._side(inputs, is_old=True, fresh=fresh)

    def current(self, inputs: Inputs) -> contextlib.AbstractContextManager[HelperSide]:
        return self._side(inputs, is_old=False, fresh=True)

    @contextlib.contextmanager
    def _side(self, inputs: Inputs, is_old: bool, fresh: bool) -> Iterator[HelperSide]:
        __tracebackhide__ = True
        workspace, address = self._workspace, self._address
        with contextlib.ExitStack() as stack:
            if fresh:
                process = stack.enter_context(contextlib.closing(workspace.start_helper(is_old)))
            else:
                process = workspace.kept_helper()
            # The helper gets this run's very inputs, since its own may be drawn without a seed.
            staging = stack.enter_context(Staging(workspace.folder / "data", sys.maxsize))
            request = CheckRequest(
                test=address.test,
                described=address.described,
                file=str(workspace.located(address.file, is_old)),
                position=address.position,
                earlier_results=self._earlier_results,
                inputs_folder=str(staging.root),
                inputs=json.loads(json.dumps(Encoder(staging, "inputs", keep=lambda _: "").encode(inputs))),
            )
            process.ask("run", request)
            try:
                yield HelperSide(process, self.old_name if is_old else SideName("current code"))
                self.ran_same_source |= not process.ask("imported_old_source")
            finally:
                if process.is_usable:
                    with contextlib.suppress(CannotRunThereError):
                        process.ask("done")
