"""The checks as plain functions, for scripts, notebooks and unittest."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from ..results import Result
from ..typed_options import BatchOptions, CompareOptions
from .guard import Perfguard
from .host import current_host
from .standalone import StandaloneHost

if TYPE_CHECKING:
    from typing_extensions import Unpack

__tracebackhide__ = True


def _guard() -> Perfguard:
    return Perfguard(current_host() or StandaloneHost())


def compare(
    reference: object,
    candidate: object,
    /,
    *args: object,
    cases: Iterable[Any] | None = None,
    **options: Unpack[CompareOptions],
) -> Result:
    """Assert that two sides give the same output and, if there is a limit, that the candidate is fast enough.

    This needs no pytest. During a pytest test, its marker, the ini file and the flags apply, as for the fixture.

    Args:
        reference: The side that counts as right: a callable, a torch module, an ``InferenceSession``, or what a
            backend's ``load`` returns.
        candidate: The side to judge.
        *args: The inputs. Neither side can change yours.
        cases: In place of ``*args``, many inputs: an iterable of cases, or a mapping from their names. A case is a
            tuple of arguments, ``case(...)``, or the only argument.
        **options: Limits (``min_speedup``, ``max_slowdown``, ``max_memory_ratio``), tolerances (``rtol``,
            ``atol``, ``per_output``), ``grad``, ``kwargs`` for the sides, and the others in docs/checks.md.

    Raises:
        PerfguardFailure: if the check fails. Its bundle goes under ``.perfguard`` in the working directory.

    Example:
        >>> import numpy as np
        >>> from pytest_perfguard import compare
        >>> compare(sum, np.sum, np.ones(10_000), min_speedup=2).verdict
        'pass'
    """
    return _guard().compare(reference, candidate, *args, cases=cases, **options)


def batch_vs_loop(
    fn: object,
    /,
    *args: object,
    loop: Callable[..., Any] | None = None,
    in_axes: int | tuple[int | None, ...] | None = 0,
    out_axis: int = 0,
    **options: Unpack[BatchOptions],
) -> Result:
    """Assert that one batched call equals a loop over its items and, if there is a limit, is faster than it.

    This needs no pytest, and otherwise works as ``compare`` does.

    Args:
        fn: The side that takes a batch. The loop gives it slices of length 1.
        *args: The inputs.
        loop: A function for the loop in place of ``fn``. It gets each item without the batch axis.
        in_axes: The batch axis of every argument, or one for each; ``None`` for one that is not batched.
        out_axis: The batch axis of the output.
        **options: ``min_batch_speedup``, ``max_memory_ratio``, and the other options of ``compare``.

    Example:
        >>> import numpy as np
        >>> from pytest_perfguard import batch_vs_loop
        >>> batch_vs_loop(lambda x: x.max(axis=1), np.eye(4), loop=max).verdict
        'pass'
    """
    return _guard().batch_vs_loop(fn, *args, loop=loop, in_axes=in_axes, out_axis=out_axis, **options)
