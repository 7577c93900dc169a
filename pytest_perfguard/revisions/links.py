"""Make the links in an exported tree lead to that tree's source, and to the user's own data."""

import os
from pathlib import Path

from ..bundle.ignored import why_private


def _destination(link: Path, tree: Path, top: Path) -> Path:
    """Where the link would lead if it lay in the checkout."""
    path = Path(os.path.normpath(top / link.parent.relative_to(tree) / link.readlink()))
    return path if path.is_relative_to(top) else path.resolve()


def relink(tree: Path, top: Path) -> None:
    paths = (Path(parent, name) for parent, folders, files in os.walk(tree) for name in (*folders, *files))
    destinations = {link: _destination(link, tree, top) for link in paths if link.is_symlink()}
    in_tree = {link: tree / path.relative_to(top) for link, path in destinations.items() if path.is_relative_to(top)}
    # What git ignores, such as downloaded data, belongs to no revision.
    ignored = why_private(destinations[link] for link, path in in_tree.items() if not os.path.lexists(path))
    for link, path in destinations.items():
        link.unlink()
        is_ours = link in in_tree and path not in ignored
        link.symlink_to(os.path.relpath(in_tree[link], link.parent) if is_ours else path, path.is_dir())
