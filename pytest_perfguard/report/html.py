"""Render a page. All markup is in ``templates/``, where every value is escaped."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..caches import cached
from ..redaction import without_secrets
from .svg import Figure

if TYPE_CHECKING:
    import jinja2


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


class Section(NamedTuple):
    """Its parts show in this order."""

    heading: str
    subject: str = ""  # The heading ends with this name of the user's.
    text: str = ""
    table: Table | None = None
    lines: Sequence[str] = ()
    figure: Figure | None = None


def flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name} / ")
        elif value not in (None, []):
            yield prefix + name, ", ".join(map(str, value)) if isinstance(value, list) else value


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
    templates.filters.update(digest=_digest, flattened=flattened)
    return templates


def render_page(template: str, **values: object) -> str:
    return without_secrets(_templates().get_template(template).render(values))
