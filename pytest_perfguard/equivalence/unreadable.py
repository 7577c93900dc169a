"""A part of another process's output that is left out of a comparison."""


class Unreadable:
    """Takes the place of a value that could not be brought into this process."""

    def __init__(self, why: str) -> None:
        self.why = why
