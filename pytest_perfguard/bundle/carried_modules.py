"""Let a trusted replay import the project's modules from its bundle."""

import contextlib
import sys
from collections.abc import Iterator
from importlib import machinery
from pathlib import Path

from ..redaction import Replacer


@contextlib.contextmanager
def importable(folder: Path, reveal: Replacer) -> Iterator[None]:
    """A secret that was written in their source is put back in memory, and the files stay as they are."""

    class RevealingLoader(machinery.SourceFileLoader):
        def get_data(self, path: str) -> bytes:
            data = super().get_data(path)
            return reveal(data) if path.endswith(".py") else data

    def finder_for(entry: str) -> machinery.FileFinder:
        if not (Path(entry).is_relative_to(folder) and Path(entry).is_dir()):
            raise ImportError(entry)  # That is how a path hook declines.
        compiled = (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES)
        return machinery.FileFinder(entry, compiled, (RevealingLoader, machinery.SOURCE_SUFFIXES))

    path, writes_bytecode = sys.path[:], sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.path_hooks.insert(0, finder_for)
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.path[:], sys.dont_write_bytecode = path, writes_bytecode
        sys.path_hooks.remove(finder_for)
        for name, module in list(sys.modules.items()):  # They would hide a library or another bundle's of that name.
            if isinstance(getattr(module, "__dict__", {}).get("__loader__"), RevealingLoader):
                del sys.modules[name]
        for entry in [entry for entry in sys.path_importer_cache if Path(entry).is_relative_to(folder)]:
            del sys.path_importer_cache[entry]
