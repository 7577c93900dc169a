"""Turn trouble with a bundle into an error that names the file."""

import contextlib
from collections.abc import Iterator

from ..errors import BundleError, PerfguardError
from ..log import logger
from ..wording import error_line


@contextlib.contextmanager
def refusing(name: str, trouble: str = "cannot be read") -> Iterator[None]:
    try:
        yield
    except PerfguardError:
        raise
    except ImportError as error:
        raise BundleError(f"{name} needs {error.name or error}: pip install -r the bundle's requirements.txt") from None
    except Exception as error:
        logger.debug("%s %s", name, trouble, exc_info=True)
        raise BundleError(f"{name} {trouble} ({error_line(error)}).") from None
