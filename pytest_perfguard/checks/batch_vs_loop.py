"""``batch_vs_loop``: one batched call equals a loop over its items, then the speed ratio."""

from typing import Any

from ..arrays.gradients import Differentiated
from ..errors import PerfguardError
from ..running.batching import Batch, axes_for, checked_axis, join
from ..running.differentiating import named_inputs
from ..running.inputs import Inputs
from ..running.pair import SidePair
from ..running.runtime import Runtime
from ..running.side import Side
from .common.check import Case, Check, Conclusion
from .common.gradients import gradient_plans, joined_gradients
from .common.two_sides import SAME_AND_FAST, compare_sides


def _run(case: Case, runtime: Runtime) -> Conclusion:
    __tracebackhide__ = True
    options, fn, loop = case.options, case.callables["fn"], case.callables.get("loop")
    of_item = fn if loop is None else loop
    loop_plan, plan = gradient_plans(of_item, fn, options)
    batched = Side("batched call", fn, options, gradients=plan)
    axes = axes_for(case.parameters["in_axes"], case.args)
    out_axis = checked_axis("out_axis", case.parameters["out_axis"])
    Batch((case.args, options.kwargs), axes)  # bad input is refused before anything runs
    stack = loop is not None
    if options.grad and any(
        isinstance(arg, list) and axis is not None for arg, axis in zip(case.args, axes, strict=True)
    ):
        raise PerfguardError("with grad=True, a batch must be an array, and not a list. Stack it.")

    def items(inputs: Inputs) -> list[Inputs]:
        batch = Batch(inputs, axes)
        return [batch.take(inputs, slice(row, row + 1) if loop is None else row) for row in range(batch.size)]

    def joined(outputs: list[Any], like: Any) -> Any:
        if not options.grad:
            return join(outputs, like, out_axis, stack)
        given = case.args, options.kwargs
        by_name = dict(named_inputs(Batch(given, axes).axes(given), plan.argument_names))
        output = join([each.output for each in outputs], like.output, out_axis, stack)
        return Differentiated(output, joined_gradients(outputs, by_name, stack))

    pair = SidePair(
        Side("loop", of_item, options, items, loop_plan._replace(out_axis=out_axis, stacks=stack)),
        batched,
        options,
        lambda inputs: Batch(inputs, axes),
        joined,
        out_axis,
        seeks_truth=True,
        gradients=loop_plan,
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
