"""What torch.compile has done, and its limits. All use of dynamo's records and settings is here.

Nothing here imports torch, since a side may use it for the first time in any call.
"""

import contextlib
import os
import re
import sys
from collections.abc import Collection, Iterator
from types import CodeType
from typing import Any, Literal, NamedTuple

# Each stage does what the one before it does, and more. The user's own backend comes after the last.
CompilerStage = Literal["off", "dynamo", "AOTAutograd"]
Function = tuple[str, int, str]  # These are its file, its first line and its name.

_NO_LIMIT = 2**31 - 1
_LIFTED = {"recompile_limit": _NO_LIMIT, "accumulated_recompile_limit": _NO_LIMIT, "suppress_errors": False}


class Compilation(NamedTuple):
    function: str
    reason: str | None = None  # A function that is compiled again has this.
    place: str | None = None


class GraphBreak(NamedTuple):
    place: str
    reason: str
    skips_function: bool  # If so, the whole function runs eagerly.


class Work(NamedTuple):
    compilations: list[Compilation]
    seconds: float
    gave_up: bool  # True if dynamo has hit its limit for a function, and now runs it eagerly.
    has_skipped: bool  # True if it has dropped a function for that or any other reason.


def _module(name: str) -> Any:
    """Give None until dynamo has been imported."""
    return sys.modules.get(f"torch._dynamo.{name}") if "torch._dynamo.pgo" in sys.modules else None


def _metrics() -> list[Any]:
    """Dynamo keeps the last 64."""
    return list(utils.get_compilation_metrics()) if (utils := _module("utils")) else []


def _codes() -> list[CodeType]:
    seen = frames.input_codes.seen if (frames := _module("convert_frame")) else ()
    return [code for reference in seen if (code := reference())]


def has_compiled() -> bool:
    return bool(_codes())


def recompile_limit() -> int:
    return int(_module("config").recompile_limit)


def _place(file: str, line: int | None) -> str:
    return f"{os.path.basename(file)}:{line}"  # noqa: PTH119


def _first_line(text: object) -> str:
    return str(text).strip().partition("\n")[0]


def _compilation(metric: Any) -> Compilation:
    reason = metric.recompile_reason and re.sub(r"^\d+/\d+: ", "", _first_line(metric.recompile_reason))
    name = re.sub(r"^torch_dynamo_resume_in_(.*)_at_\d+$", r"the rest of \1", metric.co_name)
    return Compilation(name, reason or None, _place(metric.co_filename, metric.co_firstlineno))


def _is_limit(text: object) -> bool:
    return any(words in str(text).lower().replace("_", " ") for words in ("recompile limit", "cache size limit"))


def _times_given_up() -> int:
    counts = utils.counters["unimplemented"] if (utils := _module("utils")) else {}
    return sum(number for why, number in counts.items() if _is_limit(why))


def _is_forward(metric: Any) -> bool:
    return metric.co_name is not None and metric.is_forward is not False


class Watch:
    """What dynamo does from now on."""

    def __init__(self) -> None:
        self._earlier, self._given_up = _metrics(), _times_given_up()

    def work(self) -> Work:
        seen = set(map(id, self._earlier))
        new = [metric for metric in _metrics() if id(metric) not in seen]
        failures = [metric.fail_reason for metric in new if metric.fail_reason]
        gave_up = any(map(_is_limit, failures)) or _times_given_up() > self._given_up
        done = [_compilation(metric) for metric in new if _is_forward(metric) and not _is_limit(metric.fail_reason)]
        return Work(done, sum(metric.duration_us or 0 for metric in new) / 1e6, gave_up, gave_up or bool(failures))


def take_back_surrenders() -> None:
    """Once a function has hit the limit, or failed to compile for one input, dynamo runs it eagerly without a word.

    It now tries each such function again. Outside ``limits_lifted`` it comes to the same end as before.
    """
    for code in _codes():
        frames = sys.modules["torch._C"]._dynamo.eval_frame
        if frames._debug_get_cache_entry_list(code):
            usual = frames._FrameAction.DEFAULT
            frames.set_code_exec_strategy(code, frames._FrameExecStrategy(usual, usual))


def limits_lifted() -> contextlib.AbstractContextManager[object]:
    """In this context, dynamo neither gives up after some compilations, nor hides an error by running eagerly."""
    return config.patch(_LIFTED) if (config := _module("config")) else contextlib.nullcontext()


@contextlib.contextmanager
def compiling_up_to(stage: CompilerStage) -> Iterator[None]:
    stance = {"off": ("force_eager", None), "dynamo": ("default", "eager"), "AOTAutograd": ("default", "aot_eager")}
    name, backend = stance[stage]
    with sys.modules["torch"].compiler.set_stance(name, force_backend=backend):
        yield


class OwnShapes:
    """Dynamo remembers the shapes that each function has met, and makes an axis dynamic once it has changed.

    A side with its own memory of them is compiled alike in any order of tests, and changes nothing for the user.
    """

    def __init__(self) -> None:
        self._state: object = None

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        memory = _module("pgo")
        users, memory._CODE_STATE = memory._CODE_STATE, self._state
        try:
            yield
        finally:
            self._state, memory._CODE_STATE = memory._CODE_STATE, users


def _lines_of(functions: Collection[Function]) -> set[tuple[str, int | None]]:
    """All modules of torch's own go through one function of dynamo's, so that says nothing about a side."""
    ran = (code for code in _codes() if (code.co_filename, code.co_firstlineno, code.co_name) in functions)
    theirs = _module("external_utils").__file__
    return {(code.co_filename, line) for code in ran if code.co_filename != theirs for *_, line in code.co_lines()}


def graph_breaks_in(functions: Collection[Function]) -> list[GraphBreak]:
    """Give those in functions that have run. They may have been compiled before the check began."""
    lines, found = _lines_of(functions), dict[str, GraphBreak]()
    for each in _module("utils").graph_break_reasons:
        if frame := next((at for at in reversed(each.user_stack) if (at.filename, at.lineno) in lines), None):
            reason = "a branch on a tensor's value" if each.reason.startswith("generic_jump") else each.reason
            place = _place(frame.filename, frame.lineno)
            found[place] = GraphBreak(place, _first_line(reason), skips_function=False)
    for metric in _metrics():
        if (at := (metric.fail_user_frame_filename, metric.fail_user_frame_lineno)) in lines:
            found[_place(*at)] = GraphBreak(_place(*at), _first_line(metric.fail_reason), skips_function=True)
    return list(found.values())


def recompilations_of(functions: Collection[Function]) -> list[Compilation]:
    found = {function: list[Compilation]() for function in functions}
    for metric in _metrics():
        if (function := (metric.co_filename, metric.co_firstlineno, metric.co_name)) in found:
            # Dynamo's records outlast a reset, after which a function has a first compilation again.
            found[function] = [*found[function], _compilation(metric)] if metric.recompile_reason else []
    return [each for of_function in found.values() for each in of_function]
