from pathlib import Path

OFFSET = float((Path(__file__).parent / "offset.txt").read_text())


def shifted(x):
    from .lazy import add

    return add(x, OFFSET)
