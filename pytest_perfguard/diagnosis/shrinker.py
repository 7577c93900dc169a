"""Make a failure smaller: fewer of its parts, or less of it."""

import math
from collections.abc import Callable


def fewest(size: int, suspect: int, fails: Callable[[list[int]], bool], has_time: Callable[[], bool]) -> list[int]:
    """Try the suspect alone and with a neighbour, then drop ever smaller runs of parts."""
    for guess in ([suspect], sorted({suspect, (suspect + 1) % size})):
        if len(guess) < size and fails(guess):
            return guess
    kept, run = list(range(size)), math.ceil(size / 2)
    while has_time() and len(kept) > 1:
        start = 0
        while start < len(kept) and has_time():
            rest = kept[:start] + kept[start + run :]
            if rest and fails(rest):
                kept = rest
            else:
                start += run
        if run == 1:
            break
        run = math.ceil(run / 2)
    return kept


def least(top: int, fails: Callable[[int], bool], has_time: Callable[[], bool]) -> int:
    """A level from 1 on that fails, while the one below it does not. ``top`` is known to fail."""
    passing, failing, level = 0, top, 1
    while failing - passing > 1 and has_time():
        passing, failing = (passing, level) if fails(level) else (level, failing)
        level = (passing + failing) // 2
    return failing
