"""Make the pictures of the reports: python docs/pictures.py. It needs Chromium on the PATH."""

import html
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ["fails_on_purpose.py", "test_onnx_export.py", "test_subsampling.py::test_direct_draw_is_valid_and_faster"]
STYLE = """<style>body{font:15px/1.5 sans-serif;margin:1rem}pre{font-size:14px;white-space:pre-wrap}
table{border-collapse:collapse}
td,th{border:1px solid #d0d7de;padding:.3rem .6rem;font-size:13px}code{background:#f4f5f7}</style>"""


def run_examples(folder: Path) -> str:
    """The terminal's summary."""
    flags = [f"--perfguard-{kind}={folder}/report.{kind}" for kind in ("html", "markdown")]
    flags += [f"--perfguard-dir={folder}", "--perfguard-backends=numpy,torch,onnxruntime,jax"]
    command = [sys.executable, "-m", "pytest", *(f"examples/{name}" for name in EXAMPLES), *flags]
    output = subprocess.run(
        command, cwd=ROOT, env={**os.environ, "COLUMNS": "110"}, capture_output=True, text=True
    ).stdout
    return output[output.rindex("\n", 0, output.index("= perfguard =")) + 1 : output.index(" report: ")].rpartition(
        "\n"
    )[0]


def main() -> None:
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        folder = Path(name)
        summary = run_examples(folder)
        markdown = (folder / "report.markdown").read_text().partition("\n```")[0].rpartition("\n\n")[0]
        pages = {
            "terminal": f"{STYLE}<pre>{html.escape(summary)}</pre>",
            "markdown": STYLE + MarkdownIt().enable("table").render(markdown),
            "run-page": (folder / "report.html").read_text(),
            "failure-page": next(folder.glob("bundles/test_export-*/report.html")).read_text(),
        }
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for title, text in pages.items():
            page = browser.new_page(viewport={"width": 1000 if title == "terminal" else 1200, "height": 100})
            page.set_content(text)
            top = {"x": 0, "y": 0, "width": 1200, "height": 1000}
            page.screenshot(path=ROOT / f"docs/pictures/{title}.png", full_page=True, clip=top)


if __name__ == "__main__":
    main()
