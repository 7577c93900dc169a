"""What two sides have to agree on before their gradients can be compared."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..arrays.changes import without_changes
from ..arrays.gradients import NO_PARTNER, PREFIX, Differentiated
from ..arrays.libraries import Array
from ..arrays.runs import Run
from ..arrays.to_numpy import densified, leaf_to_host
from ..backends.runners import Runner, names_of
from ..backends.sides import runner_for
from ..equivalence.judge import Score
from ..equivalence.per_output import waiver_for
from ..equivalence.tolerance import sample, widened
from ..errors import PerfguardError
from ..findings import Finding, Hint, Note
from ..options import Options
from ..running.batching import Axis
from ..running.differentiating import GradientPlan, Parameter, Shape
from ..running.recorded import Recording
from ..running.side import Side
from ..wording import some

__tracebackhide__ = True

_COPY_RTOL, _COPY_ATOL = 1e-2, 1e-7  # A copy of a weight in 16 bits is rounded by up to this much.


def parameters_of(runner: Runner) -> dict[str, Parameter]:
    weights = runner.parameters() or {}
    return {name: Parameter(tuple(each.shape), each, each.requires_grad) for name, each in weights.items()}


def sample_of(parameter: Parameter) -> Array:
    return widened(sample(leaf_to_host(parameter.values)))


def _are_alike(one: Parameter, other: Parameter) -> bool:
    if one.shape != other.shape:
        return False
    return bool(np.allclose(sample_of(one), sample_of(other), rtol=_COPY_RTOL, atol=_COPY_ATOL))


def _paired(reference: Mapping[str, Parameter], candidate: Mapping[str, Parameter]) -> dict[str, str]:
    """By name, and the rest by their values, where those leave no doubt: new biases are all alike."""
    pairs = {name: name for name in reference if name in candidate and reference[name].shape == candidate[name].shape}
    ours, theirs = ([name for name in each if name not in pairs] for each in (reference, candidate))
    alike = [(name, other) for name in ours for other in theirs if _are_alike(reference[name], candidate[other])]
    names, others = Counter(name for name, _ in alike), Counter(other for _, other in alike)
    pairs.update((name, other) for name, other in alike if names[name] == others[other] == 1)
    return {name: pairs[name] for name in reference if name in pairs and reference[name].is_trained}


def gradient_plans(reference: object, candidate: object, options: Options) -> tuple[GradientPlan, GradientPlan]:
    """Everything goes by the reference's names."""
    if not options.grad:
        return GradientPlan(), GradientPlan()
    if isinstance(reference, Recording):
        names, ours = reference.original.argument_names, reference.original.parameters
    else:
        runner = runner_for(reference, "reference")
        names, ours = names_of(runner, runner_for(candidate, "candidate")), parameters_of(runner)
    theirs = parameters_of(runner_for(candidate, "candidate"))
    pairs = _paired(ours, theirs)
    left = [name for name, weight in ours.items() if theirs and weight.is_trained and name not in pairs]
    return GradientPlan(names, {name: name for name in pairs}, left), GradientPlan(names, pairs)


def refuse_if_no_gradient(reference: Side, run: Run) -> None:
    outputs: list[Differentiated] = run.output if reference.is_loop else [run.output]
    if all(gradient is None or gradient is NO_PARTNER for output in outputs for gradient in output.gradients.values()):
        raise PerfguardError(
            f"grad=True, but the {reference.name.label} cannot be differentiated: no output depends on a float input "
            "or a parameter. Look for detach() or no_grad in it."
        )


def _get_the_same_upstream(ones: Sequence[Shape], others: Sequence[Shape]) -> bool:
    def are_alike(one: Shape, other: Shape) -> bool:
        long_axes = [[length for length in shape if length != 1] for shape in (one, other)]
        return math.prod(one) == math.prod(other) and (long_axes[0] == long_axes[1] or 1 in map(len, long_axes))

    return len(ones) == len(others) and all(map(are_alike, ones, others))


def about_gradients(sides: Sequence[Side], score: Score) -> Iterator[Finding]:
    gradients = without_changes(score.outputs[0]).gradients
    failing = {leaf.output.path for leaf in score.leaves if not leaf.output.ok}
    if left := [PREFIX + name for name, each in gradients.items() if each is NO_PARTNER and PREFIX + name in failing]:
        yield Hint(
            "parameters pair up by name or by value, and these could not be checked; to accept that, give "
            + waiver_for(PREFIX, left)
        )
    if sides[0].runner.parameters() and not sides[1].runner.parameters():
        yield Note("only the gradients of the inputs were compared, since the candidate is no module with parameters")
    one, other = (tuple(side.differentiation.shapes) if side.differentiation else () for side in sides)
    if not score.ok and not sides[0].is_loop and not _get_the_same_upstream(one, other):
        yield Hint(
            f"the reference returns floats of shape {some(one, 3)} and the candidate {some(other, 3)}; these feed the "
            "gradients before post= applies, so have both return the same"
        )


def joined_gradients(items: Sequence[Differentiated], axes: Mapping[str, object], stack: bool) -> dict[str, Any]:
    """Those of a loop's items. What all items share gets the sum."""
    joined: dict[str, Any] = {}
    for name in items[0].gradients:
        parts = [densified(item.gradients[name]) for item in items]
        if (like := next((part for part in parts if part is not None), None)) is None or like is NO_PARTNER:
            joined[name] = like
            continue
        parts = [np.zeros_like(like) if part is None else part for part in parts]
        if isinstance(axis := axes.get(name), Axis):
            joined[name] = (np.stack if stack else np.concatenate)(parts, axis)
        else:
            joined[name] = np.asarray(sum(map(widened, parts))).astype(like.dtype)
    return joined
