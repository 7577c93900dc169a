"""What a reviewer asks of a run. The page and the Markdown give the same answers."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..errors import PerfguardError
from ..results import difference_text
from ..wording import brief, count, quoted, readable, some, times
from .records import ByCase, CheckRecord, JsonNumber, ResultRecord
from .summary import RunRecords, status_of

BY_URGENCY = ("failed", "inconclusive", "new", "xfailed", "caught", "measured", "passed")
_PROCESS_BIAS = 1.05  # The same code can differ by a few percent between two processes.


class Item(NamedTuple):
    """An entry of a list: one of the user's names, our own words, and then more of the user's."""

    name: str
    words: str
    quote: str = ""


def by_urgency(records: Iterable[CheckRecord]) -> list[CheckRecord]:
    """Checks that need no attention stay in the order of the run."""
    return sorted(records, key=lambda each: min(BY_URGENCY.index(status_of(each)), BY_URGENCY.index("xfailed")))


def revision_of(run: RunRecords) -> str:
    is_named_by_it = not run.against_commit or run.against_commit.startswith(run.against or "")
    return f"{run.against}" + ("" if is_named_by_it else f", which was commit {(run.against_commit or '')[:10]}")


def _clear_changes(run: RunRecords) -> list[tuple[float, str]]:
    """The speedup and the name of each gate that passed, and whose interval lies clear of 1."""
    found = []
    for record in run.named_apart:
        timing = record["timing"]
        if record["against"] and record["kind"] == "pass" and timing and timing["interval"] and timing["speedup"]:
            low, high = map(float, timing["interval"])
            if low > _PROCESS_BIAS or high < 1 / _PROCESS_BIAS:
                found.append((timing["speedup"], readable(record["name"])))
    return sorted(found, key=lambda each: each[0])


def slower(run: RunRecords) -> list[Item]:
    return [Item(name, f"is {times(1 / by)} slower, and passed") for by, name in _clear_changes(run) if by < 1]


def faster(run: RunRecords) -> list[Item]:
    return [Item(name, f"is {times(by)} faster") for by, name in reversed(_clear_changes(run)) if by > 1]


def errors(run: RunRecords) -> list[Item]:
    """The tests in which a check could not run. They have no row, or only those of their earlier checks."""
    failures = (each for each in run.other_failures if each["reason"].startswith(PerfguardError.__name__))
    return [Item(readable(each["test"]), "could not be checked:", each["reason"]) for each in failures]


def undecided(run: RunRecords) -> list[Item]:
    records = (each for each in run.named_apart if status_of(each) == "inconclusive")
    return [Item(readable(each["name"]), "is undecided:", each["advice"] or "") for each in records]


def warned(run: RunRecords) -> list[Item]:
    records = (each for each in run.named_apart if status_of(each) in ("passed", "measured"))
    return [Item(readable(each["name"]), "warns:", text) for each in records for text in each["warnings"]]


def new_checks(run: RunRecords) -> list[Item]:
    words = "is new, and was not gated. The old revision cannot run it:"
    return [Item(readable(each["name"]), words, each["new"]) for each in run.named_apart if each["new"]]


def skipped(run: RunRecords) -> list[Item]:
    by_reason: dict[str, list[str]] = {}
    on_backends = ((each["test"], f"{each['backend']}: {each['reason']}") for each in run.skips)
    for test, reason in [*on_backends, *((each["test"], each["reason"]) for each in run.other_skips)]:
        by_reason.setdefault(reason, []).append(readable(test))
    return [Item(some(tests, 20), "skipped:", reason) for reason, tests in by_reason.items()]


def limits_of(record: ResultRecord) -> list[tuple[str, str]]:
    """Give each figure with the limit that judges it."""
    return [(each["figure"] or "not measured", each["limit"]) for each in record["judged"]]


def particulars(record: ResultRecord) -> Iterator[str]:
    """What a reader has to know about a check, beyond its verdict."""
    yield from record["marks"]
    if record["changes"]:
        yield f"{count(record['changes'], 'change')} compared"
    if record["waived"]:
        yield f"{count(len(record['waived']), 'output')} waived ({some(record['waived'], 3)})"
    if record["excused"]:
        yield f"{count(record['excused'], 'element')} excused"


def _distance_text(unit: str, value: JsonNumber) -> str:
    number = float(value)
    return {"snr": f"{number:.1f} dB", "cosine": f"{number:.6f}"}.get(unit) or difference_text(number)


def furthest_cases(by_case: ByCase) -> list[list[str]]:
    return [[brief(name), _distance_text(by_case["unit"], value)] for name, value in by_case["furthest"]]


def command_for(test: str, flags: Iterable[str]) -> str:
    """pytest takes the id only as it has escaped it."""
    return " ".join(["pytest", quoted(test), *flags])
