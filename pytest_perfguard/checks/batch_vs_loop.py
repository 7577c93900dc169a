"""``batch_vs_loop``: one batched call equals a loop over its items, then the speed ratio."""

from collections.abc import Iterator
from typing import Any

from ..arrays.cases import Case
from ..arrays.gradients import Differentiated
from ..arrays.randomness import random_state
from ..backends.runners import names_of
from ..comparison.course import will_time
from ..comparison.gradients import gradient_plans, joined_gradients
from ..comparison.limits import limit_named
from ..comparison.pair import SidePair
from ..equivalence.judge import Rules
from ..errors import PerfguardError
from ..running.batching import Batch, axes_for, checked_axis, join
from ..running.differentiating import named_inputs
from ..running.runtime import Runtime
from ..running.side import Side
from .check import Assertion, Check, Conclusion
from .two_sides import compare_sides

__tracebackhide__ = True


def _run(assertion: Assertion, runtime: Runtime) -> Conclusion:
    options, fn, loop = assertion.options, assertion.callables["fn"], assertion.callables.get("loop")
    of_item = fn if loop is None else loop
    loop_plan, plan = gradient_plans(of_item, fn, options)
    limit = limit_named("min_batch_speedup", options)
    is_timed, start = will_time(options, limit, runtime), random_state()
    batched = Side("batched call", fn, options, gradients=plan, will_be_timed=is_timed, random_start=start)
    axes = axes_for(assertion.parameters["in_axes"], assertion.args)
    out_axis = checked_axis("out_axis", assertion.parameters["out_axis"])
    Batch(assertion.case, axes)  # bad input is refused before anything runs
    stack = loop is not None
    if options.grad and any(
        isinstance(arg, list) and axis is not None for arg, axis in zip(assertion.args, axes, strict=True)
    ):
        raise PerfguardError("with grad=True, a batch must be an array, and not a list. Stack it.")

    def items(case: Case) -> Iterator[Case]:
        return Batch(case, axes).items(case, keeps_axis=loop is None)

    def joined(outputs: list[Any], like: Any) -> Any:
        if not options.grad:
            return join(outputs, like, out_axis, stack)
        given = assertion.case
        by_name = dict(named_inputs(Batch(given, axes).axes(given), plan.argument_names))
        output = join([each.output for each in outputs], like.output, out_axis, stack)
        return Differentiated(output, joined_gradients(outputs, by_name, stack))

    looped = Side("loop", of_item, options, items, loop_plan._replace(out_axis=out_axis, stacks=stack), is_timed, start)
    rules = Rules(options, (looped.name, batched.name), names_of(looped.runner, batched.runner), joined)
    pair = SidePair(looped, batched, rules, lambda case: Batch(case, axes), out_axis, weighs_noise=True)
    return compare_sides(BATCH_VS_LOOP, assertion, pair, limit, runtime)


BATCH_VS_LOOP = Check(
    name="batch_vs_loop",
    run=_run,
    purpose="calls a function once on a whole batch, and once on each of its items. It requires the same answer from "
    "both and, where it sets a limit, that the batch is faster.",
    limits=("min_batch_speedup", "max_memory_ratio"),
    is_comparison=True,
    candidate=lambda assertion: assertion.callables["fn"],
)
