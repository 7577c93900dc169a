"""Gather a check's findings into its conclusion."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from ...backends.state import limit_threads
from ...findings import Finding
from ...running.inputs import Inputs, as_given
from ...running.side import Side
from ...running.side_findings import ExportedModel, Raised, SideRaisedError
from .check import Case, Check, Conclusion


def _about_sides(sides: Sequence[Side]) -> Iterator[Finding]:
    for side in sides[-2:]:  # scaling has one for each size
        yield from side.findings()
        if exported := side.runner.exported():
            yield ExportedModel("candidate" if side is sides[-1] else "reference", exported)


def conclude(
    check: Check, case: Case, sides: Sequence[Side], find: Callable[[Inputs], Iterable[Finding]]
) -> Conclusion:
    """Run ``find`` on a copy of the inputs, and close the sides. An exception from a side is the last finding."""
    __tracebackhide__ = True
    inputs = as_given((case.args, dict(case.options.kwargs)))
    findings = []
    try:
        with limit_threads(case.options.threads):
            for finding in find(inputs):
                findings.append(finding)  # one by one, so that those before an exception stay
    except SideRaisedError as raised:
        findings.append(Raised(raised.side, raised.error))
    except RuntimeError as error:
        if isinstance(error.__cause__, StopIteration):  # from post=, say; Python lets none out of a generator
            raise error.__cause__ from None
        raise
    finally:
        for side in sides:
            side.close()
    return Conclusion(
        case,
        inputs,
        sides=tuple(side.name for side in sides),
        backends=tuple(side.name.backend for side in sides if side.name.backend),
        limits=check.limits_in(case.options),
        is_comparison=check.is_comparison,
        findings=(*findings, *_about_sides(sides)),
    )
