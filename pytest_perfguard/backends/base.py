"""The backend protocol, and the callable that ``load`` returns."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from ..arrays.libraries import library_of
from ..arrays.nested import map_leaves, unwrap_single
from ..arrays.tables import table_library_of
from ..arrays.to_numpy import leaf_to_host, to_host
from ..errors import PerfguardError, UnsupportedModelError
from ..wording import brief
from .adapted import Adapted
from .models import FUNCTION, ONNX_MODEL, TORCH_MODULE, ModelKind, classify
from .names import CUDA_BACKENDS, library_behind, split_names
from .runners import (
    Binder,
    Call,
    Dynamic,
    Runner,
    RuntimeOptions,
    Setup,
    WantedOutputs,
    convert_arrays,
    picking,
    unchanged,
    with_transfers,
)

__tracebackhide__ = True


def _checked_dynamic(dynamic: object) -> Dynamic | None:
    if dynamic is None:
        return None
    if isinstance(dynamic, Mapping) and all(
        isinstance(key, str | int) and isinstance(axes, list | tuple) and all(type(axis) is int for axis in axes)
        for key, axes in dynamic.items()
    ):
        return {key: tuple(axes) for key, axes in dynamic.items()}
    raise PerfguardError(
        f"dynamic={brief(dynamic)} is not valid: it must map arguments, by name or position, to lists of axes, "
        "such as {'input_ids': [0, 1]}."
    )


class Backend:
    """One library on one device.

    To add a backend, subclass this, set ``xp``, override what differs, and name the class in the
    entry-point group ``pytest_perfguard.backends``.
    """

    name: str
    xp: Any = None

    def unavailable(self) -> str | None:
        """Why the backend cannot run here, or ``None`` if it can."""
        return None

    def asarray(self, x: Any) -> Any:
        """``x`` as an array on this backend's device, with its dtype."""
        return (self.xp or np).asarray(leaf_to_host(x))

    def to_numpy(self, x: Any) -> Any:
        """One of this backend's arrays as a numpy array. Other values are returned as they are."""
        return leaf_to_host(x)

    def synchronize(self) -> None:
        """Wait until all work that was started has finished."""

    def load(
        self,
        model: Any = None,
        /,
        *,
        outputs: Sequence[str | int] | None = None,
        dynamic: Dynamic | None = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        session_options: Any = None,
        **implementations: Any,
    ) -> Callable[..., Any]:
        """A callable that runs ``model``, or this backend's implementation, on this backend.

        Args:
            model: A function for the array API, a torch module, an ONNX path, bytes or ``ModelProto``, or a
                fitted scikit-learn estimator's method.
            outputs: The names or positions of the outputs to keep.
            dynamic: For a torch module that is exported or compiled, the axes of each argument that take any
                length, as in ``{"input_ids": [0, 1]}``. One export then serves them all.
            providers: For the onnxruntime backends, as ``InferenceSession`` takes them. Falling back is an error.
            session_options: For the onnxruntime backends, a ``SessionOptions``, or a dict of its attributes and
                entries. For a backend with an ``Engine``, a dict of that runtime's settings.
            **implementations: In place of ``model``, one for each backend: ``numpy=f, onnxruntime="m.onnx"``.

        Returns:
            A callable from numpy values to numpy values. Pass it to a check as it is, so that conversion and
            export happen before the clock starts.

        Example:
            >>> import numpy as np
            >>> from pytest_perfguard import get_backend
            >>> get_backend("numpy").load(np.modf, outputs=[1])(np.array([2.5]))
            array([2.])
        """
        if (model is None) == (not implementations):
            raise PerfguardError("load() takes one model, or one for each backend: load(numpy=f, torch=g).")
        if outputs is not None and not (
            isinstance(outputs, list | tuple) and outputs and all(isinstance(key, str | int) for key in outputs)
        ):
            raise PerfguardError(f"outputs={brief(outputs)} must be a list of names or positions, such as [0].")
        if implementations:
            model = self._choose(implementations)
        if isinstance(model, Adapted):
            options = {"dynamic": dynamic, "providers": providers, "session_options": session_options}
            own = {self.name: model.side} if implementations else {}
            loaded = self.load(None if own else model.side, outputs=outputs, **options, **own)
            return Adapted(loaded, model.before, model.after, gives_host_values=True)
        kind, model = classify(model)
        runner = self._runner(kind, model, outputs, RuntimeOptions(providers, session_options))
        if runner is None and implementations and kind != ONNX_MODEL and not self.xp:
            runner = FunctionRunner(model, self, outputs)  # The user wrote it for this very backend.
        if runner is None:
            raise UnsupportedModelError(
                self.name,
                f"{self.name} cannot run {kind.description}, which runs on: {kind.runs_on}. "
                "List only those in backends=[...], or give each its own: load(numpy=f, onnxruntime='m.onnx').",
            )
        if dynamic is not None and kind != TORCH_MODULE and not (implementations or runner.takes_dynamic):
            raise PerfguardError(f"dynamic= is for a torch module, and this is {kind.description}. Remove it.")
        runner.backend_name, runner.dynamic = self.name, _checked_dynamic(dynamic)
        return Loaded(self, runner, outputs)

    def __repr__(self) -> str:
        return f"<backend {self.name}>"

    def _choose(self, implementations: Mapping[str, Any]) -> Any:
        given = {split_names(key, "in load()")[0]: model for key, model in implementations.items()}
        for name in filter(None, (self.name, "cuda" * (self.name in CUDA_BACKENDS), library_behind(self.name))):
            if name in given:
                return given[name]
        raise UnsupportedModelError(
            self.name,
            f"load() has no implementation for {self.name}, only for {', '.join(given)}. "
            "Add one, or list only those in backends=[...].",
        )

    def _runner(self, kind: ModelKind, model: Any, outputs: WantedOutputs, options: RuntimeOptions) -> Runner | None:
        return FunctionRunner(model, self, outputs) if kind == FUNCTION and self.xp else None

    def _from_other(self, value: Any) -> Any:
        """Take a value that is no dense array of numbers. As it is, it would run in its own library, and not here."""
        library, table = library_of(value), table_library_of(value)
        if library and library.name == library_behind(self.name):
            return value
        if table and not table.is_frame(value) and table.holds(value) in ("floats", "integers"):
            if np.ma.is_masked(values := table.to_array(value)):
                raise PerfguardError(f"the {self.name} backend has no nulls. Fill those of this column first.")
            return self.asarray(values)
        what = f"a {type(value).__name__} of {library.name}" if library else f"an array of {value.dtype}"
        raise PerfguardError(
            f"the {self.name} backend cannot take {what}. Turn it into arrays of numbers with adapt(side, before=...), "
            "or into a list if the function only reads it."
        )

    def _module(self) -> str:
        """The one that a replay needs for it."""
        return library_behind(self.name) or type(self).__module__

    def _scope(self, inputs: Any) -> Callable[[], AbstractContextManager[None]]:
        """The library state under which these inputs are converted and used."""
        return nullcontext

    def _synchronizer(self) -> Callable[[], object] | None:
        return None if type(self).synchronize is Backend.synchronize else self.synchronize


class NoNamespace:
    """The ``xp`` of a backend that runs only models. It is false, and using it raises an error that skips the test."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        name = self._backend.name
        raise UnsupportedModelError(name, f"{name} has no array namespace (xp). Leave it out of backends=[...].")


_NoNamespace = NoNamespace  # Older bundles store the class under this name.


class FunctionRunner(Runner):
    """Runs a function on the backend's arrays."""

    def __init__(self, model: Any, backend: Backend, outputs: WantedOutputs) -> None:
        super().__init__(model)
        self._backend, self._outputs = backend, outputs
        self.on_device = backend._synchronizer() is not None
        self.requires = ("array_api_compat",)

    def open(self, setup: Setup) -> Binder:
        backend, synchronize, model = self._backend, self._backend._synchronizer(), self._callable(self.model)

        def finish(raw: Any) -> Any:
            if synchronize:
                synchronize()
            return map_leaves(backend.to_numpy, raw)

        def bind(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
            scope = backend._scope((args, kwargs))
            if setup.transfers and self.on_device:
                fn = with_transfers(model, backend.asarray, backend.to_numpy)
                args, kwargs = convert_arrays(leaf_to_host, (args, kwargs), backend._from_other)
                return picking(Call(fn, args, kwargs, scope=scope), self._outputs)
            with scope():
                args, kwargs = convert_arrays(backend.asarray, (args, kwargs), backend._from_other)
            # Only an added backend's own to_numpy can read its arrays.
            readable = unchanged if type(backend).to_numpy is Backend.to_numpy else finish
            return picking(Call(model, args, kwargs, finish, scope, readable), self._outputs)

        return bind

    def synchronizer(self) -> Callable[[], object] | None:
        # Our own libraries are waited for anyway, and a second wait would be timed too.
        return None if self._backend.name in CUDA_BACKENDS else self._backend._synchronizer()

    def own_array(self) -> object:
        return self._backend.asarray(np.zeros(1, np.float32))


class Loaded:
    """A model on a backend. Called directly, it takes and returns numpy values."""

    def __init__(self, backend: Backend, runner: Runner, outputs: WantedOutputs) -> None:
        self._backend, self._runner, self._outputs = backend, runner, outputs
        self._opened: tuple[object, Binder] | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        stamp = self._runner.stamp()
        if self._opened is None or self._opened[0] != stamp:
            self._opened = stamp, self._runner.open(Setup())
        call = self._opened[1](args, kwargs)
        try:
            output = call.run()
        except Exception as error:
            if cause := self._runner.explain(error, call):
                raise PerfguardError(cause) from error
            raise
        self._runner.verify()
        return unwrap_single(to_host(output))

    def __deepcopy__(self, memo: object) -> "Loaded":
        return self

    def __repr__(self) -> str:
        return f"<{brief(self._runner.model)} on {self._backend.name}>"


class LoadedParts(NamedTuple):
    backend: Backend
    runner: Runner
    outputs: WantedOutputs


def parts_of(loaded: Loaded) -> LoadedParts:
    """A function and not attributes, since users hold ``Loaded`` objects and must not come to rely on these."""
    return LoadedParts(loaded._backend, loaded._runner, loaded._outputs)
