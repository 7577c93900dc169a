"""HTML pieces in which text stays text."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

from .records import Environment

_STYLE = """
body{font:15px/1.5 system-ui,sans-serif;color:#1c2128;background:#fff;max-width:76rem;margin:2rem auto;padding:0 1rem}
h1{font-size:1.4rem}h2{font-size:1.1rem;margin-top:2rem}h3{font-size:1rem}h1,h3,p,td{overflow-wrap:anywhere}
p{max-width:52rem}pre{background:#f4f5f7;padding:.7rem;overflow-x:auto}code,pre{font-size:13px}
.scroll{overflow-x:auto}table{border-collapse:collapse;font-size:14px}
td,th{text-align:left;vertical-align:top;padding:.25rem .9rem .25rem 0;border-bottom:1px solid #d8dce2}
.figures td+td{white-space:nowrap}svg{width:100%;max-width:860px;display:block;margin-top:1rem}
svg text{font-size:11px;fill:#444}
.trend{stroke:#1570ef}
.grid{stroke:#e3e6ea}.limit{stroke:#1c2128;stroke-dasharray:5 4}.bad{fill:#d92d20}.good{fill:#1570ef}
.failed{color:#b42318;font-weight:600}.inconclusive,.new{color:#b54708;font-weight:600}
.caveat{background:#fff6e0;border-left:4px solid #e8a000;padding:.3rem .7rem;margin:.4rem 0}
"""


class Markup(str):
    """Text that is HTML already."""


def html_table(header: Sequence[str], rows: Sequence[Sequence[Any]], style: str = "") -> str:
    def line(cells: Sequence[Any], tag: str) -> str:
        texts = (cell if isinstance(cell, Markup) else escape(str(cell)) for cell in cells)
        return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in texts) + "</tr>"

    body = line(header, "th") + "".join(line(row, "td") for row in rows)
    return f'<div class="scroll"><table class="{style}">{body}</table></div>'


def pre(lines: Sequence[str]) -> str:
    return "<pre>" + escape("\n".join(lines)) + "</pre>" if lines else ""


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name} / ")
        elif value not in (None, []):
            yield prefix + name, ", ".join(map(str, value)) if isinstance(value, list) else value


def environment_table(environment: Environment) -> str:
    return html_table(["name", "value"], list(_flattened(environment)))


def page(title: str, parts: Sequence[str]) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>\n" + "\n".join(parts) + "\n</html>\n"
    )
