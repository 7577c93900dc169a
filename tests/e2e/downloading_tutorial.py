"""This needs the network, so its name keeps it out of `make test`. `make test-models` runs it."""

import pytest
from tutorials import DOWNLOADING, follow


@pytest.mark.timeout(1800)
def test_it(tmp_path):
    assert follow(DOWNLOADING, tmp_path) == [0, 1, 0, 0, 0]
    assert not list(tmp_path.glob("ci/lib/*/site-packages/torch"))
