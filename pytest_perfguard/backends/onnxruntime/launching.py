"""Make the sessions that ``load`` asks for, on the providers that it names and no others."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import onnxruntime

from ...errors import PerfguardError
from ...wording import brief, error_line, suggest
from ..onnx_model import OnnxModel
from ..runners import RuntimeOptions
from .executor import SessionExecutor
from .settings import CPU, CUDA, IN_CUDA_MEMORY, describe_options, options_from

Providers = tuple[tuple[str, dict[str, Any]], ...]
_RECORD_PLACES = "session.record_ep_graph_assignment_info"


def _checked_providers(given: object) -> Providers:
    found: list[tuple[str, dict[str, Any]]] = []
    for each in given if isinstance(given, list | tuple) and given else [None]:
        match each:
            case str(name):
                found.append((name, {}))
            case (str(name), Mapping() as values):
                found.append((name, dict(values)))
            case _:
                raise PerfguardError(
                    f"providers={brief(given)} is not valid: it must be a list of names, or of pairs of a name and "
                    f"a dict of options, such as [{CUDA!r}]."
                )
    for name, _ in found:
        if name not in (available := onnxruntime.get_available_providers()):
            raise PerfguardError(
                f"providers= names {name}, which this build of onnxruntime lacks, so it would fall back to another. "
                f"It has {', '.join(available)}. Install the build for that provider, or skip the test without it."
            )
    return tuple(found)


def _options_of(values: Mapping[str, Any]) -> Any:
    """A name with a dot is a config entry, and any other an attribute."""
    options, attributes = options_from({}), vars(onnxruntime.SessionOptions)
    known = [name for name, each in attributes.items() if isinstance(each, property)]
    for name, value in values.items():
        if "." not in str(name) and name not in known:
            raise PerfguardError(f"session_options has no setting {name!r}. {suggest(name, known)}")
        try:
            if "." in name:
                options.add_session_config_entry(name, str(int(value) if isinstance(value, bool) else value))
            else:
                members = getattr(getattr(options, name), "__members__", {})
                setattr(options, name, members.get(value, value))
        except TypeError:
            raise PerfguardError(
                f"session_options has {brief(value)} for {name}, which takes a value like {getattr(options, name)}."
            ) from None
    return options


def _plain(value: object) -> object:
    return getattr(value, "name", value) if hasattr(value, "__members__") else value


def _refuse_an_idle_provider(session: Any, provider: str) -> None:
    places = {each.ep_name for each in session.get_provider_graph_assignment_info()}
    if places and provider not in places:
        raise PerfguardError(
            f"{provider} takes none of this model's nodes, so onnxruntime fell back to {', '.join(sorted(places))} "
            "for all of them. Change the model to operators and types that it supports, or name another provider."
        )


@dataclass(frozen=True, eq=False)
class SessionLauncher:
    providers: Providers
    described: RuntimeOptions = RuntimeOptions()  # noqa: RUF009 (it cannot change)
    given_options: Any = None  # the user's own object, as not all that it holds can be read
    requires = ("onnxruntime",)

    @property
    def on_device(self) -> bool:
        return self.providers[0][0] != CPU

    @property
    def for_float64(self) -> "SessionLauncher":
        return ON_CPU

    def with_options(self, options: RuntimeOptions) -> "SessionLauncher":
        if options.providers is None and options.session_options is None:
            return self
        named = None if options.providers is None else _checked_providers(options.providers)
        if named and self.on_device and named[0][0] not in IN_CUDA_MEMORY:
            raise PerfguardError(
                f"providers= starts with {named[0][0]}, so this would not run on CUDA. Use the onnxruntime backend."
            )
        given, values = None, options.session_options
        if isinstance(values, onnxruntime.SessionOptions):
            given, values = values, describe_options(values)
        elif isinstance(values, Mapping):
            _options_of(values := {name: _plain(value) for name, value in values.items()})  # refuses what is wrong
        elif values is not None:
            raise PerfguardError(f"session_options={brief(values)} must be an onnxruntime.SessionOptions or a dict.")
        return SessionLauncher(named or self.providers, RuntimeOptions(named, values), given)

    @contextlib.contextmanager
    def _options(self, threads: int | None) -> Iterator[Any]:
        options = self.given_options or _options_of(self.described.session_options or {})
        if self.given_options and describe_options(options) != self.described.session_options:
            raise PerfguardError("session_options was changed after load() was given it. Make one for each load().")
        before = options.intra_op_num_threads
        options.intra_op_num_threads = threads or before
        try:
            yield options
        finally:
            options.intra_op_num_threads = before

    def __call__(self, model: OnnxModel, threads: int | None) -> SessionExecutor:
        names, source = [name for name, _ in self.providers], model.source
        looks_at_places = (
            bool(self.described.providers)
            and self.on_device
            and hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info")
        )
        with self._options(threads) as options:
            if looks_at_places:
                options.add_session_config_entry(_RECORD_PLACES, "1")
            try:
                session = onnxruntime.InferenceSession(
                    source, options, providers=list(self.providers), enable_fallback=0
                )
            except Exception as error:
                if self.described == RuntimeOptions():
                    raise model.damaged(error) from None
                raise PerfguardError(
                    f"onnxruntime cannot load the {model!r} with these providers= and session_options= "
                    f"({error_line(error)}). If it loads without them, change what that error names."
                ) from error
            executor = SessionExecutor(session, names)
        session.disable_fallback()
        executor.verify()
        if looks_at_places:
            _refuse_an_idle_provider(session, names[0])
        return executor


ON_CPU, ON_CUDA = SessionLauncher(((CPU, {}),)), SessionLauncher(((CUDA, {}),))
