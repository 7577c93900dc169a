"""After a failed assert or a bad address in a kernel, CUDA refuses all further work of the process."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

from ..arrays.cases import Case
from ..arrays.libraries import Packed, imported_libraries, library_of
from ..arrays.nested import leaves, map_leaves
from ..findings import Finding, Raised, SideName
from ..log import logger

# These are CUDA's words and names for the errors that last. onnxruntime and jax cannot be asked in another way.
_LASTING = re.compile(
    r"device-side assert triggered|an illegal (memory access|instruction) was encountered|unspecified launch failure"
    r"|(cudaError|CUDA_ERROR_)(Assert|Illegal_?(Address|Instruction)|Misaligned_?Address|Launch_?Fail)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class BrokenDevice(Finding):
    pass


class DeviceBrokenError(BaseException):
    """It is no ``Exception``, so that no step can take it for an input that a side refuses."""

    def __init__(self, side: SideName, error: Exception) -> None:
        self.side, self.error = side, error
        self.case: Case | None = None  # This has the inputs as they were saved beforehand.

    @property
    def findings(self) -> list[Finding]:
        return [Raised(self.side, self.error), BrokenDevice()]


def _fails_to_wait() -> bool:
    try:
        for library in imported_libraries():
            for wait in library.synchronizers([]).values():
                wait()
    except Exception:
        logger.debug("a device reports an error", exc_info=True)
        return True
    return False


def is_broken(error: Exception | None = None) -> bool:
    """An error that does not last is reported only once."""
    return bool(error and _LASTING.search(str(error))) or (_fails_to_wait() and _fails_to_wait())


def _is_on_device(leaf: Any) -> bool:
    return bool((library := library_of(leaf)) and not library.is_on_host(leaf))


def _saved_on_host(case: Case) -> Case:
    def saved(leaf: Any) -> Any:
        return Packed(library, leaf) if (library := library_of(leaf)) and _is_on_device(leaf) else leaf

    try:
        return cast(Case, map_leaves(saved, case)) if any(map(_is_on_device, leaves(case))) else case
    except Exception:  # If the device is broken already, the side's call says so.
        logger.debug("the inputs cannot be saved on the host", exc_info=True)
        return case


@contextlib.contextmanager
def keeping_inputs(case: Case) -> Iterator[None]:
    """Nothing can be read from a broken device, so a bundle needs a copy from before."""
    saved = _saved_on_host(case)
    try:
        yield
    except DeviceBrokenError as broken:
        broken.case = saved
        raise
