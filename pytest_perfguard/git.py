"""Run git for the repository around a folder, whichever repository the environment names."""

import os
import subprocess
from pathlib import Path

# A hook inherits these, and they would make git answer for another repository.
_OF_A_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


def environment_without_repository() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _OF_A_REPOSITORY}


def run_git(folder: Path, *arguments: str, given: str = "") -> subprocess.CompletedProcess[str]:
    """``given`` is its standard input. Raises ``OSError`` where there is no git."""
    done = subprocess.run(
        ["git", *arguments],
        input=os.fsencode(given),
        cwd=folder,
        env=environment_without_repository(),
        capture_output=True,
    )
    # Text mode would change the line ends in a file's name.
    return subprocess.CompletedProcess(done.args, done.returncode, os.fsdecode(done.stdout), os.fsdecode(done.stderr))
