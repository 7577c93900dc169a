"""Find the true value of each output, and tell whether it can be believed."""

import contextlib
import statistics
import sys
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from ..arrays.cases import Case
from ..arrays.gradients import PREFIX
from ..arrays.libraries import Array
from ..equivalence.accuracy import Errors, measure_errors, root_mean_square
from ..equivalence.align import align
from ..equivalence.leaves import Compared, compare_leaves
from ..equivalence.tolerance import GivenTolerances, precision_of, widened
from ..log import logger
from ..running.pair import SidePair
from ..running.side import AnySide, Side
from ..running.side_findings import SideRaisedError
from ..running.truth import WideRuns
from ..wording import error_line

__tracebackhide__ = True

Obstacle = Literal["cannot widen", "raises", "other outputs", "stays narrow", "not repeatable", "too far"]
TINY_SHIFT, _LARGE_SHIFT = 1e-6, 1e-3
_FEW_ELEMENTS, _DRAWS_FOR_FEW = 256, 3
_ALL_BUT_NOISE = 16  # a value that is at most this many roundings of the inputs has cancelled


class NoTruthError(Exception):
    def __init__(self, obstacle: Obstacle, output: str = "", detail: str | float = "") -> None:
        super().__init__(obstacle)
        self.obstacle, self.output, self.detail = obstacle, output, detail


def is_wide(array: Array) -> bool:
    return array.dtype.char in "dDgG"


def arrays_by_name(output: Any, other: Any) -> dict[str, Array]:
    """The numeric leaves of ``output``, named as a comparison with ``other`` names them."""
    found = {}
    for pair in align(output, other):
        if all(type(each) is np.ndarray and each.dtype.kind == "f" for each in (pair.reference, pair.candidate)):
            found[pair.name] = pair.reference  # the usual case, in which no comparison is needed to get at them
        elif not pair.problem and (numeric := compare_leaves(*pair[:3], GivenTolerances(0.0, 0.0)).numeric):
            found[pair.name] = numeric[0]
    return found


class Truths:
    """For one run of a pair."""

    def __init__(
        self, pair: SidePair[AnySide], case: Case, outputs: tuple[Any, Any], compared: tuple[Any, Any]
    ) -> None:
        self._pair, self._case, self._outputs, self._compared = pair, case, outputs, compared
        self.is_given = pair.options.truth is not None
        side = (
            Side("truth", pair.options.truth, pair.options, None, pair.gradients) if self.is_given else pair.reference
        )
        assert isinstance(side, Side)
        try:
            wide = side.widened()
        except Exception as error:
            logger.debug("the %s cannot be widened", side.name.label, exc_info=True)
            raise NoTruthError("cannot widen", detail=error_line(error)) from error
        if wide is None:
            raise NoTruthError("cannot widen")

        def present(output: Any) -> Any:
            return pair.posted(0, pair.reshape(output, outputs[1]) if side.is_loop else output, outputs[1])

        self._runs = WideRuns(wide, case, present)
        self._found: dict[tuple[float, int], dict[str, Array]] = {}

    def close(self) -> None:
        self._runs.close()

    def _as_judged(self, output: Any) -> Any:
        """The user's own check leaves only the gradients to us."""
        return output._replace(output=None) if callable(self._pair.options.check) else output

    def _run(self, shift: float, seed: int) -> dict[str, Array]:
        try:
            named = arrays_by_name(self._as_judged(self._runs.output(shift, seed)), self._compared[1])
            # Another callable may name its outputs otherwise.
            names = list(arrays_by_name(*self._compared)) if self.is_given else list(named)
        except Exception as error:
            if self.is_given and not shift and isinstance(error, SideRaisedError):
                raise
            logger.debug("there is no run in float64", exc_info=True)
            raise NoTruthError("raises", detail=error_line(getattr(error, "error", error))) from error
        return (
            dict(zip(names, named.values(), strict=True))
            if len(names) == len(named) and set(names) != set(named)
            else named
        )

    def at(self, shift: float = 0.0, seed: int = 0) -> Mapping[str, Array]:
        if (shift, seed) not in self._found:
            self._found[shift, seed] = self._run(shift, seed)
        return self._found[shift, seed]

    def _truth_of(self, compared: Compared) -> Array:
        assert compared.numeric
        reference, name = compared.numeric[0], compared.output.path
        truth = self.at().get(name)
        if truth is None or truth.shape != reference.shape:
            raise NoTruthError("other outputs", name)
        if not is_wide(truth) and precision_of(truth.dtype).eps >= precision_of(reference.dtype).eps:
            raise NoTruthError("stays narrow", name, truth.dtype.name)
        if (np.isfinite(reference) & ~np.isfinite(truth)).any():
            raise NoTruthError("too far", name, np.inf)
        return widened(truth)

    def _noise_if_cancelled(self, name: str, truth: Array, error: float, eps: float) -> Array | None:
        """What one rounding of the inputs does to an output that is no more than that, such as a residual.

        It counts only where the output follows the inputs in a straight line over a far longer way. At a step, near a
        pole or in chaos it does not, and there anything could be called rounding.
        """
        noise, draws = np.zeros(truth.shape), _DRAWS_FOR_FEW if truth.size < _FEW_ELEMENTS else 1
        with contextlib.suppress(NoTruthError, KeyError, ValueError), np.errstate(all="ignore"):
            for seed in range(draws):
                near, far = ((self.at(shift, seed)[name] - truth) / shift for shift in (TINY_SHIFT, _LARGE_SHIFT))
                is_straight = np.abs(near - far) <= 0.25 * np.abs(near)
                noise = np.maximum(noise, np.where(is_straight, np.abs(near) * eps / 2, 0))
            size, value = root_mean_square(noise), root_mean_square(truth)
            is_resolved = error < value / 4 and value > size / 100  # however small, the reference gets it right
            if size and value <= _ALL_BUT_NOISE * size and not is_resolved:
                return noise
        return None

    def _is_always_zero(self, name: str, truth: Array, error: float, eps: float) -> bool:
        """Whether the output is nothing but rounding for any input, as the gradient of attention's key bias is."""
        size = root_mean_square(truth)
        if name.startswith(PREFIX):
            others = [root_mean_square(each) for key, each in self.at().items() if key.startswith(PREFIX)]
            if max(size, error) <= _ALL_BUT_NOISE * eps * statistics.median(others):
                return True
        if size > 1e-6 * error:
            return False
        with contextlib.suppress(NoTruthError, KeyError):
            # It has to shrink just as the precision grows. Garbage, or plain zeros, would not.
            noise = root_mean_square(self.at(_LARGE_SHIFT)[name])  # narrow inputs can be exact in float64
            return 0.01 < (noise / sys.float_info.epsilon) / (error / eps) < 100
        return False

    def errors_of(self, compared: Compared, most_of_reference: float) -> Errors:
        assert compared.numeric
        reference, candidate, _ = compared.numeric
        truth, name = self._truth_of(compared), compared.output.path
        errors = measure_errors(reference, candidate, truth)
        if errors.could_cancel:
            eps = precision_of(reference.dtype).eps
            with np.errstate(all="ignore"):
                error = root_mean_square(widened(reference) - truth)
            noise: Array | None
            if errors.of_reference > most_of_reference and error and self._is_always_zero(name, truth, error, eps):
                noise = np.full(truth.shape, error)
            else:
                noise = self._noise_if_cancelled(name, truth, error, eps)
            if noise is not None:
                errors = measure_errors(reference, candidate, truth, noise)._replace(is_bit_equal=False)
        if not errors.of_reference <= most_of_reference:
            raise NoTruthError("too far", name, errors.of_reference)
        return errors

    def refuse_unless_repeatable(self, looked_at: Iterable[Compared]) -> None:
        """Its second run must lie far nearer to its first than the reference does."""
        again = self._run(0.0, 0)
        for compared in looked_at:
            assert compared.numeric
            name = compared.output.path
            if (first := self.at().get(name)) is None or first.shape != compared.numeric[0].shape:
                continue  # it has no truth anyway
            first = widened(first)
            if name not in again or again[name].shape != first.shape:
                raise NoTruthError("not repeatable", name)
            with np.errstate(all="ignore"):
                drift, error = (root_mean_square(widened(each) - first) for each in (again[name], compared.numeric[0]))
            if drift > 0.01 * error and drift > 1e-12 * root_mean_square(first):
                raise NoTruthError("not repeatable", name)

    def refuse_if_the_reference_moves(self, looked_at: Iterable[Compared]) -> None:
        """One that has state may have been off only at first, which would pass for its rounding."""
        pair, candidate = self._pair, self._outputs[1]
        output = pair.posted(0, pair.reshape(pair.reference.output(self._case), candidate), candidate)
        again = arrays_by_name(self._as_judged(output), self._compared[1])
        for compared in looked_at:
            assert compared.numeric
            name, truth = compared.output.path, self._truth_of(compared)
            with np.errstate(all="ignore"):
                before, now = (
                    root_mean_square(widened(each) - truth) for each in (compared.numeric[0], again.get(name, truth))
                )
            if now < before / 4:
                raise NoTruthError("not repeatable", name)
