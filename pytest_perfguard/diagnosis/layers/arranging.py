"""Give one side's value the layout of the other's."""

import itertools

import numpy as np

from ...arrays.libraries import Array
from .sketches import distance, is_transposed

_MOST_AXES = 6


def axis_order(value: Array, like: Array) -> tuple[int, ...] | None:
    """For the axes of ``value`` that are longer than 1. None where a reshape alone comes clearly nearer."""
    value, like = np.squeeze(value), np.squeeze(like)
    if not is_transposed(value.shape, like.shape) or value.ndim > _MOST_AXES:
        return None
    orders = [
        order for order in itertools.permutations(range(value.ndim)) if value.transpose(order).shape == like.shape
    ]
    best, least = None, np.inf
    for order in [*orders, None]:
        if (apart := distance(value.transpose(order) if order else value.reshape(like.shape), like)) < 0.7 * least:
            best, least = order, apart
    return best


def arranged_like(value: Array, like: Array) -> Array:
    """One of another size stays as it is."""
    if value.size != like.size:
        return value
    order = axis_order(value, like)
    return (np.squeeze(value).transpose(order) if order else value).reshape(like.shape)
