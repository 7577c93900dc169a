"""A frame that several test files share."""

import pandas as pd

MIXED = pd.DataFrame(
    {
        "count": pd.array([1, None], "Int64"),
        "kind": pd.Categorical(["x", "y"]),
        "name": ["p", None],
        "when": pd.to_datetime(["2030-01-01", "2030-01-02"], utc=True),
    }
)
