"""A computation in pandas against its rewrite in polars."""

import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import load_wine

from pytest_perfguard import adapt


@pytest.fixture(scope="module")
def wines():
    data = load_wine(as_frame=True)
    table = data.frame[["alcohol", "magnesium", "hue"]].assign(cultivar=data.target_names[data.target])
    table.loc[::9, "hue"] = None
    return pd.concat([table.assign(cellar=number) for number in range(200)], ignore_index=True)


def in_pandas(wines):
    strong = wines[wines["alcohol"] > 12.5]
    groups = strong.assign(ratio=strong["magnesium"] / strong["alcohol"]).groupby(["cellar", "cultivar"])
    return groups.agg(bottles=("alcohol", "size"), ratio=("ratio", "mean"), spread=("hue", "std"))


def in_polars(wines):
    groups = wines.lazy().filter(pl.col("alcohol") > 12.5).group_by("cellar", "cultivar")
    ratio = pl.col("magnesium") / pl.col("alcohol")
    return groups.agg(bottles=pl.len(), ratio=ratio.mean(), spread=pl.col("hue").std()).collect()


# polars' threads cannot be limited from here, so a busy machine may leave its speed unmeasured.
@pytest.mark.perfguard(min_speedup=1.2, on_inconclusive="warn")
def test_rewrite(perfguard, wines):
    rewrite = adapt(in_polars, before=pl.from_pandas, after=lambda table: table.sort("cellar", "cultivar"))
    perfguard.compare(in_pandas, rewrite, wines)
