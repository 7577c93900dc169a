"""How each kind of finding reads. Importing this package registers them all."""

from . import accuracy, cold_start, every_call, layers, outputs, revisions, sides, speed, tune, varied

__all__ = ["accuracy", "cold_start", "every_call", "layers", "outputs", "revisions", "sides", "speed", "tune", "varied"]
