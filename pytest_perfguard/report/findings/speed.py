"""Findings that rest on timing."""

import itertools
import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...checks.scaling import Growth
from ...checks.track import Duration
from ...comparison.limits import Speedup, TimedFinding, in_terms_of
from ...diagnosis.slowness import CompilerTrouble, HotSpot, HotSpots, OperatorTime, OperatorTimes
from ...results import labelled
from ...running.sampling import PairedTiming, Recompiling
from ...timing.affinity import usable_cores
from ...timing.result import Timing
from ...wording import confidence, count, duration, round_up, table, times
from ..records import TimingRecord, json_number
from ..rendering import Rendering, indented, limit_text, render

_MOST_OPERATORS = _MOST_PLACES = 5
_SPARE_CORES = 0.2  # Bookkeeping in other threads may keep this many cores busy beyond a limit.


def _timing_record(timing: Timing, is_speedup: bool) -> TimingRecord:
    return {
        "speedup": timing.ratio if is_speedup else None,
        "interval": [json_number(end) for end in timing.interval] if is_speedup else None,
        "required": timing.limit,
        "seconds_per_call": list(timing.seconds),
        "calls_per_block": list(timing.calls),
        "pairs": [list(pair) for pair in timing.pairs],
        "elapsed": timing.elapsed,
    }


def _ratio_text(number: float, limit: float | None) -> str:
    """With enough digits to tell it from the limit."""
    return f"{number:.5g}x" if limit and number != limit and times(number) == times(limit) else times(number)


def _interval_text(timing: Timing) -> str:
    low, high = timing.interval
    if math.isfinite(high):
        return f"{confidence(timing.alpha)} interval {times(low)} to {times(high)}"
    ratios = [one / other for one, other in timing.pairs]
    return f"too few pairs for an interval, which ranged from {times(min(ratios))} to {times(max(ratios))}"


def _pairs_text(timing: Timing) -> str:
    return f"{count(len(timing.pairs), 'pair')} in {duration(timing.elapsed)}"


def _timing_details(paired: PairedTiming, roles: Sequence[str]) -> str:
    timing, busiest = paired.timing, max(paired.timing.cores)
    details = [
        ", ".join(f"{role} {duration(seconds)}" for role, seconds in zip(roles, timing.seconds, strict=True)),
        f"speedup {times(timing.ratio)}, {_interval_text(timing)}",
        _pairs_text(timing),
    ]
    if paired.threads and busiest > paired.threads + _SPARE_CORES:
        details.append(f"up to {busiest:.1f} cores busy, though threads={paired.threads}")
    elif paired.threads:
        cores = len(usable_cores()) or os.cpu_count() or paired.threads
        details.append(count(paired.threads, "thread") + (f" on {count(cores, 'core')}" * (cores < paired.threads)))
    elif busiest > 1.15:
        details.append(f"up to {busiest:.1f} cores busy")
    return "; ".join(details)


def _doubts(paired: PairedTiming) -> list[str]:
    timing, threads = paired.timing, paired.threads
    doubts = [
        f"the {side.label} kept {cores:.1f} cores busy despite threads={threads}, so the ratio is not like for "
        "like. Limit it where it is made, as with intra_op_num_threads for an InferenceSession."
        for side, cores in zip(paired.sides, timing.cores, strict=True)
        if threads and cores > threads + _SPARE_CORES and timing.threads_rested
    ]
    if not timing.threads_rested:
        doubts.append("another thread of this process was busy throughout, and may have slowed a side. Stop it first.")
    if paired.traced_memory:
        doubts.append("tracemalloc is on, and slows the side that allocates more. Stop it first.")
    return doubts


def _recompiling_text(found: Recompiling) -> str:
    advice, place = found.last.reason or "is a jitted function made anew on each call?", found.last.place
    return (
        f"the {found.side.label} compiled {found.times:,} times while it was timed, "
        f"last {found.last.function}{f' at {place}' if place else ''}: {advice}"
    )


def _starved_text(paired: PairedTiming) -> str:
    assert paired.starved
    cause = "threads waited for cores, as they do on a busy machine, under taskset or under a CPU quota"
    if paired.starved.is_measurable:
        return f"{cause}, so both sides were timed again on one thread; give threads=1 to make that the test"
    counts = " and ".join(
        f"the {side.role} kept {threads:.1f} threads busy"
        if side is paired.sides[0]
        else f"the {side.role} {threads:.1f}"
        for side, threads in zip(paired.sides, paired.starved.busy_threads, strict=True)
    )
    if paired.starved.outcome == "unequal":
        why = f"{counts}, so one thread would say nothing. Run it on idle cores, or compare the work with threads=1"
    else:
        why = "a side's threads cannot be limited, not even with threads=1. Run it on idle cores"
    return f"{cause}; {why}"


def _undecided_line(paired: PairedTiming) -> str:
    decided_by = "the estimate decided" if paired.policy == "estimate" else f"on_inconclusive={paired.policy!r}"
    if not paired.is_measurable:
        other = '; on_inconclusive="skip" or "warn" lets such a run go by' * (paired.policy == "fail")
        return labelled("undecided", f"not measurable: {_starved_text(paired)}{other}")
    if paired.starved:
        return labelled("undecided", f"{decided_by}: {_starved_text(paired)}")
    if (needed := paired.timing.budget_needed) is None:
        advice = "the ratio is too close to the limit for any budget: leave more room"
    else:
        advice = f"budget={round_up(needed):g} should settle it"
    return labelled("undecided", f"{decided_by}; {advice}")


def _with_caveats(paired: PairedTiming, rendering: Rendering) -> Rendering:
    """Add what holds for any paired timing."""
    recompiling = [_recompiling_text(found) for found in paired.recompiling]
    lines = [*rendering.lines, *(labelled("hint", text) for text in recompiling)]
    warnings = _doubts(paired)
    if paired.timing.verdict != "fail":
        warnings += recompiling
    notes = []
    if slowing := paired.timing.slowing:
        notes.append(
            f"the {paired.sides[slowing.side].role} gets slower with every call, from "
            f"{duration(slowing.first_seconds)} to {duration(slowing.last_seconds)}, so the ratio depends on how "
            "long it is timed"
        )
    if paired.starved and paired.is_decided:  # There is no limit.
        notes.append(_starved_text(paired))
    if paired.timing.stopped_early:
        lines.append(
            labelled("decided", "every pair of these slow calls is 2x from the limit; alpha does not cover this")
        )
    if not paired.is_decided:
        lines.append(_undecided_line(paired))
        rendering = replace(rendering, figures={**rendering.figures, "advice": lines[-1].partition(" ")[2].strip()})
    if paired.is_doubtful and paired.policy != "skip":
        warnings.append(f"inconclusive: {indented(lines)}")
    return replace(rendering, lines=lines, warnings=warnings, notes=notes)


def _not_measurable(paired: PairedTiming, what: str) -> Rendering:
    return _with_caveats(paired, Rendering([f"{what} is not measurable here"], measured=["not measurable"]))


def speedup_rendering(finding: TimedFinding, headline: str, roles: Sequence[str]) -> Rendering:
    paired, timing, limit = finding.paired, finding.paired.timing, finding.limit
    if not paired.is_measurable:
        reference, candidate = paired.sides
        return _not_measurable(paired, f"the speed of the {candidate.label} against the {reference.label}")
    lines = [headline, _timing_details(paired, roles)]
    if timing.has_stalls:
        lines.append(labelled("hint", "a few calls take far longer than the rest, so this is the ratio of total times"))
    rendering = Rendering(
        lines,
        judged={limit.name: _ratio_text(in_terms_of(limit, timing.ratio), limit.value)} if limit else {},
        figures={"timing": _timing_record(timing, is_speedup=True)},
    )
    return _with_caveats(paired, rendering)


@render.register
def _speedup(finding: Speedup) -> Rendering:
    timing, (reference, candidate) = finding.paired.timing, finding.paired.sides
    if timing.ratio >= 1:
        change = f"{_ratio_text(timing.ratio, timing.limit)} faster"
    else:
        change = f"{_ratio_text(1 / timing.ratio, 1 / timing.limit if timing.limit else None)} slower"
    headline = f"{candidate.label} is {change} than the {reference.label}"
    if finding.limit:
        headline += f", {limit_text(finding.limit)} required"
    return speedup_rendering(finding, headline, (reference.role, candidate.role))


@render.register
def _growth(finding: Growth) -> Rendering:
    if not finding.paired.is_measurable:
        return _not_measurable(finding.paired, "the growth of the time")
    timing, (low, high), by_size = finding.paired.timing, finding.interval, finding.seconds_by_size
    smallest, largest = by_size[0][0], by_size[-1][0]
    interval = f"{low:.2f} to {high:.2f}" if math.isfinite(high) else "none yet"
    allowed = f", {limit_text(finding.limit)} allowed" if finding.limit else ""
    lines = [
        f"time grows as size ** {finding.exponent:.2f}{allowed}",
        f"from size {finding.middle:,} to {largest:,}; {confidence(timing.alpha)} interval {interval}; "
        + _pairs_text(timing),
        *table([["size", "time"], *([f"{size:,}", duration(seconds)] for size, seconds in by_size)]),
    ]
    if finding.leaves_out_overhead:
        lines.append(labelled("hint", f"this leaves out the constant overhead that size {smallest:,} shows"))
    rendering = Rendering(
        lines,
        measured=[f"exponent {finding.exponent:.2f} ({interval})"],
        judged={"max_exponent": f"{finding.exponent:.2f}"},
        figures={
            "allowed_by_size": finding.allowed_by_size,
            "exponent": [json_number(each) for each in (finding.exponent, low, high)],
            "by_size": by_size,
            "timing": _timing_record(timing, is_speedup=False),
        },
    )
    return _with_caveats(finding.paired, rendering)


@render.register
def _duration(finding: Duration) -> Rendering:
    return Rendering(figures={"timing": _timing_record(finding.timing, is_speedup=False)})


def _hot_spot_text(spot: HotSpot) -> str:
    if spot.calls == 1:
        how_often = "once"
    else:
        how_often = f"{spot.calls:,.0f} times" if spot.calls >= 2 else f"{spot.calls:.2g} times"
    place = f" ({Path(spot.file).name}:{spot.line})" if spot.file else ""
    return f"{spot.share:4.0%} in {spot.function}{place}, called {how_often}"


@render.register
def _hot_spots(finding: HotSpots) -> Rendering:
    texts = map(_hot_spot_text, finding.spots)
    return Rendering([labelled("" if index else "profile", text) for index, text in enumerate(texts)])


def _some_lines(label: str, texts: Sequence[str]) -> list[str]:
    more = [f"and {len(texts) - _MOST_PLACES:,} more"] * (len(texts) > _MOST_PLACES)
    return [labelled("" if index else label, text) for index, text in enumerate([*texts[:_MOST_PLACES], *more])]


@render.register
def _compiler_trouble(finding: CompilerTrouble) -> Rendering:
    breaks = [
        f"graph break at {place}{', so all of that function runs eagerly' * skips_function}: {reason}"
        for place, reason, skips_function in finding.breaks
    ]
    times_of = Counter((each.function, each.place) for each in finding.recompilations)
    reasons = {(each.function, each.place): each.reason for each in finding.recompilations}
    again = [
        f"{count(number, 'recompilation')} of {function} at {place}, the last since {reasons[function, place]}"
        for (function, place), number in times_of.most_common()
    ]
    return Rendering([*_some_lines("compiler", breaks), *_some_lines("" if breaks else "compiler", again)])


def _operator_cells(operators: Sequence[OperatorTime]) -> list[list[str]]:
    shown, rest = operators[:_MOST_OPERATORS], operators[_MOST_OPERATORS:]
    rows = [[each.name[:40], duration(each.seconds), f"{each.calls:,.0f}"] for each in shown]
    if rest:
        rows.append(
            [
                count(len(rest), "other"),
                duration(sum(each.seconds for each in rest)),
                f"{sum(each.calls for each in rest):,.0f}",
            ]
        )
    return rows


@render.register
def _operator_times(finding: OperatorTimes) -> Rendering:
    columns = [
        [[side.label, "time", "calls"], *_operator_cells(each)]
        for side, each in zip(finding.sides, finding.operators, strict=True)
    ]
    rows = [
        [cell for cells in row for cell in cells] for row in itertools.zip_longest(*columns, fillvalue=["", "", ""])
    ]
    return Rendering([labelled("" if index else "operators", line) for index, line in enumerate(table(rows))])
