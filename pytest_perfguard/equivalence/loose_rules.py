"""Rules other than that for each element: a share of the elements, each row's largest one, its cosine, and SNR."""

import math
from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ..arrays.libraries import Array
from ..results import OutputDiff
from ..wording import count
from .chunks import chunks, row_chunks
from .tolerance import GivenTolerances, magnitudes, spread, widened

_MOST_NAMED = 8
_SHORTEST_ROW, _FLATTERING = 8, 3  # An offset counts in rows this long, if it makes them this many times as large.
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 16, 1024  # A sample of this size tells what a wrong answer scores.


class _Agreement(NamedTuple):
    rows: int
    differing: int
    first: list[tuple[int, ...]]  # the indices of a few that differ


def _top1_agreement(reference: Array, candidate: Array) -> _Agreement:
    """Where the reference has a tie, any of its largest will do. The candidate's first counts, as argmax takes it."""
    rows, differing, first = 0, 0, list[tuple[int, ...]]()
    for index, blocks in row_chunks(reference, candidate):
        one, other = (block.astype(np.float64) for block in blocks)
        rows += int(np.count_nonzero(~(np.isnan(one) & np.isnan(other)).all(axis=-1)))  # Padding does not count.
        one, other = (np.nan_to_num(block, nan=-np.inf, copy=False) for block in (one, other))
        chosen = np.take_along_axis(one, other.argmax(axis=-1, keepdims=True), axis=-1)[..., 0]
        differs = chosen < one.max(axis=-1)
        differing += int(np.count_nonzero(differs))
        starts = [part.start for part in index] + [0] * differs.ndim
        for local in np.argwhere(differs)[: _MOST_NAMED - len(first)]:
            first.append(tuple(int(each) + start for each, start in zip(local, starts, strict=False)))
    return _Agreement(rows, differing, first)


def allowed_misses(total: int, least_share: float) -> int:
    return total - math.ceil(total * Fraction(str(least_share)))  # as typed: 0.9 of 10 is 9, and no more


def share_text(missed: int, total: int, given: GivenTolerances) -> str:
    if given.min_top1 is not None:
        return f"top-1 agrees on {total - missed:,} of {count(total, 'row')}; {given.min_top1:.12g} required"
    return f"{total - missed:,} of {total:,} are within it; min_close_share={given.min_close_share:.12g} required"


def with_close_share(output: OutputDiff, total: int, given: GivenTolerances) -> OutputDiff:
    if given.min_close_share is None:
        return output
    return replace(
        output,
        allowed=total if given.pools_shares else allowed_misses(total, given.min_close_share),
        tolerance=f"{output.tolerance or 'exact'}: {share_text(output.outside, total, given)}",
        share=(output.outside, total),
    )


def by_top1(output: OutputDiff, reference: Array, candidate: Array, given: GivenTolerances) -> OutputDiff:
    assert given.min_top1 is not None
    rows, differing, first = _top1_agreement(reference, candidate)
    text = share_text(differing, rows, given)
    if first and first[0]:
        names = [str(index[0]) if len(index) == 1 else str(list(index)) for index in first]
        text += f"; it differs in {'row' if differing == 1 else 'rows'} {', '.join(names)}"
        text += f" and {differing - len(first):,} more" if differing > len(first) else ""
    allowed = rows if given.pools_shares else allowed_misses(rows, given.min_top1)
    output = replace(output, size=rows, outside=differing, allowed=allowed, tolerance=text, share=(differing, rows))
    if output.misplaced:
        return output
    return replace(output, at="", reference="", candidate="", worst_row=first[0][0] if first and first[0] else None)


def _log_norm(parts: Iterable[Array]) -> float:
    """Give log10 of the 2-norm. Each part is scaled first, as squares would overflow or vanish."""
    logs = [
        2 * math.log(largest) + math.log(float(np.square(part / largest).sum()))
        for part in parts
        if (largest := float(part.max()))
    ]
    return float(np.logaddexp.reduce(logs)) / (2 * math.log(10)) if logs else -math.inf


@np.errstate(all="ignore")
def by_snr(output: OutputDiff, reference: Array, candidate: Array, least: float) -> OutputDiff:
    """NaNs and infinities are left out, since their places are checked apart."""
    halves = (widened(other) / 2 - widened(one) / 2 for _, (one, other) in chunks(reference, candidate))
    noise = _log_norm(map(magnitudes, halves)) + math.log10(2)
    signal = _log_norm(magnitudes(part) for _, (part,) in chunks(reference))
    snr = math.inf if noise == -math.inf else 20 * (signal - noise)
    found = f"{math.floor(10 * snr) / 10:.1f}" if math.isfinite(snr) else str(snr)
    text = f"min_snr={least:.12g}; it is {found} dB"
    return replace(output, size=1, outside=int(snr < least), allowed=0, tolerance=text, snr=snr)


def offset_note(reference: Array, given: GivenTolerances) -> str:
    """Adding a constant to a row raises its SNR and its cosine, and changes no softmax."""
    rules = [name for name in ("min_snr", "min_cosine") if getattr(given, name) is not None]
    if not rules or not reference.ndim or reference.shape[-1] < _SHORTEST_ROW:
        return ""
    rows = _sampled_rows(reference)
    with np.errstate(all="ignore"):
        offsets = rows.mean(axis=1, keepdims=True)
        gain = np.linalg.norm(rows) / np.linalg.norm(rows - offsets)
    if not _FLATTERING < gain < math.inf:
        return ""
    return (
        f"an offset of about {float(np.median(offsets.real)):.2g} in its rows flatters {' and '.join(rules)}, by "
        f"{20 * math.log10(gain):.0f} dB; to judge without it, subtract each row's mean in post="
    )


class Cosines(NamedTuple):
    lowest: float
    at: tuple[int, ...]
    below: int
    rows: int


def _unit_rows(block: Array) -> Array:
    rows = widened(block)
    rows[~np.isfinite(rows)] = 0  # their places are checked apart
    largest = np.abs(rows).max(axis=-1, keepdims=True)
    rows /= np.where(largest > 0, largest, 1)  # squares would overflow or vanish
    norms = np.linalg.norm(rows, axis=-1, keepdims=True)
    return rows / np.where(norms > 0, norms, 1)


def _sampled_rows(reference: Array) -> Array:
    rows = np.atleast_2d(reference)
    leading = np.unravel_index(spread(rows.size // rows.shape[-1], _SAMPLED_ROWS), rows.shape[:-1])
    sampled = widened(rows[(*(index[:, None] for index in leading), spread(rows.shape[-1], _SAMPLED_COLUMNS))])
    return np.where(np.isfinite(sampled), sampled, 0)


def cosine_by_chance(reference: Array) -> float:
    """What a wrong answer scores on average: another row, or the right row shuffled, whichever is more."""
    with np.errstate(all="ignore"):
        units = _unit_rows(_sampled_rows(reference))
    shuffled = float(np.mean(np.abs(units.sum(axis=1)) ** 2)) / units.shape[1]
    between_rows = (units @ units.conj().T).real[np.triu_indices(len(units), 1)]
    return max(shuffled, float(between_rows.mean())) if between_rows.size else shuffled


def row_cosines(reference: Array, candidate: Array, least: float) -> Cosines:
    lowest, at, below = np.inf, (0,) * (reference.ndim - 1), 0
    with np.errstate(all="ignore"):
        for index, blocks in row_chunks(reference, candidate):
            one, other = map(_unit_rows, blocks)
            # From the distance, since a dot product of equal rows rounds to just under 1.
            cosines = np.atleast_1d(1 - (np.abs(one - other) ** 2).sum(axis=-1) / 2)
            cosines[np.atleast_1d(one.any(axis=-1) != other.any(axis=-1))] = 0
            below += int(np.count_nonzero(cosines < least))
            if cosines.min() < lowest:
                local = np.unravel_index(cosines.argmin(), cosines.shape)[: len(at)]
                starts = [part.start for part in index] + [0] * len(at)
                lowest, at = (
                    cosines.min(),
                    tuple(int(each) + start for each, start in zip(local, starts, strict=False)),
                )
    return Cosines(float(lowest), at, below, reference.size // reference.shape[-1])
