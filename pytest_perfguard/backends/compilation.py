"""What a compiler was seen to do."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Compilation(NamedTuple):
    function: str
    reason: str | None = None


@dataclass
class CompilerActivity:
    compilations: list[Compilation] = field(default_factory=list)
    seconds: float = 0.0
    gave_up: bool = False  # it hit its limit, and runs the function eagerly from then on
