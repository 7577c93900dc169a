"""``batch_vs_loop``: one batched call equals a loop over its items, then the speed ratio."""

from ..running.batching import Batch, axes_for, checked_axis, join
from ..running.inputs import Inputs
from ..running.pair import SidePair
from ..running.runtime import Runtime
from ..running.side import Side
from .common.check import Case, Check, Conclusion
from .common.two_sides import SAME_AND_FAST, compare_sides


def _run(case: Case, runtime: Runtime) -> Conclusion:
    __tracebackhide__ = True
    options, fn, loop = case.options, case.callables["fn"], case.callables.get("loop")
    batched = Side("batched call", fn, options)
    axes = axes_for(case.parameters["in_axes"], case.args)
    out_axis = checked_axis("out_axis", case.parameters["out_axis"])
    Batch((case.args, options.kwargs), axes)  # bad input is refused before anything runs

    def items(inputs: Inputs) -> list[Inputs]:
        batch = Batch(inputs, axes)
        return [batch.take(inputs, slice(row, row + 1) if loop is None else row) for row in range(batch.size)]

    pair = SidePair(
        Side("loop", fn if loop is None else loop, options, items),
        batched,
        options,
        lambda inputs: Batch(inputs, axes),
        lambda outputs, like: join(outputs, like, out_axis, stack=loop is not None),
        out_axis,
    )
    return compare_sides(BATCH_VS_LOOP, case, pair, ("min_batch_speedup",), runtime)


BATCH_VS_LOOP = Check(
    name="batch_vs_loop",
    run=_run,
    purpose=SAME_AND_FAST,
    limits=("min_batch_speedup", "max_memory_ratio"),
    is_comparison=True,
    candidate=lambda case: case.callables["fn"],
)
