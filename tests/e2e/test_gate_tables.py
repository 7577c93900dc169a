"""The gate on tables, through an adapted side."""

LIBRARY = """
import os, polars as pl
def spread(table):
    found = table.group_by("k").agg(pl.col("x").std(ddof={ddof}), stable=1)
    return found.sample(fraction=1, shuffle=True, seed=os.getpid())
"""
TEST = """
import numpy as np, polars as pl
from lib import spread
from pytest_perfguard import adapt
def test(perfguard):
    side = adapt(spread, before=pl.DataFrame, after={after})
    perfguard.track(side, dict(k=np.arange(60) % 20, x=np.arange(60.0) ** 2))
"""


def test_rows_in_random_order_are_not_left_out(project):
    old = {"src/lib/__init__.py": LIBRARY.format(ddof=1), "tests/test_it.py": TEST.format(after=None)}
    project.change(old, {"src/lib/__init__.py": LIBRARY.format(ddof=0)})
    assert project.run("--perfguard-no-timing") == 1 and 'post=lambda frame: frame.sort("k")' in project.output
    project.write("tests/test_it.py", TEST.format(after='lambda frame: frame.sort("k")'))
    assert project.run("--perfguard-no-timing") == 1 and project.checks[0]["kind"] == "mismatch", project.output
