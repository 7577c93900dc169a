"""Per-row cosine similarity, for embeddings and quantised models."""

from typing import NamedTuple

import numpy as np

from ..arrays.libraries import Array
from .chunks import row_chunks
from .tolerance import spread, widened

_SAMPLED_ROWS, _SAMPLED_COLUMNS = 16, 1024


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


def cosine_by_chance(reference: Array) -> float:
    """What a wrong answer scores on average: another row, or the right row shuffled, whichever is more."""
    rows = np.atleast_2d(reference)
    leading = np.unravel_index(spread(rows.size // rows.shape[-1], _SAMPLED_ROWS), rows.shape[:-1])
    with np.errstate(all="ignore"):
        units = _unit_rows(rows[(*(index[:, None] for index in leading), spread(rows.shape[-1], _SAMPLED_COLUMNS))])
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
