"""Record a check, and then run it as on a machine that lacks the original."""

from pathlib import Path

from helpers import Outcome

from pytest_perfguard import recorded
from pytest_perfguard.api.finishing import finish
from pytest_perfguard.api.guard import Perfguard
from pytest_perfguard.api.host import BundlePlace
from pytest_perfguard.api.recording_places import RecordingPlace
from pytest_perfguard.api.recordings import with_recording
from pytest_perfguard.api.standalone import StandaloneHost
from pytest_perfguard.bundle.file_names import Origin
from pytest_perfguard.bundle.run_room import RunRoom
from pytest_perfguard.checks.catalog import CHECKS
from pytest_perfguard.running.runtime import Runtime


def never_made():
    raise AssertionError("the original was made without --perfguard-record")


class Studio:
    """It has one recording. Its checks hand back their outcomes, and ``news`` has what recording said."""

    def __init__(self, folder: Path):
        self.folder, self.file, self.news = folder, folder / "golden" / "1.recording", []

    def _compare(self, make, renews, *args, **options):
        place = RecordingPlace(self.file, self.folder, renews, "Record it.", self.news.append)
        bundles = BundlePlace(self.folder / "failures", self.folder, "", RunRoom(2**30))

        class Host(StandaloneHost):
            def run(self, assertion):
                with with_recording(assertion, lambda _: place) as ready:
                    conclusion = CHECKS[ready.check].run(ready, Runtime())
                    return Outcome(finish(conclusion, Origin("test", 1, None), bundles))

        return Perfguard(Host()).compare(recorded(make), *args, **options)

    def record_from(self, make, candidate, *args, **options):
        return self._compare(make, True, candidate, *args, **options)

    def record(self, original, *args, **options):
        outcome = self.record_from(lambda: original, original, *args, **options)
        assert not outcome.failed, outcome.message
        return outcome

    def check(self, candidate, *args, **options):
        return self._compare(never_made, False, candidate, *args, **options)

    def passes(self, candidate, *args, **options):
        outcome = self.check(candidate, *args, **options)
        assert not outcome.failed, outcome.message
        return outcome
