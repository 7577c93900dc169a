"""The docs' Python samples run, and their links lead somewhere."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_samples_pass(pytester):
    samples = [sample for page in PAGES for sample in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)]
    pytester.makepyfile(**{f"test_sample_{number}": sample for number, sample in enumerate(samples)})
    result = pytester.runpytest_subprocess("--perfguard-require=numpy,torch,jax")
    assert result.ret == 0
    assert result.parseoutcomes()["passed"] >= len(samples) > 0


def test_links():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.M)
            assert not anchor or anchor in [each.lower().replace("`", "").replace(" ", "-") for each in headings]
