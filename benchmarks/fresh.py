"""Bugs found by each choice of vary, among cases that were written without knowledge of the varied inputs."""

import contextlib
import inspect
import tempfile
import warnings
from collections.abc import Callable
from types import ModuleType

from common import print_table
from fresh_cases import mutants_a, mutants_b, reports

from pytest_perfguard import PerfguardError, compare

Side = Callable[..., object]
# This gives the two sides, the input that a user would write first, and one that shows the bug.
Bug = Callable[[], tuple[Side, Side, tuple[object, ...], tuple[object, ...]]]
SOURCES = {"Mutants": (mutants_a, mutants_b), "Public reports": (reports,)}
CHOICES: list[bool | str] = [False, True, "wide"]


def bugs_in(*modules: ModuleType) -> list[Bug]:
    return [
        function
        for module in modules
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and not name.startswith("_")
    ]


def headline(bug: Bug, vary: bool | str) -> str | None:
    """Give None if the check passes, or if it refuses to run."""
    reference, candidate, first, _ = bug()
    try:
        compare(reference, candidate, *first, vary=vary, diagnosis_budget=0)
    except PerfguardError:
        return None
    except Exception as error:
        lines = [*str(error).splitlines(), *"\n".join(getattr(error, "__notes__", ())).splitlines()]
        return next((line.strip() for line in lines if "on a varied input" in line), lines[0])
    return None


def main() -> None:
    warnings.simplefilter("ignore")
    rows = []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for source, modules in SOURCES.items():
            found = {bug.__name__: [headline(bug, vary) for vary in CHOICES] for bug in bugs_in(*modules)}
            rows.append([source, len(found), *(sum(map(bool, each)) for each in zip(*found.values(), strict=True))])
            for name, headlines in found.items():
                pairs = zip(CHOICES, headlines, strict=True)
                print(f"{name}:", next((f"vary={vary}: {line}" for vary, line in pairs if line), "MISSED"))
    print_table("Bugs found", ["Source", "Bugs", *(f"`vary={vary!r}`" for vary in CHOICES)], rows)


if __name__ == "__main__":
    main()
