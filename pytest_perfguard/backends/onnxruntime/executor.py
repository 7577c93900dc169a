"""Run ONNX models in onnxruntime's sessions."""

import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, cast

import onnxruntime

from ...caches import cached
from ...errors import PerfguardError, UnsupportedModelError
from ...wording import error_line
from ..onnx.executor import Executor, Form, Launcher
from ..onnx.runners import GraphRunner
from ..onnx_model import OnnxModel
from ..runners import Call, OperatorSeconds, Runner, RuntimeOptions
from .calls import FixedBinding, bound_call, host_call
from .load_options import Providers, session_options
from .optimiser import forms_of
from .profiling import operator_seconds, peak_bytes
from .sessions import describe_session, inputs_of
from .settings import CPU, CUDA, IN_CUDA_MEMORY, describe_settings

_RECORD_PLACES = "session.record_ep_graph_assignment_info"
_GRAPH_OPTIONS = "enable_cuda_graph", "cuda_graph_enable"  # These are CUDA's and TensorRT's.
_NO_OPTIONS = RuntimeOptions()


@cached()
def _bindings() -> weakref.WeakKeyDictionary[Any, FixedBinding]:
    """A session that the user made keeps its graph from one check to the next."""
    return weakref.WeakKeyDictionary()


class SessionExecutor(Executor):
    def __init__(self, session: Any, model: OnnxModel | None = None, providers: Sequence[str] | None = None) -> None:
        """The session has to stay on ``providers``, or by default on the first provider that it has now."""
        if model:
            self.model = model
        self._session, self._providers = session, providers or session.get_providers()[:1]
        self.provider = self._providers[0]
        self._settings = describe_settings(session)
        self.inputs = inputs_of(session)
        self.output_names = [output.name for output in session.get_outputs()]
        options = session.get_provider_options().get(self.provider, {})
        self._device_id = int(options.get("device_id", 0))
        has_graph = any(
            name.endswith(_GRAPH_OPTIONS) and value in ("1", "True", "true") for name, value in options.items()
        )
        self._fixed = _bindings().setdefault(session, FixedBinding("cuda", self._device_id)) if has_graph else None

    @functools.cached_property
    def model(self) -> OnnxModel:  # type: ignore[override]
        """The model of a session that the user made is read only if diagnosis needs it."""
        return describe_session(self._session)[0]

    def float64_launcher(self) -> Launcher:
        return launch_session

    def call(self, feed: dict[str, Any], names: list[str], transfers: bool) -> Call:
        if self._fixed:
            return self._fixed.call(self._session, feed, names, transfers)
        if transfers or self.provider not in IN_CUDA_MEMORY:
            return host_call(self._session, feed, names)
        return bound_call(self._session, feed, names, "cuda", self._device_id)

    def verify(self) -> None:
        # onnxruntime can fall back to the CPU without raising, both when a session is made and during a run.
        active = self._session.get_providers()
        if lost := [name for name in self._providers if name not in active]:
            raise PerfguardError(
                f"onnxruntime fell back from {lost[0]} to {', '.join(active)}. Check that its build matches "
                "the installed driver and libraries, such as CUDA and cuDNN; `perfguard backends` says more."
            )

    def peak_bytes(self, feed: dict[str, Any]) -> int | None:
        return peak_bytes(self.model, self._settings, feed) if self.provider == CPU else None

    def forms(self) -> Iterator[Form]:
        return forms_of(self.model, self._settings, SessionExecutor)

    def operator_seconds(self, feed: dict[str, Any], runs: int) -> OperatorSeconds:
        return operator_seconds(self.model, self._settings, feed, runs)

    def precision_hint(self) -> str | None:
        options = self._session.get_provider_options().get(CUDA)
        if options is None or options.get("use_tf32", "1") == "0":
            return None
        return (
            "onnxruntime's CUDA provider has use_tf32 on, which keeps about 3 digits; to rule it out, "
            "give that provider the option {'use_tf32': '0'}"
        )


def _refuse_an_idle_provider(session: Any, provider: str, is_named: bool) -> None:
    places = {each.ep_name for each in session.get_provider_graph_assignment_info()}
    if places and provider not in places:
        text = (
            f"{provider} takes none of this model's nodes, so onnxruntime fell back to {', '.join(sorted(places))} "
            "for all of them. Change the model to operators and types that it supports, or name another provider."
        )
        raise PerfguardError(text) if is_named else UnsupportedModelError("onnxruntime-cuda", text)


def launch_session(
    model: OnnxModel,
    threads: int | None,
    default_provider: str = CPU,
    checked: RuntimeOptions = _NO_OPTIONS,
    given_options: object = None,
) -> SessionExecutor:
    """Make a session on the providers that ``load`` names, and on no others."""
    # CUDA computes float32 as TF32 by default, which keeps about 3 digits.
    providers = [
        (name, {"use_tf32": "0", **values} if name == CUDA else values)
        for name, values in cast(Providers, checked.providers or [(default_provider, {})])
    ]
    names, source = [name for name, _ in providers], model.source
    looks_at_places = names[0] != CPU and hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info")
    with session_options(checked, given_options, threads) as options:
        if looks_at_places:
            options.add_session_config_entry(_RECORD_PLACES, "1")
        try:
            session = onnxruntime.InferenceSession(source, options, providers=providers, enable_fallback=0)
        except Exception as error:
            if checked == _NO_OPTIONS:
                raise model.damaged(error) from None
            raise PerfguardError(
                f"onnxruntime cannot load the {model!r} with these providers= and session_options= "
                f"({error_line(error)}). If it loads without them, change what that error names."
            ) from error
        executor = SessionExecutor(session, model, names)
    session.disable_fallback()
    executor.verify()
    if looks_at_places:
        _refuse_an_idle_provider(session, names[0], is_named=bool(checked.providers))
    return executor


def session_runner(session: Any) -> Runner:
    """A session that the user made runs as it is, whatever the number of threads."""
    executor = SessionExecutor(session)
    runner = GraphRunner(session, lambda model, threads: executor)
    runner.requires, runner.on_device = ("onnxruntime",), executor.provider != CPU
    runner.backend_name = "onnxruntime-cuda" if executor.provider in IN_CUDA_MEMORY else "onnxruntime"
    return runner
