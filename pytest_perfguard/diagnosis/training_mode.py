"""Blame training mode only for what goes away in evaluation mode."""

from collections.abc import Callable

from ..arrays.libraries import imported_libraries
from ..log import logger
from ..options import Options
from ..running.side import AnySide, Side


def training_advice(side: AnySide, options: Options, shows_symptom: Callable[[Side], bool]) -> str | None:
    if not (isinstance(side, Side) and (advice := side.runner.randomness())):
        return None
    model = side.runner.model
    mode = next(filter(None, (library.evaluation_mode(model) for library in imported_libraries())), None)
    if mode is None:  # another package's backend, whose word we take
        return advice
    try:
        # The model itself, since the side may run a copy or an export of it.
        with mode:
            return None if shows_symptom(Side(side.name.role, model, options)) else advice
    except Exception:
        logger.debug("the model does not run in evaluation mode", exc_info=True)
        return None
