"""Numbers equal messages, so that a second "yes" is not taken for a retry of the first."""

import threading
from dataclasses import dataclass, field
from typing import Any

_LOCK = threading.Lock()


@dataclass(frozen=True)
class Tally:
    """By default it spans one run of a node. An engine widens that by sharing `counts` between calls."""

    counts: dict[str, Any] = field(default_factory=dict)
    call: str = ""
    """Tells the calls that share the counts apart. A retry of a call must keep it."""

    def ordinal(self, index: int, identity: str) -> int:
        """How many other items had this identity before the item at this index."""
        counter, item = f"tembory:{identity}", f"tembory:{identity}:{self.call}:{index}"
        with _LOCK:
            if item not in self.counts:
                self.counts[item] = self.counts[counter] = self.counts.get(counter, -1) + 1
            return int(self.counts[item])
