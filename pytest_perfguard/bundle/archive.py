"""Unpack a zipped bundle, within limits."""

import zipfile
import zlib
from pathlib import Path

from ..errors import BundleError
from ..wording import error_line, size_in_bytes
from .file_names import is_inside

_DEFAULT_CAP = 2**30
LARGEST_UNPACKED = _DEFAULT_CAP + 2**24  # The reports come on top of a bundle's cap.
_MOST_FILES = 100_000  # Each file takes time and an inode, however small it is.
_MOST_FOLDERS_DEEP = 64  # Removing deeper folders could exhaust the recursion limit.
# zipfile expands the others without a limit, whatever size is stated.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_UNZIP_IT = "If you trust it, unzip it yourself and give the folder."


def unpack(archive: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as zipped:
            entries, total = zipped.infolist(), 0
            if len(entries) > _MOST_FILES:
                raise BundleError(f"{archive} holds more than {_MOST_FILES:,} files, which no bundle does.")
            for entry in entries:
                if not is_inside(entry.filename) and not (entry.is_dir() and entry.filename.strip("./") == ""):
                    raise BundleError(f"{archive} holds {entry.filename!r}, which points outside the bundle.")
                if entry.compress_type not in _METHODS:
                    raise BundleError(f"{archive} compresses {entry.filename!r} in an unusual way. {_UNZIP_IT}")
                if entry.filename.replace("\\", "/").count("/") > _MOST_FOLDERS_DEEP:
                    raise BundleError(f"{archive} nests more than {_MOST_FOLDERS_DEEP} folders, which no bundle does.")
                # zipfile stops reading an entry at its stated size, so these can be relied on.
                total += entry.file_size
                if total > LARGEST_UNPACKED:
                    raise BundleError(
                        f"{archive} expands past {size_in_bytes(_DEFAULT_CAP)} at {entry.filename!r}. {_UNZIP_IT}"
                    )
            for entry in entries:
                entry.filename = entry.filename.replace("\\", "/")  # Older versions of PowerShell write backslashes.
                if not entry.is_dir() and "__MACOSX" not in entry.filename.split("/"):
                    zipped.extract(entry, folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise BundleError(
            f"{archive} is not a whole zip file ({error_line(error)}). Give a bundle's folder, or fetch it again."
        ) from None
