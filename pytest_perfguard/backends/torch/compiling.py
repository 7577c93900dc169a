"""Watch torch.compile at work, without importing it. All use of dynamo's counters is here."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from ..compilation import Compilation, CompilerActivity


def _dynamo() -> Any:
    return sys.modules.get("torch._dynamo.utils")


def _dynamo_metrics() -> list[Any]:
    return list(_dynamo().get_compilation_metrics()) if _dynamo() else []


def _times_dynamo_gave_up() -> int:
    refusals = _dynamo().counters["unimplemented"] if _dynamo() else {}
    return sum(number for why, number in refusals.items() if _is_limit(why))


def _is_limit(text: object) -> bool:
    return any(words in str(text).lower().replace("_", " ") for words in ("recompile limit", "cache size limit"))


def _add_metric(activity: CompilerActivity, metric: Any) -> None:
    activity.seconds += (metric.duration_us or 0) / 1e6
    if _is_limit(metric.fail_reason):
        activity.gave_up = True
    elif metric.co_name is not None and getattr(metric, "is_forward", True) is not False:
        reason = getattr(metric, "recompile_reason", None)
        activity.compilations.append(Compilation(metric.co_name, str(reason).splitlines()[0] if reason else None))


@contextlib.contextmanager
def watching_dynamo(activity: CompilerActivity) -> Iterator[None]:
    earlier, refusals = _dynamo_metrics(), _times_dynamo_gave_up()
    yield
    seen = set(map(id, earlier))
    for metric in _dynamo_metrics():
        if id(metric) not in seen:
            _add_metric(activity, metric)
    activity.gave_up |= _times_dynamo_gave_up() > refusals
