"""``batch_vs_loop``: one batched call equals a loop over its items, then the speed ratio."""

from .batching import Batch, axes_for, checked_axis, join
from .case import Case, Inputs, Outcome, Runtime
from .duel import run_duel
from .outputs import Duel
from .side import Side
from .speed import Limit


def batch_vs_loop(case: Case, runtime: Runtime) -> Outcome:
    __tracebackhide__ = True
    options, fn, loop = case.options, case.callables["fn"], case.callables.get("loop")
    batched = Side("batched call", fn, options)
    axes = axes_for(case.parameters["in_axes"], case.args)
    out_axis = checked_axis("out_axis", case.parameters["out_axis"])
    Batch((case.args, options.kwargs), axes)  # bad input is refused before anything runs

    def items(inputs: Inputs) -> list[Inputs]:
        batch = Batch(inputs, axes)
        return [batch.take(inputs, slice(row, row + 1) if loop is None else row) for row in range(batch.size)]

    duel = Duel(
        Side("loop", fn if loop is None else loop, options, items),
        batched,
        options,
        lambda inputs: Batch(inputs, axes),
        lambda outputs, like: join(outputs, like, out_axis, stack=loop is not None),
        out_axis,
    )
    least = options.min_batch_speedup
    return run_duel(duel, case, None if least is None else Limit(least, f"min_batch_speedup={least:g}"), runtime)
