"""One run of a session, with all conversion and transfer done beforehand."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime

from ...errors import PerfguardError
from ..runners import Call
from .library import from_ort_value, is_narrow, narrow_dtype, to_ort_value


def _is_numeric(value: object) -> bool:
    """Strings, sequences and maps exist on the host alone, and not as an ``OrtValue`` of our making."""
    return isinstance(value, np.ndarray) and not value.dtype.hasobject


def _output_types(session: Any, names: list[str]) -> list[str]:
    types = {output.name: output.type for output in session.get_outputs()}
    return [types[name] for name in names]


def _from_ort_values(values: list[Any]) -> list[Any]:
    return list(map(from_ort_value, values))


def host_call(session: Any, feed: Mapping[str, Any], names: list[str]) -> Call:
    types = _output_types(session, names)
    if not any(map(narrow_dtype, types)):
        values = {name: to_ort_value(value) if is_narrow(value) else value for name, value in feed.items()}
        return Call(functools.partial(session.run, names, values))
    if not (all(map(_is_numeric, feed.values())) and all(kind.startswith("tensor") for kind in types)):
        raise PerfguardError(
            f"onnxruntime cannot return {next(filter(narrow_dtype, types))} from a run that also has string inputs, "
            "sequences or maps. Leave one or the other out with outputs=[...], or add a Cast to the model."
        )
    values = {name: to_ort_value(value) for name, value in feed.items()}
    return Call(functools.partial(session.run_with_ort_values, names, values), finish=_from_ort_values)


def bound_call(session: Any, feed: Mapping[str, Any], names: list[str], device: str, device_id: int = 0) -> Call:
    """A call whose inputs are on ``device`` beforehand, and whose outputs stay there unless they are narrow."""
    types = _output_types(session, names)
    if not all(map(_is_numeric, feed.values())) or any(
        not each.startswith("tensor") or "string" in each for each in types
    ):
        return host_call(session, feed, names)
    binding, held = session.io_binding(), []
    for name, value in feed.items():
        if is_narrow(value):
            held.append(to_ort_value(value))  # Binding copies it to where the model reads it.
        else:
            held.append(onnxruntime.OrtValue.ortvalue_from_numpy(value, device, device_id))
        binding.bind_ortvalue_input(name, held[-1])
    for name, kind in zip(names, types, strict=True):
        binding.bind_output(name, *(("cpu", 0) if narrow_dtype(kind) else (device, device_id)))
    binding.synchronize_inputs()

    def run(_keep_alive: object = (held, feed)) -> None:
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()

    if any(map(narrow_dtype, types)):
        return Call(run, finish=lambda _: _from_ort_values(binding.get_outputs()))
    return Call(run, finish=lambda _: binding.copy_outputs_to_cpu())


class FixedBinding:
    """A CUDA graph replays its first run on the same addresses, so all calls of its session share one binding."""

    def __init__(self, device: str, device_id: int) -> None:
        self._place = device, device_id
        self._binding: Any = None
        self._inputs: dict[str, Any] = {}
        self._signature: object = None
        self._filled_from: object = None

    def _bind(self, session: Any, feed: Mapping[str, Any], names: list[str]) -> None:
        self._binding = session.io_binding()
        for name, value in feed.items():
            self._inputs[name] = onnxruntime.OrtValue.ortvalue_from_numpy(value.copy(), *self._place)
            self._binding.bind_ortvalue_input(name, self._inputs[name])
        for name in names:  # The first run allocates each, and later ones write to the same place.
            self._binding.bind_output(name, *self._place)

    def call(self, session: Any, feed: Mapping[str, Any], names: list[str], transfers: bool) -> Call:
        signature = names, {name: (np.shape(value), getattr(value, "dtype", None)) for name, value in feed.items()}
        if self._binding is None:
            self._bind(session, feed, names)
            self._signature = signature
        if signature != self._signature:
            raise PerfguardError(
                "a session with a CUDA graph takes only the shapes and the outputs of its first run. Make a session "
                "for each shape, and leave the kind 'shapes' out of vary."
            )

        def run() -> Any:
            if transfers or self._filled_from is not feed:
                for name, value in feed.items():
                    self._inputs[name].update_inplace(np.ascontiguousarray(value))
                self._filled_from = feed
            session.run_with_iobinding(self._binding)
            self._binding.synchronize_outputs()
            return self._binding.copy_outputs_to_cpu() if transfers else None

        return Call(run, finish=lambda copied: copied or self._binding.copy_outputs_to_cpu())
