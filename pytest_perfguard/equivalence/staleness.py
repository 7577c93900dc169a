"""Find what a candidate left as it was, to the bit, when its input and the reference's answer changed."""

from ..arrays.fingerprints import fingerprint
from .judge import Score
from .leaves import Compared
from .scan import are_same


def only_reference_moved(before: tuple[object, object], after: tuple[object, object]) -> bool:
    """Each pair holds the reference's value and the candidate's."""
    return fingerprint(before[1]) == fingerprint(after[1]) and fingerprint(before[0]) != fingerprint(after[0])


def _is_stale(before: Compared, after: Compared) -> bool:
    if before.numeric is None or after.numeric is None or before.numeric[0].shape != after.numeric[0].shape:
        return only_reference_moved(before.pair[1:3], after.pair[1:3])
    stale = are_same(before.numeric[1], after.numeric[1]) & ~are_same(before.numeric[0], after.numeric[0])
    # The moved inputs may be outside the candidate's domain. Its answer is then wrong all over, and the same as
    # before only here and there.
    return after.agreeing_in(stale).output.ok and not after.agreeing_in(~stale).output.ok


def has_stale_output(before: Score, after: Score) -> bool:
    """True if an output misses its tolerance through the elements at which only the reference moved, and no others."""
    earlier = {leaf.output.path: leaf for leaf in before.leaves}
    failing = (leaf for leaf in after.leaves if not leaf.output.ok and leaf.output.path in earlier)
    return any(_is_stale(earlier[leaf.output.path], leaf) for leaf in failing)
