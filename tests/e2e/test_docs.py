"""The docs' Python samples run, their links lead somewhere, and the reference agrees with the code."""

import ast
import dataclasses
import inspect
import re
from pathlib import Path

import pytest_perfguard
from pytest_perfguard.options import RULES, Options

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_samples_pass(pytester):
    samples = [sample for page in PAGES for sample in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)]
    pytester.makepyfile(**{f"test_sample_{number}": sample for number, sample in enumerate(samples)})
    result = pytester.runpytest_subprocess("--perfguard-require=numpy,torch,jax")
    assert result.ret == 0
    assert result.parseoutcomes()["passed"] >= len(samples) > 0


def test_links():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(errors="replace"), re.M)
            assert not anchor or anchor in [each.lower().replace("`", "").replace(" ", "-") for each in headings]


def section(title):
    return (ROOT / "docs/reference.md").read_text().partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def rows_of(title):
    return [re.split(r" \| ", line[2:]) for line in section(title).splitlines() if line.startswith("| ")][1:]


def names_in(title):
    return {name for row in rows_of(title) for name in re.findall(r"`([\w-]+)", row[0])}


def test_the_reference_has_every_name_option_and_flag_and_no_other(pytestconfig):
    assert names_in("What you import") == set(pytest_perfguard.__all__)
    assert names_in("Checks") == {name for name in vars(pytest_perfguard.Perfguard) if name[0] != "_"} - {"backend"}
    assert names_in("Options") == {*RULES, "backends"}
    assert names_in("Flags") == {
        f"--{name}".replace("_", "-") for name in vars(pytestconfig.option) if name.startswith("perfguard")
    }
    for field in dataclasses.fields(pytest_perfguard.Result):
        assert f"`{field.name}`" in section("Results and errors")


def test_the_reference_has_the_signatures_and_defaults_of_the_code():
    methods = {**vars(pytest_perfguard.Perfguard), "load": pytest_perfguard.Backend.load}
    found = re.findall(
        r"`(?:backend\.)?(\w+)\((.*?)\)`", "".join(row[0] for row in rows_of("Checks")) + section("`load`")
    )
    assert len(found) == 7
    for name, parameters in found:
        real = [each for each in inspect.signature(methods[name]).parameters if each not in ("self", "options")]
        assert re.findall(r"(?<![=\w])[a-z_]+", parameters) == real
    for names, default, *_ in rows_of("Options"):
        for name in set(re.findall(r"`(\w+)`", names)) - {"backends"}:
            value = getattr(Options(), {"alpha": "error_rate", "on_inconclusive": "policy"}.get(name, name))
            documented = ast.literal_eval(default.strip("`")) if re.fullmatch(r"`.*`|\d+", default) else None
            assert (documented or None) == (value or None), name


def test_each_common_message_is_one_that_the_code_gives():
    source = "".join(path.read_text() for path in ROOT.glob("pytest_perfguard/**/*.py"))
    messages = re.findall(r"^\| `(.*?)` \|", (ROOT / "docs/messages.md").read_text(), re.M)
    assert len(messages) > 10
    assert [each for each in messages if each not in source] == []
