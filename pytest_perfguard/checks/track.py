"""``track`` on its own: with no other revision to compare with, it only measures."""

from dataclasses import replace

from ..backends.state import limit_threads
from .case import Case, Outcome, Runtime
from .duel import running
from .side import Side
from .speed import sample


def track(case: Case, runtime: Runtime) -> Outcome:
    __tracebackhide__ = True
    options = case.options
    side = Side("tracked call", case.callables["fn"], options)
    with running(case, [side]) as outcome, limit_threads(options.threads):
        side.output(outcome.inputs, keep=False)
        if runtime.timing:
            # Against itself, so that it stops on the same rule of precision.
            brief = replace(options, budget=min(options.budget, 1.0))
            outcome.timing = sample((side, side), outcome.inputs, None, brief, runtime)
    return outcome
