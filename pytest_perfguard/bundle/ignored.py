"""Ask git which files the user keeps out of the repository, since those are where credentials live."""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

# A hook inherits these, and they would make git answer for another repository.
_OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_VERSION_FILE = re.compile(r".+/(_*version_*|_version_\w+)\.(py|txt)", re.IGNORECASE)


def is_version_file(name: str) -> bool:
    """A build writes such a file into a package, which does not import without it."""
    return bool(_VERSION_FILE.fullmatch(name))


def _repository_of(path: Path) -> Path | None:
    return next((folder for folder in path.parents if os.path.lexists(folder / ".git")), None)


def _ask_git(top: Path, paths: Sequence[Path]) -> dict[Path, str]:
    # With "./" in front, git takes no name for a pattern with magic.
    names = {b"./" + os.fsencode(path.relative_to(top).as_posix()): path for path in paths}
    environment = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_REPOSITORY}
    command = ["git", "check-ignore", "-z", "--stdin"]
    try:
        done = subprocess.run(command, input=b"\0".join(names), cwd=top, env=environment, capture_output=True)
    except OSError as error:
        return dict.fromkeys(paths, f"git cannot be run to tell whether it is ignored: {error.strerror}")
    if done.returncode > 1:
        said = " ".join(os.fsdecode(done.stderr).split())
        return dict.fromkeys(paths, f"git cannot tell whether it is ignored: {said}")
    return {names[name]: "git ignores it" for name in done.stdout.split(b"\0") if name}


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
