"""Keep a side that uses torch.compile from falling back to eager, which would be compared with eager."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from ..backends import dynamo
from ..errors import PerfguardError
from ..findings import Finding, Note, SideName

__tracebackhide__ = True


class Compiling:
    """What torch.compile does in one side's runs."""

    def __init__(self, side: SideName) -> None:
        self._side, self._may_be_dropped = side, True
        self._compiled = Counter[dynamo.Compilation]()
        self.seconds = 0.0

    @contextlib.contextmanager
    def without_fallback(self) -> Iterator[None]:
        if self._may_be_dropped:
            dynamo.take_back_surrenders()
        watch = dynamo.Watch()
        with dynamo.limits_lifted():
            yield
        work = watch.work()
        self.seconds, self._may_be_dropped = self.seconds + work.seconds, work.has_skipped
        self._compiled.update(each._replace(reason=None) for each in work.compilations)
        if work.gave_up:
            raise PerfguardError(
                f"torch.compile has reached a limit of recompilations, so the {self._side.label} ran eagerly. "
                "Raise the recompile_limit that it was given, or give it dynamic=True."
            )

    def _past_the_limit(self) -> str | None:
        for (function, _, place), number in self._compiled.most_common(1):
            if number > (limit := dynamo.recompile_limit()):
                return (
                    f"the {self._side.role} compiled {function} ({place}) {number} times; outside a check, "
                    f"torch.compile stops after {limit}, and runs it eagerly on other inputs"
                )
        return None

    def refuse_timing(self) -> None:
        if text := self._past_the_limit():
            raise PerfguardError(
                f"{text}. So its time here would say nothing. Compile it with dynamic shapes, or raise "
                "torch._dynamo.config.recompile_limit where you ship it too."
            )

    def findings(self) -> Iterator[Finding]:
        return map(Note, filter(None, [self._past_the_limit()]))
