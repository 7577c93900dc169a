"""Each tutorial passes, fails, and passes after its fix."""

import pytest
from tutorials import DOWNLOADING, follow


@pytest.mark.parametrize(
    "tutorial", sorted({*DOWNLOADING.parent.iterdir()} - {DOWNLOADING}), ids=lambda path: path.stem
)
def test_it(tutorial, tmp_path):
    assert follow(tutorial, tmp_path) == [0, 1, 0]
