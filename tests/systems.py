"""What a test may need, and Windows or Wine lacks. Nothing here skips a test on another system."""

import ctypes
import shutil
import sys

import pytest

IS_WINDOWS = sys.platform == "win32"
IS_WINE = IS_WINDOWS and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")
LACKS_GIT = IS_WINDOWS and not shutil.which("git")

needs_git = pytest.mark.skipif(LACKS_GIT, reason="git is not installed")
needs_symlinks = pytest.mark.skipif(IS_WINE, reason="Wine says that it has made a symbolic link, and makes none")


def skip_without_git():
    if LACKS_GIT:
        pytest.skip("git is not installed")
