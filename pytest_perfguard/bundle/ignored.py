"""Ask git which files the user keeps out of the repository, since those are where credentials live."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..git import run_git

_VERSION_FILE = re.compile(r".+/(_*version_*|_version_\w+)\.(py|txt)", re.IGNORECASE)


def is_version_file(name: str) -> bool:
    """A build writes such a file into a package, which does not import without it."""
    return bool(_VERSION_FILE.fullmatch(name))


def _repository_of(path: Path) -> Path | None:
    return next((folder for folder in path.parents if os.path.lexists(folder / ".git")), None)


def _ask_git(top: Path, paths: Sequence[Path]) -> dict[Path, str]:
    # With "./" in front, git takes no name for a pattern with magic.
    names = {f"./{path.relative_to(top).as_posix()}": path for path in paths}
    try:
        done = run_git(top, "check-ignore", "-z", "--stdin", given="\0".join(names))
    except OSError as error:
        return dict.fromkeys(paths, f"git cannot be run to tell whether it is ignored: {error.strerror}")
    if done.returncode > 1:
        return dict.fromkeys(paths, f"git cannot tell whether it is ignored: {' '.join(done.stderr.split())}")
    return {names[name]: "git ignores it" for name in done.stdout.split("\0") if name}


def _forms(path: Path) -> Iterator[Path]:
    """A link is as private as its target."""
    yield path.parent.resolve() / path.name
    yield path.resolve()


def why_private(paths: Iterable[Path]) -> dict[Path, str]:
    """The reason for each of these files that must not be copied. Where git cannot answer, none may be."""
    forms = {path: set(_forms(path)) for path in paths}
    by_repository: dict[Path, list[Path]] = {}
    for form in set().union(*forms.values()):
        if top := _repository_of(form):
            by_repository.setdefault(top, []).append(form)
    reasons = {form: why for top, each in by_repository.items() for form, why in _ask_git(top, each).items()}
    return {path: reasons[form] for path, each in forms.items() for form in each if form in reasons}
