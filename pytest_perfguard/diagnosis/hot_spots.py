"""After a speed failure, find where the slow side spends its time."""

import marshal
from dataclasses import dataclass
from typing import NamedTuple

from ..arrays.cases import Case
from ..findings import Attachment, Finding
from ..log import logger
from ..own_code import is_our_file
from ..running.profiling import BUILT_IN, Profile, take_profile
from ..running.runtime import Deadline
from ..running.side import Side

_SECONDS = 0.2
_SLOWEST_CALL = 5.0
_MOST_SPOTS = 4
_LEAST_SHARE = 0.02


class HotSpot(NamedTuple):
    share: float  # of the time, without what it calls
    calls: float  # for one call of the side
    function: str
    file: str | None
    line: int


@dataclass(frozen=True)
class HotSpots(Finding):
    spots: tuple[HotSpot, ...]
    profile: bytes  # in pstats' format

    @property
    def attachment(self) -> Attachment:
        return Attachment("the profile", "profile.prof", self.profile)


def _hottest(profile: Profile) -> tuple[HotSpot, ...]:
    total = sum(own_seconds for _, _, own_seconds, _, _ in profile.stats.values()) or 1
    spots = []
    for (file, line, name), (_, calls, own_seconds, _, callers) in profile.stats.items():
        is_built_in = file == BUILT_IN
        is_users = ("_lsprof" not in name and bool(callers)) if is_built_in else not is_our_file(file)
        if is_users and own_seconds >= _LEAST_SHARE * total:
            spots.append(HotSpot(own_seconds / total, calls / profile.runs, name, None if is_built_in else file, line))
    return tuple(sorted(spots, key=lambda spot: -spot.share)[:_MOST_SPOTS])


def find_hot_spots(side: Side, case: Case, seconds_per_call: float, deadline: Deadline) -> list[Finding]:
    if seconds_per_call > _SLOWEST_CALL or not deadline.allows(seconds_per_call):
        return []
    try:
        profile = take_profile(side, case, min(_SECONDS, deadline.seconds))
        return [HotSpots(_hottest(profile), marshal.dumps(profile.stats))]
    except Exception:
        logger.warning("the %s could not be profiled", side.name.label, exc_info=True)
        return []
