"""The findings of the gate against another revision."""

from ...checks.regression import NewCheck, SameSource, VariesByProcess
from ..rendering import Rendering, render


@render.register
def _new_check(finding: NewCheck) -> Rendering:
    return Rendering(figures={"new": finding.reason})


@render.register
def _varies_by_process(finding: VariesByProcess) -> Rendering:
    warning = (
        f"outputs were not compared with those of the {finding.side.label}, which differ from one process to the "
        "next. Seed what the test builds, or pass check=False."
    )
    return Rendering(warnings=[warning])


@render.register
def _same_source(finding: SameSource) -> Rendering:
    return Rendering(notes=["no module of the project was imported, so both revisions ran the same Python code"])
