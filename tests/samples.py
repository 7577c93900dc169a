"""Values and snippets that several test files share."""

import collections
import dataclasses

Moments = collections.namedtuple("Moments", "mean spread")


@dataclasses.dataclass
class Box:
    content: object


SLOW = """
    import time
    def slow():
        time.sleep(0.003)
        return 1
"""


NASTY = "<img src=x>|`[a](b)**@all\\"
FOR_REPORTS = f"""
    import time
    def slow(x):
        time.sleep(0.003)
        return x

    @pytest.mark.perfguard(backends=["numpy", "onnxruntime"], min_speedup=2)
    @pytest.mark.parametrize("size", [1, 2])
    def test_grid(perfguard, size):
        if perfguard.backend.name != "numpy":
            pytest.skip("not today")
        perfguard.compare(slow, perfguard.backend.load(abs), np.ones(size))

    @pytest.mark.parametrize("name", [{NASTY!r}])
    def test_wrong(perfguard, name):
        perfguard.compare(lambda: {{name: 1.0}}, lambda: {{name: np.nan}})

    def test_unsure(perfguard):
        perfguard.compare(slow, slow, 1, min_speedup=1e6, budget=1e-4, on_inconclusive="warn")
"""


FAILING = "def test(perfguard):\n    perfguard.compare(np.sin, np.cos, np.ones(3))"
