"""Follow a tutorial block by block, and see that it prints what it says that it does."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from projects import OTHER_PLUGINS

ROOT = Path(__file__).parents[1]
DOWNLOADING = ROOT / "docs/tutorials/downloaded-model.md"


def apply(diff, folder):
    header, *lines = diff.splitlines()
    path = folder / header.removeprefix("--- ")
    old, new = ("".join(f"{line[1:]}\n" for line in lines if line[0] == sign) for sign in "-+")
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


def follow(tutorial, tmp_path):
    """Give the exit status of each command."""
    people = {f"GIT_{role}_{key}": "test@example.com" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
    environment = {
        **os.environ,
        **people,
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTEST_ADDOPTS": " ".join(OTHER_PLUGINS),
        "PYTHONDONTWRITEBYTECODE": "1",  # an edit within one second may keep a file's size
    }
    statuses = []
    for language, text in re.findall(r"```(\w+)\n(.*?)```", tutorial.read_text(encoding="utf-8"), re.S):
        if language == "py":
            (tmp_path / text.splitlines()[0].removeprefix("# ")).write_text(text)
        elif language == "diff":
            apply(text, tmp_path)
        elif language == "sh":
            text = text.replace("/path/to/clone", shlex.quote(str(ROOT)))
            done = subprocess.run(["sh", "-ec", text], cwd=tmp_path, env=environment, capture_output=True, text=True)
            statuses.append(done.returncode)
        else:
            for line in text.splitlines():
                assert re.search(re.sub(r"[\d\\.]+x", r"[\\d.,]+x", re.escape(line)), done.stdout), done.stdout
    return statuses
