import weakref

from pytest_perfguard.timing import garbage


class Cycle:
    def __init__(self):
        self.itself = self


def test_what_outlived_its_block_is_collected_once_the_process_has_grown(monkeypatch):
    measured = garbage.peak_bytes()
    assert 2**23 < measured < 2**40
    with garbage.frozen_heap():
        sweeper, cycle = garbage.Sweeper(), Cycle()
        sweeper.sweep()
        watched = weakref.ref(cycle)
        del cycle
        sweeper.sweep()
        assert watched()
        monkeypatch.setattr(garbage, "peak_bytes", lambda: measured + 2**27)
        sweeper.sweep()
        assert not watched()
