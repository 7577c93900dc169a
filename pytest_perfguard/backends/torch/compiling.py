"""The backend that runs a module or a function through torch.compile."""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch._dynamo

from ...arrays.cases import Case
from ...arrays.nested import map_leaves
from ...errors import PerfguardError
from ...wording import error_line
from ..base import FunctionRunner
from ..dynamo import OwnShapes
from ..models import FUNCTION, TORCH_MODULE, ModelKind
from ..runners import Binder, Call, OwnChanges, Runner, RuntimeOptions, Setup, WantedOutputs
from .backend import TorchBackend
from .dynamic_axes import dynamic_axes
from .module import ModuleRunner

__tracebackhide__ = True


def _inductor(graph: Any, inputs: Sequence[Any]) -> Any:
    """Inductor's own random numbers are not eager's, so no output with dropout could be compared."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # It imports parts of torch that torch has deprecated.
        return torch._dynamo.lookup_backend("inductor")(graph, inputs, config_patches={"fallback_random": True})


class _CountingBackend:
    """Dynamo keeps compiled code by its backend, so a side with its own never gets another's code."""

    __name__ = "inductor"

    def __init__(self) -> None:
        self.graphs = 0

    def __call__(self, graph: Any, inputs: Sequence[Any]) -> Any:
        compiled = _inductor(graph, inputs)
        self.graphs += 1
        return compiled


class _Compiles(Runner):
    """It comes before the runner of a module or a function among the bases."""

    takes_dynamic = True
    _made: tuple[Callable[..., Any], _CountingBackend, OwnShapes] | None = None

    def _compiled(self) -> tuple[Callable[..., Any], _CountingBackend, OwnShapes]:
        if self._made is None:
            backend = _CountingBackend()
            # With this, our compilations do not count towards the limit of the user's own. Older releases lack it.
            apart = {name: True for name in inspect.signature(torch.compile).parameters if name == "isolate_recompiles"}
            self._made = torch.compile(self.model, backend=backend, **apart), backend, OwnShapes()
        return self._made

    def _callable(self, model: Any) -> Any:
        return self._compiled()[0]

    def _marked(self, case: Case) -> Case:
        """The marks go on new tensors over the same memory, since the given ones may be the user's."""
        marked = {}
        for tensor, _, axes in dynamic_axes(self.model, self.dynamic, case):
            if axes and isinstance(tensor, torch.Tensor):
                marked[id(tensor)] = own = tensor.detach().requires_grad_(tensor.requires_grad)
                torch._dynamo.mark_dynamic(own, list(axes))
        found: Case = map_leaves(lambda leaf: marked.get(id(leaf), leaf), case)
        return found

    def open(self, setup: Setup) -> Binder:
        bind, shapes = super().open(setup), self._compiled()[2]

        def bound(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
            call = bind(args, kwargs)

            @contextlib.contextmanager
            def scope() -> Iterator[OwnChanges | None]:
                with shapes.in_force(), call.scope() as changes:
                    yield changes

            args, kwargs = self._marked(Case(call.args, call.kwargs)) if self.dynamic else (call.args, call.kwargs)
            return replace(call, args=args, kwargs=kwargs, scope=scope)

        return bound

    def verify(self) -> None:
        if not self._compiled()[1].graphs:
            raise PerfguardError(
                "torch.compile has compiled nothing of this side, so eager would be compared with eager. Run with "
                "TORCH_LOGS=graph_breaks to see what it cannot trace, and make sure that nothing switches it off, as "
                "TORCH_COMPILE_DISABLE and torch.compiler.set_stance do."
            )


class _CompiledModule(_Compiles, ModuleRunner):
    pass


class _CompiledFunction(_Compiles, FunctionRunner):
    pass


class TorchCompileBackend(TorchBackend):
    def _device(self) -> Any:
        return None  # A model and its tensors stay where they are.

    def unavailable(self) -> str | None:
        from torch._inductor.cpp_builder import get_cpp_compiler

        try:
            get_cpp_compiler()
        except RuntimeError as error:
            return f"inductor needs a C++ compiler, such as g++, on the PATH or in CXX ({error_line(error)})"
        return None if torch._dynamo.is_dynamo_supported() else "torch.compile does not support this Python"

    def _runner(self, kind: ModelKind, model: Any, outputs: WantedOutputs, options: RuntimeOptions) -> Runner | None:
        if kind == TORCH_MODULE:
            return _CompiledModule(model, None, outputs)
        return _CompiledFunction(model, self, outputs) if kind == FUNCTION else None
