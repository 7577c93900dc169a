"""Which check a bundle is of."""

import hashlib
import json
import re
import unicodedata
from typing import NamedTuple


class Origin(NamedTuple):
    test: str
    position: int  # among the test's checks, from 1
    backend: str | None
    against: str | None = None  # the other revision, if the failure is relative to one

    @property
    def bundle_name(self) -> str:
        """Short, safe on every file system, and the same for each run of one check."""
        name = unicodedata.normalize("NFKD", self.test.partition("::")[2] or self.test)
        slug = re.sub(r"[^A-Za-z0-9_]+", "-", name.encode("ascii", "ignore").decode())[:60].strip("-") or "test"
        identity = json.dumps([self.test, self.position])
        return f"{slug}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
