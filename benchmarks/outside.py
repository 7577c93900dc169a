"""Verdicts on about a thousand pairs that others wrote, with the defaults and with `vary=True`."""

import argparse
import contextlib
import json
import logging
import tempfile
import textwrap
import time
import warnings
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import torch
from common import print_table
from outside_classes import CLASSES
from outside_pairs import Pair, pairs
from threadpoolctl import threadpool_limits

from pytest_perfguard import PerfguardError, PerfguardFailure, compare

MODES = {"defaults": "With the defaults", "vary": "With `vary=True`", "wide": 'With `vary="wide"`'}
BEYOND_TRUE = ["masks", "integers", "scalars"]
# This operator writes wherever its indices point, so a negative one would corrupt the process.
TRUSTS_ITS_INDICES = "max_pool2d_with_indices_backward"
COLUMNS = ("Passes", "Errors", "Real, found", "Real, LOST", "False alarms", "Not classed")
FIRST_LINES = 4


class Outcome(NamedTuple):
    verdict: str
    message: str
    seconds: float


Outcomes = dict[str, dict[str, Outcome]]  # by the pair's id and the mode


def check(pair: Pair, vary: bool | list[str]) -> Outcome:
    verdict, message, start = "pass", "", time.perf_counter()
    try:
        sides = pair.reference, pair.candidate
        compare(*sides, *pair.args, kwargs=pair.kwargs, grad=pair.grad, vary=vary, diagnosis_budget=0)
    except PerfguardFailure as failure:
        verdict, message = "fail", str(failure)
    except Exception as error:
        notes = "\n".join(getattr(error, "__notes__", ()))
        # A varied input that only the candidate refuses is a failure, though the exception keeps its type.
        refused = "candidate" in notes and "varied input" in notes and not isinstance(error, PerfguardError)
        verdict, message = "fail" if refused else "error", f"{type(error).__name__}: {error}\n{notes}"
    # The line about the unwritten bundle names a temporary folder, which would make two dumps differ.
    lines = [line for line in message.splitlines() if Path.cwd().name not in line]
    return Outcome(verdict, "\n".join(lines), round(time.perf_counter() - start, 3))


def check_each_way(pair: Pair) -> dict[str, Outcome]:
    """The wide kinds include those of True, so only the others are run for them."""

    def further(vary: bool | list[str], so_far: Outcome) -> Outcome:
        outcome = check(pair, vary)
        return so_far if "vary found no input" in outcome.message else outcome

    defaults = check(pair, False)
    varied = further(True, defaults)
    goes_on = varied.verdict == "pass" and TRUSTS_ITS_INDICES not in pair.id
    return {"defaults": defaults, "vary": varied, "wide": further(BEYOND_TRUE, varied) if goes_on else varied}


def run(seed: int, only: list[str]) -> Outcomes:
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), threadpool_limits(1):
        # No option switches bundles off, but none can be written where a file has their folder's name.
        Path(".perfguard").touch()
        return {pair.id: check_each_way(pair) for pair in pairs(seed, only)}


def column(pair_id: str, mode: str, verdict: str) -> str:
    known = CLASSES.get(pair_id)
    if known and list(MODES).index(mode) < list(MODES).index(known.first_mode):
        known = None
    if verdict == "error":
        return "Errors"
    if verdict == "pass":
        return "Real, LOST" if known and known.real else "Passes"
    if known is None:
        return "Not classed"
    return "Real, found" if known.real else "False alarms"


def print_figures(outcomes: Outcomes, mode: str) -> None:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for pair_id, by_mode in outcomes.items():
        counts[pair_id.partition("/")[0]][column(pair_id, mode, by_mode[mode].verdict)] += 1
    counts["total"] = sum(counts.values(), Counter())
    rows = [[source, count.total(), *(count[each] for each in COLUMNS)] for source, count in counts.items()]
    print_table(MODES[mode], ["Source", "Pairs", *COLUMNS], rows)


def print_pairs(outcomes: Outcomes, wanted: str, verbose: bool) -> None:
    """List the pairs of one column, each under the first mode that puts it there."""
    entries = []
    for pair_id, by_mode in outcomes.items():
        mode = next((each for each in MODES if column(pair_id, each, by_mode[each].verdict) == wanted), None)
        if mode is None:
            continue
        explained = wanted not in ("Errors", "Not classed")
        entries.append(f"{pair_id} ({mode})" + (f": {CLASSES[pair_id].cause}" if explained else ""))
        shown = None if verbose else 0 if explained else FIRST_LINES
        entries += [textwrap.indent(line, "    ") for line in by_mode[mode].message.splitlines()[:shown]]
    if entries:
        print(f"\n{wanted}:", *entries, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", default=[], metavar="SUBSTRING", help="of a pair's id; repeatable")
    parser.add_argument("--verbose", action="store_true", help="print whole messages, of real differences too")
    parser.add_argument("--json", type=Path, metavar="FILE", help="dump each pair's verdicts, messages and seconds")
    parser.add_argument("--seed", type=int, default=0, help="draw other samples; the classes were made with 0")
    options = parser.parse_args()
    start = time.perf_counter()
    outcomes = run(options.seed, options.only)
    if not outcomes:
        parser.error("no pair's id holds such a substring")
    if options.json:
        dump = [{"id": key} | {mode: each[mode]._asdict() for mode in MODES} for key, each in outcomes.items()]
        options.json.write_text(json.dumps(dump, indent=1) + "\n")
    for wanted in COLUMNS[1:]:
        if options.verbose or wanted != "Real, found":
            print_pairs(outcomes, wanted, options.verbose)
    for mode in MODES:
        print_figures(outcomes, mode)
    print(f"\nThe classes are model-labelled. The run took {time.perf_counter() - start:.0f} s.")
    if options.seed:
        print("They were made with seed 0, so read the messages before you trust a class or a loss.")


if __name__ == "__main__":
    main()
