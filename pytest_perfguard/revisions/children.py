"""In the helper: have the processes that it starts run its revision, and know what they imported."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import imports
from .imports import OUR_PACKAGE, VARIABLE, Redirection

_PYTHON = r"(?:^|[\s/\\\"'])(?:python|pypy)[\d.]*t?w?(?:\.exe)?[\"']?"
_IGNORES_ENVIRONMENT = re.compile(_PYTHON + r"(?:\s+-[WX]\s*\S+|\s+-[bBdOPqsSuv]+)*\s+-[bBdOPqsSuv]*[IE]")
_LONGEST_SHEBANG = 1000  # A compiled program has no first line to stop at.


def loaded_modules() -> dict[str, str]:
    """The file of each module that this process has loaded, other than ours."""
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return {
        name: file
        for name, file in files.items()
        if isinstance(file, str) and name.partition(".")[0] not in (OUR_PACKAGE, "__main__")
    }


def _starts_python(words: list[str]) -> bool:
    """Whether a command starts Python by name, or as a script of this environment."""
    if re.search(_PYTHON + r"(?:\s|$)", " ".join(words)):
        return True
    program = shutil.which(words[0]) if words else None
    if program is None or Path(program).parent != Path(sysconfig.get_path("scripts")):
        return False
    with Path(program).open("rb") as file:
        return b"python" in file.readline(_LONGEST_SHEBANG)


class Children:
    """Making one redirects the imports of this process too."""

    def __init__(self, checkout: str, tree: str, scratch: Path) -> None:
        self._site, self._log = scratch / "site", scratch / "imports"
        self._site.mkdir()
        self._log.touch()
        shutil.copy(imports.__file__, self._site / "sitecustomize.py")
        self._escape: str | None = None
        redirection = Redirection(checkout, tree)
        redirection.install()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: redirection.note_imports_in(str(self._log)))
        # The folders of the tree are for a child that runs with -S, and so has no sitecustomize.
        folders = [entry for entry in sys.path if tree not in ("", checkout) and Path(entry).is_relative_to(tree)]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(self._site), *folders, os.getenv("PYTHONPATH")]))
        os.environ[VARIABLE] = "\n".join([checkout, tree, str(self._log)])
        self._watch_subprocess()

    def _is_passed_on(self, environment: Mapping[Any, Any]) -> bool:
        values = {os.fsdecode(name): value for name, value in environment.items()}
        return VARIABLE in values and str(self._site) in os.fsdecode(values.get("PYTHONPATH", ""))

    def _watch_subprocess(self) -> None:
        """An audit hook would see more, but it slows down every ``id()`` and ``open()`` of the timed code."""
        start = subprocess.Popen.__init__

        def watched(process: Any, args: Any, *more: Any, **options: Any) -> None:
            args = args if isinstance(args, str | bytes | os.PathLike) else list(args)
            start(process, args, *more, **options)
            words, given = list(map(os.fsdecode, args if isinstance(args, list) else [args])), options.get("env")
            if _IGNORES_ENVIRONMENT.search(" ".join(words)):
                self._escape = "it starts Python with -I or -E, which ignore PYTHONPATH. Leave out that flag"
            elif not self._is_passed_on(os.environ if given is None else given) and _starts_python(words):
                self._escape = "it starts Python without the PYTHONPATH that it was given. Add to os.environ instead"

        setattr(subprocess.Popen, "__init__", watched)  # noqa: B010 (mypy refuses the assignment)

    def forget_escape(self) -> None:
        self._escape = None

    def escape(self) -> str | None:
        """Why a child may have run another revision, with the fix."""
        if "multiprocessing.spawn" in sys.modules and not self._is_passed_on(os.environ):
            return "it uses multiprocessing, and has replaced PYTHONPATH. Add to that variable instead"
        return self._escape

    def modules(self) -> dict[str, str]:
        """The file of each top-level module that a child has imported."""
        entries = os.fsdecode(self._log.read_bytes()).split("\0")
        return dict(zip(entries[::2], entries[1::2], strict=False))
