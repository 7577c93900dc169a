"""Watch every compiler that we know."""

import contextlib
from collections.abc import Iterator

from .compilation import CompilerActivity
from .jax.compiling import watching_jax
from .torch.compiling import watching_dynamo

COMPILER_PACKAGES = ("torch._dynamo", "jax")


@contextlib.contextmanager
def watching() -> Iterator[CompilerActivity]:
    """What it yields is complete once the block has ended."""
    activity = CompilerActivity()
    with watching_dynamo(activity), watching_jax(activity):
        yield activity
