"""Check the ``providers`` and ``session_options`` that ``load`` was given."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import onnxruntime

from ...errors import PerfguardError
from ...wording import brief, suggest
from ..runners import RuntimeOptions
from .settings import CUDA, IN_CUDA_MEMORY, describe_options, options_from

Providers = tuple[tuple[str, dict[str, Any]], ...]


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


def checked_options(options: RuntimeOptions, default_provider: str) -> RuntimeOptions:
    """The same options as plain values, which a bundle can store."""
    providers = None if options.providers is None else _checked_providers(options.providers)
    if providers and default_provider == CUDA and providers[0][0] not in IN_CUDA_MEMORY:
        raise PerfguardError(
            f"providers= starts with {providers[0][0]}, so this would not run on CUDA. Use the onnxruntime backend."
        )
    values = options.session_options
    if isinstance(values, onnxruntime.SessionOptions):
        values = describe_options(values)
    elif isinstance(values, Mapping):
        values = {name: _plain(value) for name, value in values.items()}
        _options_of(values)  # This raises for a wrong name or value.
    elif values is not None:
        raise PerfguardError(f"session_options={brief(values)} must be an onnxruntime.SessionOptions or a dict.")
    return RuntimeOptions(providers, values)


@contextlib.contextmanager
def session_options(checked: RuntimeOptions, given: object, threads: int | None) -> Iterator[Any]:
    """If the user gave a ``SessionOptions``, that very object is used, since not all that it holds can be read."""
    options: Any = (
        given if isinstance(given, onnxruntime.SessionOptions) else _options_of(checked.session_options or {})
    )
    if options is given and describe_options(options) != checked.session_options:
        raise PerfguardError("session_options was changed after load() was given it. Make one for each load().")
    before = options.intra_op_num_threads
    options.intra_op_num_threads = threads or before
    try:
        yield options
    finally:
        options.intra_op_num_threads = before
