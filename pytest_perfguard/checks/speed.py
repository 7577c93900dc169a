"""Time two sides, and put the verdict into words."""

import functools
import math
import random
import tracemalloc
from typing import NamedTuple

from ..errors import PerfguardError
from ..options import Options
from ..results import labelled
from ..timing.quiet import undisturbed
from ..timing.sampler import Sampler, Timing
from ..timing.series import Series
from ..timing.turns import own_turn
from ..wording import confidence, count, duration, round_up, times
from .case import Inputs, Outcome, Runtime
from .side import AnySide, Side


class Limit(NamedTuple):
    speedup: float  # the least that passes
    text: str  # as the user wrote it


def sample(
    sides: tuple[AnySide, AnySide], inputs: Inputs, limit: float | None, options: Options, runtime: Runtime
) -> Timing:
    __tracebackhide__ = True

    def progress(elapsed: float, series: Series) -> None:
        if runtime.progress:
            runtime.progress(f"{count(len(series), 'pair')}, about {times(series.median)}", elapsed)

    for _ in range(3):  # each side can be caught changing its inputs once
        for side in sides:
            side.start_timing(inputs)
        # Its own coin: a test that seeds `random` must not fix the order, nor see its stream move.
        sampler = Sampler(sides, runtime.clock, random.Random(), progress)
        with own_turn():  # before the sampler starts its clock, so waiting costs no budget
            timing = undisturbed(functools.partial(sampler.run, limit, options.alpha, options.budget))
        if all([side.timing_was_valid() for side in sides]):  # noqa: C419 (both must be asked)
            return timing
    raise PerfguardError("the inputs keep changing while they are timed. Stop whatever else writes to them.")


def _ratio(number: float, limit: float | None) -> str:
    """With enough digits to tell it from the limit."""
    return f"{number:.5g}x" if limit and number != limit and times(number) == times(limit) else times(number)


def interval_text(timing: Timing) -> str:
    low, high = timing.interval
    if math.isfinite(high):
        return f"{confidence(timing.alpha)} interval {times(low)} to {times(high)}"
    ratios = [one / other for one, other in timing.pairs]
    return f"too few pairs for an interval, which ranged from {times(min(ratios))} to {times(max(ratios))}"


def _lines(sides: tuple[AnySide, AnySide], timing: Timing, limit: Limit | None, threads: int | None) -> list[str]:
    reference, candidate = sides
    if timing.ratio >= 1:
        change = f"{_ratio(timing.ratio, timing.limit)} faster"
    else:
        change = f"{_ratio(1 / timing.ratio, timing.limit and 1 / timing.limit)} slower"
    headline = f"{candidate.label} is {change} than the {reference.label}"
    busy = max(timing.cores)
    details = [
        ", ".join(f"{side.role} {duration(seconds)}" for side, seconds in zip(sides, timing.seconds, strict=True)),
        f"speedup {times(timing.ratio)}, {interval_text(timing)}",
        f"{count(len(timing.pairs), 'pair')} in {duration(timing.elapsed)}",
        count(threads, "thread") if threads else f"up to {busy:.1f} cores busy" if busy > 1.15 else "",
    ]
    lines = [f"{headline}, {limit.text} required" if limit else headline, "; ".join(filter(None, details))]
    if timing.has_stalls:
        lines.append(labelled("hint", "a few calls take far longer than the rest, so this is the ratio of total times"))
    return lines


def _doubts(sides: tuple[AnySide, AnySide], timing: Timing, threads: int | None) -> list[str]:
    doubts = [
        f"the {side.label} kept {cores:.1f} cores busy despite threads={threads}, so the ratio is not like for "
        "like. Limit it where it is made, as with intra_op_num_threads for an InferenceSession."
        for side, cores in zip(sides, timing.cores, strict=True)
        if threads and cores > threads + 0.2 and timing.threads_rested
    ]
    if not timing.threads_rested:
        doubts.append("another thread of this process was busy throughout, and may have slowed a side. Stop it first.")
    if tracemalloc.is_tracing():
        doubts.append("tracemalloc is on, and slows the side that allocates more. Stop it first.")
    return doubts


def _advice(timing: Timing) -> str:
    if timing.budget_needed is None:
        return "the ratio is too close to the limit for any budget: leave more room"
    return f"budget={round_up(timing.budget_needed):g} should settle it"


def judge_speed(
    sides: tuple[AnySide, AnySide], outcome: Outcome, limit: Limit | None, options: Options, runtime: Runtime
) -> None:
    __tracebackhide__ = True
    timing = sample(sides, outcome.inputs, limit.speedup if limit else None, options, runtime)
    conclude(sides, timing, _lines(sides, timing, limit, options.threads), outcome, options)


def conclude(
    sides: tuple[AnySide, AnySide], timing: Timing, lines: list[str], outcome: Outcome, options: Options
) -> None:
    """Turn a timing into the outcome, by the policy for inconclusive ones. ``lines`` describe it."""
    failed = timing.verdict == "fail"
    outcome.warnings += _doubts(sides, timing, options.threads)
    for side in sides:
        if isinstance(side, Side) and (compiling := side.compiling()):
            lines.append(labelled("hint", compiling))
            outcome.warnings += [] if failed else [compiling]
    if timing.limit and timing.verdict == "inconclusive":
        policy = options.on_inconclusive
        failed = policy == "fail" or (policy == "estimate" and timing.ratio < timing.limit)
        decided = "the estimate decided" if policy == "estimate" else f"on_inconclusive={policy!r}"
        lines.append(labelled("undecided", f"{decided}; {_advice(timing)}"))
        if policy != "skip" and not timing.clears_widely and not (failed and timing.ratio < timing.limit / 2):
            outcome.warnings.append("inconclusive: " + "\n  ".join(lines))
    outcome.timing, outcome.verdict, outcome.kind = timing, timing.verdict, "speed" if failed else "pass"
    outcome.message = "\n  ".join(lines)
