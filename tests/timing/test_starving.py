"""Which pairs count as starved, from made-up counters."""

import pytest
from systems import IS_WINDOWS

from pytest_perfguard.timing import starving
from pytest_perfguard.timing.starving import CoreWatch, Load, _quota_files


class Process:
    """Each block takes a second, in which two threads compute, and neighbours may."""

    def __init__(self, monkeypatch, waits=0.0, neighbours=0.0, throttled=0.0, has_all_cores=True):
        self.blocks, self.waits, self.throttled = 0, waits, throttled
        monkeypatch.setattr(starving, "_busy_seconds", lambda: self.blocks * (1.5 + neighbours))
        monkeypatch.setattr(starving, "_has_all_cores", lambda: has_all_cores)

    def load(self):
        threads = {1: (self.blocks, 0.0), 2: (self.blocks / 2, self.blocks * self.waits)}
        return Load(1.5 * self.blocks, threads, self.blocks * self.throttled)

    def watched_pair(self):
        watch = CoreWatch([self.load, self.load], lambda: self.blocks)
        for side in (0, 1):
            with watch.block_of(side):
                self.blocks += 1
        return watch


@pytest.mark.parametrize(
    ("conditions", "is_starved"),
    [
        ({}, False),
        ({"neighbours": 3}, False),
        ({"neighbours": 3, "waits": 0.1}, False),
        ({"neighbours": 3, "waits": 0.5}, True),
        ({"has_all_cores": False, "waits": 0.5}, True),
        ({"throttled": 0.5}, True),
        ({"waits": 0.5}, False),  # It has more threads than the idle machine has cores, which is its own cost.
    ],
)
def test_a_pair_is_starved_if_a_thread_waited_for_someone_else(monkeypatch, conditions, is_starved):
    watch = Process(monkeypatch, **conditions).watched_pair()
    assert watch.pair_was_starved() == is_starved
    assert watch.busy_threads() == pytest.approx((1.5, 1.5))


@pytest.mark.parametrize("goes_on", [False, True], ids=["the side's own pool", "a loader's worker"])
def test_a_child_counts_as_a_neighbour_only_if_it_computes_between_the_calls(monkeypatch, goes_on):
    process, pauses = Process(monkeypatch, neighbours=1, waits=0.5), []
    load = process.load
    process.load = lambda: load()._replace(children={7: process.blocks + goes_on * sum(pauses)})
    monkeypatch.setattr(starving.time, "sleep", pauses.append)
    assert process.watched_pair().pair_was_starved() == goes_on


@pytest.mark.skipif(IS_WINDOWS, reason="Windows has no control groups")
@pytest.mark.parametrize(
    ("entry", "files"),
    [
        ("0::/", {"cpu.stat": "usage_usec 9\nthrottled_usec 2000000\n"}),
        ("0::/jobs/one", {"jobs/one/cpu.stat": "throttled_usec 0\n", "jobs/cpu.stat": "throttled_usec 2000000\n"}),
        ("4:cpu,cpuacct:/docker/abc", {"cpu,cpuacct/cpu.stat": "nr_throttled 7\nthrottled_time 2000000000\n"}),
    ],
    ids=["version 2", "a quota on the parent", "version 1"],
)
def test_a_quota_is_read_from_the_control_group(tmp_path, monkeypatch, entry, files):
    for name, text in {"self/cgroup": f"3:memory:/\n{entry}\n", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(starving, "_PROC", tmp_path)
    monkeypatch.setattr(starving, "_CGROUPS", tmp_path)
    monkeypatch.setattr(starving, "_quota_files", _quota_files.__wrapped__)
    assert starving._throttled_seconds() == pytest.approx(2)
