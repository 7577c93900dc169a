"""How each kind of finding reads. Importing this package registers them all."""

from . import cold_start, course, layers, outputs, revisions, speed, tune

__all__ = ["cold_start", "course", "layers", "outputs", "revisions", "speed", "tune"]
