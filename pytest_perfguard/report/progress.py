"""How far a long check is."""

from ..running.runtime import InputsTried, SettingsTried, Step, WaitingForTurn
from ..wording import count, times


def progress_text(step: Step, seconds: float) -> str:
    if isinstance(step, WaitingForTurn):
        return f"waiting for another process on this machine to finish timing ({seconds:.0f} s so far)"
    if isinstance(step, InputsTried):
        return f"varying for {seconds:.0f} s: tried {step.tried} of {step.total} inputs"
    if isinstance(step, SettingsTried):
        state = f"tried {step.tried:,} of {step.total:,} settings"
    else:
        state = f"{count(step.pairs, 'pair')}, about {times(step.ratio)}"
    return f"timing for {seconds:.0f} s: {state}"
