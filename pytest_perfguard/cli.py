"""The ``perfguard`` command."""

import argparse
import errno
import os
import re
import sys
from collections.abc import Sequence
from typing import TextIO

from .backends import registry
from .backends.names import all_names
from .errors import PerfguardError
from .log import logger
from .version import __version__
from .wording import error_line, table

_CANNOT_RUN = 2
_REPLAY_STATUS = {"passed": 0, "reproduced": 1, "failed otherwise": 1}


def _print(text: str, stream: TextIO, end: str = "\n") -> None:
    """If the reader has left, as ``head`` does, the text is dropped and the exit status stays as it would be."""
    # A bundle's text is someone else's, and must not steer the terminal.
    visible = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)
    encoding = stream.encoding or "utf-8"
    try:
        print(visible.encode(encoding, "backslashreplace").decode(encoding), end=end, file=stream, flush=True)
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows reports the second.
            raise
        # Python flushes the stream once more as it exits.
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, stream.fileno())
        os.close(nowhere)


def _replay(arguments: argparse.Namespace) -> int:
    from .bundle.reader import open_bundle
    from .bundle.replay import replay
    from .report.replay_text import replay_text
    from .revisions.bundled import replay_gate

    with open_bundle(arguments.bundle) as bundle:
        replayed = replay(bundle, arguments.trust, replay_gate)
        _print(replay_text(replayed), sys.stdout)
    return _REPLAY_STATUS.get(replayed.ending, _CANNOT_RUN)


def _show(arguments: argparse.Namespace) -> int:
    from .bundle.reader import open_bundle

    with open_bundle(arguments.bundle) as bundle:
        _print(bundle.file("report.txt").read_text("utf-8-sig", "replace").rstrip(), sys.stdout)
    return 0


def _backends(_: argparse.Namespace) -> int:
    rows = [["backend", "available", "why not"]]
    for name in all_names():
        reason = registry.why_unavailable(name)
        rows.append([name, "no" if reason else "yes", reason or ""])
    _print("\n".join(table(rows)), sys.stdout)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="perfguard", description="Replay and read pytest-perfguard's failures.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    replay = commands.add_parser(
        "replay",
        help="rerun a bundle",
        description="Exit status 1: the failure reproduces. 0: the check passes. 2: it cannot run.",
    )
    replay.add_argument("--trust", action="store_true", help="allow the Python code in the bundle to run")
    show = commands.add_parser("show", help="print a bundle's report, and execute nothing")
    for command, run in ((replay, _replay), (show, _show)):
        command.add_argument("bundle", metavar="BUNDLE", help="its folder, or a zip of it")
        command.set_defaults(run=run)
    commands.add_parser("backends", help="list what is available here, and why the rest is not").set_defaults(
        run=_backends
    )
    return parser


def _run(arguments: argparse.Namespace) -> int:
    try:
        return int(arguments.run(arguments))
    except PerfguardError as error:
        _print(f"perfguard: {error}", sys.stderr)
    except ModuleNotFoundError as error:
        _print(f"perfguard: {error.name} is missing: pip install -r the bundle's requirements.txt", sys.stderr)
    except (Exception, SystemExit) as error:  # Python's own status 1 would read as "the failure reproduces".
        logger.debug("the command cannot run", exc_info=True)
        _print(f"perfguard: cannot run ({error_line(error)}).", sys.stderr)
    return _CANNOT_RUN


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _run(_parser().parse_args(argv))
    finally:
        for stream in filter(None, (sys.stdout, sys.stderr)):  # argparse's help may still be in the buffer.
            _print("", stream, end="")
