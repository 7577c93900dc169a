"""Bugs found and false alarms with vary=True, beside assert_allclose on the example."""

import contextlib
import statistics
import tempfile
import time
import warnings

import numpy as np
from common import print_table
from varied_cases import Case, bugs, honest

from pytest_perfguard import compare
from pytest_perfguard.arrays.to_numpy import to_host
from pytest_perfguard.backends.runners import Setup
from pytest_perfguard.backends.sides import runner_for


def peer_fails(case: Case) -> bool:
    reference, candidate = (to_host(runner_for(side, "side").open(Setup())(case[2:], {}).run()) for side in case[:2])
    try:
        np.testing.assert_allclose(
            np.squeeze(np.float64(np.real(candidate))), np.squeeze(np.float64(np.real(reference))), 1e-4, 1e-5
        )
    except AssertionError:
        return True
    return False


def ours(case: Case) -> tuple[str | None, float]:
    """The failure's headline, if there is one, and the seconds."""
    start = time.perf_counter()
    try:
        compare(*case, vary=True)
    except Exception as error:
        return "\n".join(
            [str(error).partition("\n")[0], *getattr(error, "__notes__", ())[-2:-1]]
        ), time.perf_counter() - start
    return None, time.perf_counter() - start


def main() -> None:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        peers = [sum(map(peer_fails, cases.values())) for cases in (bugs(), honest())]
        honest_cases = honest()
        for case in honest_cases.values():  # exports and imports are not part of the time
            with contextlib.suppress(AssertionError):
                compare(*case)
        found, alarms = ({name: ours(case) for name, case in cases.items()} for cases in (bugs(), honest_cases))
    counts = [f"{sum(bool(headline) for headline, _ in each.values())} of {len(each)}" for each in (found, alarms)]
    seconds = [each for _, each in alarms.values()]
    rows = [
        ["`vary=True`", *counts, f"{statistics.median(seconds):.2f} / {max(seconds):.1f}"],
        ["`assert_allclose` on the example", f"{peers[0]} of {len(found)}", f"{peers[1]} of {len(alarms)}", ""],
    ]
    print_table("Varied inputs", ["Method", "Bugs found", "False alarms", "Seconds for a pass, median / most"], rows)
    for name, (headline, _) in found.items():
        print(f"{name}: {headline or 'MISSED'}")
    for name, (headline, _) in alarms.items():
        if headline:
            print(f"FALSE ALARM, {name}: {headline}")


if __name__ == "__main__":
    main()
