"""The checks as methods: the object behind the ``perfguard`` fixture."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from ..backends.base import Backend
from ..backends.registry import get_backend
from ..backends.runners import argument_names
from ..checks.batch_vs_loop import BATCH_VS_LOOP
from ..checks.check import Assertion, Check
from ..checks.cold_start import COLD_START, checked_calls
from ..checks.compare import COMPARE
from ..checks.scaling import SCALING, checked_sizes
from ..checks.track import TRACK
from ..checks.tune import TUNE
from ..errors import PerfguardError
from ..inputs.given import GivenCases
from ..results import Result
from ..running.space import Space
from ..typed_options import BatchOptions, ColdStartOptions, CompareOptions, ScalingOptions, TrackOptions, TuneOptions
from .host import Host

if TYPE_CHECKING:
    from typing_extensions import Unpack

__tracebackhide__ = True


class Perfguard:
    """The type of the ``perfguard`` fixture, whose methods are the checks.

    Each returns a ``Result``, or raises ``PerfguardFailure`` and leaves a bundle. A side is any callable, a torch
    module, an ``InferenceSession``, or what a backend's ``load`` returns.

    Example:
        >>> from pytest_perfguard import Perfguard
        >>> def test_sorting(perfguard: Perfguard) -> None:
        ...     perfguard.compare(sorted, list.sort, [3, 1, 2])
    """

    def __init__(self, host: Host) -> None:
        self._host = host

    @property
    def backend(self) -> Backend:
        """The backend that this run of the test is for."""
        if self._host.backend is None:
            raise PerfguardError(
                "this test does not run once for each backend. "
                "Mark it with @pytest.mark.perfguard(backends=[...]), or use the perfguard_backend fixture."
            )
        return get_backend(self._host.backend)

    def compare(
        self,
        reference: object,
        candidate: object,
        /,
        *args: object,
        cases: Iterable[Any] | None = None,
        **options: Unpack[CompareOptions],
    ) -> Result:
        """Assert that two sides give the same output and, if there is a limit, that the candidate is fast enough.

        Args:
            reference: The side that counts as right.
            candidate: The side to judge.
            *args: The inputs. Neither side can change yours.
            cases: In place of ``*args``, many inputs: an iterable of cases, or a mapping from their names. A case is a
                tuple of arguments, ``case(...)``, or the only argument.
            **options: Limits (``min_speedup``, ``max_slowdown``, ``max_memory_ratio``), tolerances (``rtol``,
                ``atol``, ``per_output``), ``grad``, ``kwargs`` for the sides, and the others in docs/checks.md.

        Example:
            >>> perfguard.compare(sum, np.sum, np.ones(10_000), min_speedup=2).verdict
            'pass'
        """
        if cases is not None and args:
            raise PerfguardError(
                "compare() takes either arguments or cases=. Put the arguments into each case, or give what all cases "
                "share in kwargs={...}."
            )
        merged = self._host.options_for(COMPARE, options)
        given = None if cases is None else GivenCases.of(cases, merged.kwargs, argument_names(reference))
        callables = {"reference": reference, "candidate": candidate}
        return self._host.run(Assertion(COMPARE.name, callables, args, merged, cases=given))

    def batch_vs_loop(
        self,
        fn: object,
        /,
        *args: object,
        loop: Callable[..., Any] | None = None,
        in_axes: int | tuple[int | None, ...] | None = 0,
        out_axis: int = 0,
        **options: Unpack[BatchOptions],
    ) -> Result:
        """Assert that one batched call equals a loop over its items and, if there is a limit, is faster than it.

        Args:
            fn: The side that takes a batch. The loop gives it slices of length 1.
            *args: The inputs.
            loop: A function for the loop in place of ``fn``. It gets each item without the batch axis.
            in_axes: The batch axis of every argument, or one for each; ``None`` for one that is not batched.
            out_axis: The batch axis of the output.
            **options: ``min_batch_speedup``, ``max_memory_ratio``, and the other options of ``compare``.

        Example:
            >>> perfguard.batch_vs_loop(np.matmul, np.ones((8, 3)), np.eye(3), in_axes=(0, None)).verdict
            'pass'
        """
        callables = {"fn": fn} if loop is None else {"fn": fn, "loop": loop}
        return self._run(BATCH_VS_LOOP, callables, args, options, in_axes=in_axes, out_axis=out_axis)

    def scaling(
        self,
        fn: object,
        make_args: Callable[[Any], tuple[Any, ...]],
        /,
        sizes: Iterable[float],
        **options: Unpack[ScalingOptions],
    ) -> Result:
        """Assert that the time of ``fn(*make_args(size))`` grows no faster than ``size ** max_exponent``.

        Args:
            fn: The side to time.
            make_args: Gives the tuple of arguments for a size.
            sizes: Two or more, the largest at least twice the smallest.
            **options: ``max_exponent``, and the options for timing. With no limit, it only measures.

        Example:
            >>> perfguard.scaling(sum, lambda n: (range(n),), [1_000, 10_000], max_exponent=1.8).verdict
            'pass'
        """
        return self._run(SCALING, {"fn": fn, "make_args": make_args}, (), options, sizes=checked_sizes(sizes))

    def cold_start(
        self, fn: object, calls: Iterable[tuple[Any, ...]], /, **options: Unpack[ColdStartOptions]
    ) -> Result:
        """Assert that little is compiled, and little time lost, on a first pass over some calls.

        Args:
            fn: The side to call. No cache is cleared for it.
            calls: A tuple of arguments for each call.
            **options: ``max_compiles`` for jax and ``torch.compile``, and ``max_cold_ratio`` for any callable.

        Example:
            >>> perfguard.cold_start(np.sort, [(np.ones(10),), (np.ones(99),)]).verdict
            'pass'
        """
        return self._run(COLD_START, {"fn": fn}, checked_calls(calls), options)

    def track(self, fn: object, /, *args: object, **options: Unpack[TrackOptions]) -> Result:
        """Under ``--perfguard-against``, assert the same output and speed as at that revision. Otherwise, measure.

        Args:
            fn: The side to track.
            *args: The inputs, which the other revision gets too.
            **options: ``max_regression`` (1.1 by default), and the options for outputs and timing.

        Example:
            >>> perfguard.track(np.sort, np.ones(1_000)).verdict
            'pass'
        """
        return self._run(TRACK, {"fn": fn}, args, options)

    def tune(
        self,
        build: Callable[..., Any],
        space: Mapping[str, Iterable[Any]],
        /,
        *args: object,
        chosen: Mapping[str, Any] | None = None,
        **options: Unpack[TuneOptions],
    ) -> Result:
        """Assert that no correct setting beats the chosen one by more than ``max_regret``.

        Args:
            build: Takes a setting by keyword, and returns a side.
            space: The values to try, for each of ``build``'s keywords.
            *args: The inputs of the sides.
            chosen: The setting that you ship. Without it, ``Result.best`` only reports.
            **options: ``max_regret``, and the options for outputs and timing.

        Example:
            >>> perfguard.tune(lambda way: way, {"way": [sum, np.sum]}, np.ones(10_000)).best == {"way": np.sum}
            True
        """
        return self._run(TUNE, {"build": build, "space": Space(space).values, "chosen": chosen}, args, options)

    def __reduce__(self) -> tuple[Any, ...]:
        # A callable may close over this fixture to reach the backend, which is all that a bundle needs.
        return SimpleNamespace, (), {"backend": self.backend if self._host.backend else None}

    def _run(
        self,
        check: Check,
        callables: Mapping[str, object],
        args: tuple[object, ...],
        options: Mapping[str, object],
        **parameters: object,
    ) -> Result:
        return self._host.run(
            Assertion(check.name, callables, args, self._host.options_for(check, options), parameters)
        )
