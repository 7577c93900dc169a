"""Keep secrets and the environment out of a bundle, and look them up again for a replay."""

import io
import os
import re
from collections.abc import Mapping
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..errors import NotCapturedError
from ..redaction import Replacer, Secrets, is_a_variable, is_in_environment, secrets_in

if TYPE_CHECKING:
    from typing_extensions import Buffer

_SLAB_BYTES = 2**22  # Data is searched in slabs, so that a large array is not copied whole.
_NOT_IN_TEXT = re.compile(rb"[\x00-\x08\x0e-\x1a]")


def replaced_in(value: Any, replace: Replacer) -> Any:
    """Apply ``replace`` to a string, or to an array of them. A value in which nothing changes is returned itself."""
    if not replace:
        return value
    # A binary format has lengths and checksums, which a mark would break. RefusingSecrets keeps those bytes out.
    if type(value) is str or (type(value) in (bytes, bytearray) and not _NOT_IN_TEXT.search(value)):
        text = replace.in_value(value) if isinstance(value, str) else replace(bytes(value))
        return value if text == value else type(value)(text)
    if type(value) is np.ndarray and value.dtype.kind in "SU":
        items = value.reshape(-1).tolist()
        if (changed := list(map(replace.in_value, items))) != items:
            return np.array(changed, value.dtype.kind).reshape(value.shape)
    return value


class EnvironmentCopy(NamedTuple):
    """The environment, or a mapping that holds over half of it. A bundle stores only what that has in addition."""

    is_live: bool  # True for os.environ itself.
    is_bytes: bool
    additions: dict[object, object]

    @classmethod
    def of(cls, value: object) -> "EnvironmentCopy | None":
        if not isinstance(value, Mapping):
            return None
        if value is os.environ or value is getattr(os, "environb", None):
            return cls(True, value is not os.environ, {})
        if 2 * len(value) <= len(os.environ):
            return None
        is_bytes = isinstance(next(iter(value)), bytes)
        # Only the names of variables are looked up, since a lazy mapping may compute each value.
        names = [name for name in value if isinstance(name, str | bytes) and is_a_variable(os.fsdecode(name))]
        inherited = {name for name in names if is_in_environment(name, value[name])}
        if 2 * len(inherited) <= len(os.environ):
            return None
        return cls(False, is_bytes, {name: value[name] for name in value if name not in inherited})

    def restored(self) -> Mapping[Any, object]:
        """The same, made from the environment of this process."""
        environment = os.environb if self.is_bytes else os.environ
        return environment if self.is_live else {**environment, **self.additions}


class RefusingSecrets(io.RawIOBase):
    """Passes bytes on to a file, but refuses a secret: one that was not replaced is in a format that we cannot edit."""

    def __init__(self, file: IO[bytes], secrets: Secrets) -> None:
        self._file, self._variables = file, secrets.as_bytes()
        self._overlap, self._tail = max(map(len, self._variables), default=0), b""

    def check(self, data: "Buffer") -> None:
        view = memoryview(data)
        view = view.cast("B") if view.nbytes else memoryview(b"")
        for start in range(0, len(view) if self._variables else 0, _SLAB_BYTES):
            slab = self._tail + view[start : start + _SLAB_BYTES]
            for secret, variable in self._variables.items():
                if secret in slab:
                    raise NotCapturedError(f"it holds the secret in ${variable}")
            self._tail = slab[-self._overlap :]

    def write(self, data: "Buffer") -> int:
        self.check(data)
        return self._file.write(data)


def refuse_secrets_in(data: "Buffer", secrets: Secrets) -> None:
    RefusingSecrets(io.BytesIO(), secrets).check(data)


class LookedUp(NamedTuple):
    """The secrets behind a bundle's marks."""

    reveal: Replacer
    unset: list[str]  # The marks of these variables stay in place.

    @classmethod
    def of(cls, marks: Mapping[str, str], environment: Mapping[str, str]) -> "LookedUp":
        found = {secret.mark: secret.text for secret in secrets_in(environment.items()) if secret.mark in marks}
        return cls(Replacer(found), sorted({variable for mark, variable in marks.items() if mark not in found}))
