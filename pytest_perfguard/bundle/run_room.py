"""How much of the disk one run's bundles may still take. Imports no numpy."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ..wording import size_in_bytes

BUNDLES_PER_RUN = 5  # A run has room for this many bundles of the largest size.


class Claim(NamedTuple):
    """What one bundle takes."""

    own_bytes: int
    shared: Mapping[str, int]  # The size of each file in the store, by its digest. A run pays for it once.
    is_report_only: bool  # Such a bundle is written even when there is no room.


class RunRoom:
    def __init__(self, max_bundle_size: int) -> None:
        self.max_bundle_size, self.size = max_bundle_size, BUNDLES_PER_RUN * max_bundle_size
        self._left, self._paid_for = self.size, set[str]()
        self._ledger: Path | None = None
        self._read_up_to = 0

    def share_through(self, ledger: Path) -> None:
        """Each process appends its claims to this file, and all grant them in its order, so they need no lock."""
        self._ledger = ledger

    def _grant(self, claim: Claim) -> bool:
        cost = claim.own_bytes + sum(size for digest, size in claim.shared.items() if digest not in self._paid_for)
        if cost > self._left and not claim.is_report_only:
            return False
        self._left -= cost
        self._paid_for.update(claim.shared)
        return True

    def _read_ledger(self) -> dict[str, bool]:
        """Whether each claim that is new in the ledger is granted, by its id."""
        granted = {}
        if self._ledger and self._ledger.exists():
            with self._ledger.open("rb") as file:
                file.seek(self._read_up_to)
                for line in iter(file.readline, b""):
                    if line.endswith(b"\n"):  # Otherwise another process is still writing it.
                        self._read_up_to += len(line)
                        name, *claim = json.loads(line)
                        granted[name] = self._grant(Claim(*claim))
        return granted

    def why_full(self) -> str:
        return (
            f"this run's bundles have used up their {size_in_bytes(self.size)}; run this test alone, or raise "
            f"perfguard_max_bundle_size, of which a run gets {BUNDLES_PER_RUN} times"
        )

    def left(self) -> int:
        self._read_ledger()
        return max(self._left, 0)

    def claim(self, claim: Claim) -> bool:
        if self._ledger is None:
            return self._grant(claim)
        name = os.urandom(8).hex()
        with self._ledger.open("ab", buffering=0) as file:
            file.write(json.dumps([name, *claim]).encode() + b"\n")
        return self._read_ledger()[name]
