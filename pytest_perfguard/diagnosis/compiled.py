"""Find the stage of torch.compile that brings a mismatch."""

from dataclasses import dataclass
from typing import Literal, get_args

from ..backends import dynamo
from ..comparison.evidence import unasked, with_evidence
from ..comparison.outputs import OutputComparison
from ..comparison.pair import SidePair
from ..equivalence.judge import judge
from ..findings import Finding, SideName
from ..log import logger
from ..running.profiling import take_profile
from ..running.runtime import Deadline
from ..running.side import Side


@dataclass(frozen=True)
class InCompiler(Finding):
    """The side agrees when it is not compiled."""

    side: SideName
    stage: dynamo.CompilerStage | Literal["backend"] | None  # It is None if the time ran out.


def _agrees(pair: SidePair[Side], comparison: OutputComparison, stage: dynamo.CompilerStage) -> bool:
    assert comparison.score
    reference, case = comparison.score.runs[0], comparison.case
    with unasked(), dynamo.compiling_up_to(stage):
        candidate = pair.run_candidate(case, reference)
    return with_evidence(pair, case, judge(reference, candidate, pair.rules)).ok


def compiler_stage(pair: SidePair[Side], comparison: OutputComparison, deadline: Deadline) -> InCompiler | None:
    """Run the candidate through ever more of the compiler. Each stage traces it anew, and cannot be interrupted."""
    name, case = pair.candidate.name, comparison.case
    if not (dynamo.has_compiled() and deadline.allows(2 * comparison.seconds)):
        return None
    try:
        if not (take_profile(pair.candidate, case).mentions("torch._dynamo") and _agrees(pair, comparison, "off")):
            return None
        for stage in get_args(dynamo.CompilerStage)[1:]:
            if deadline.has_passed():
                return InCompiler(name, None)
            if not _agrees(pair, comparison, stage):
                return InCompiler(name, stage)
    except Exception:
        logger.warning("the search for the stage of torch.compile broke off", exc_info=True)
        return None
    return InCompiler(name, "backend")
