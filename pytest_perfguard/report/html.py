"""Render a page. All markup is in ``templates/``, where every value is escaped."""

from __future__ import annotations

import base64
import hashlib
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..caches import cached
from ..redaction import without_secrets
from ..results import labelled
from ..wording import readable
from .svg import Figure

if TYPE_CHECKING:
    import jinja2

_LABEL_WIDTH = len(labelled("", ""))


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


class Section(NamedTuple):
    """Its parts show in this order."""

    heading: str
    subject: str = ""  # The heading ends with this name of the user's.
    text: str = ""
    figure: Figure | None = None
    table: Table | None = None
    lines: Sequence[str] = ()


def flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name} / ")
        elif value not in (None, []):
            yield prefix + name, ", ".join(map(str, value)) if isinstance(value, list) else value


def in_blocks(lines: Iterable[str]) -> Iterator[tuple[bool, list[str]]]:
    """Tell a message's tables, whose columns must stay aligned, from its sentences, which may wrap."""

    def is_tabular(line: str) -> bool:
        return bool(re.search(r"\S  +\S", line[_LABEL_WIDTH:]))

    return ((is_table, list(block)) for is_table, block in itertools.groupby(lines, is_tabular))


def _digest(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


@cached()
def _templates() -> jinja2.Environment:
    import jinja2  # A bundle's repro.py does without it.

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(digest=_digest, flattened=flattened, in_blocks=in_blocks, readable=readable)
    return templates


def render_page(template: str, **values: object) -> str:
    return without_secrets(_templates().get_template(template).render(values))
