"""Where an exception goes when it must not take the place of a result."""

import logging

logger = logging.getLogger("pytest_perfguard")
