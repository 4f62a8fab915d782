"""Runs turns with guarded side effects through `turn`, `aturn`, the gateway's client and the proxy.

Meanwhile workers and gateways are killed and paused past their leases, tasks are cancelled, connections are cut, and
PostgreSQL crashes and freezes. Another process erases conversations and users, during turns and between them, and their
ids go on being used. Then the result is checked.

The seed fixes the messages and when each fault is due. How processes interleave is up to the machine.
"""

import argparse
import logging
import secrets
import sys
import tempfile
import time
from pathlib import Path

from tembory_nodes.store.embedded import MAJOR_VERSION, install_postgres
from tests.faults.checker import Evidence, check, tally
from tests.faults.journal import Journal
from tests.faults.plan import Plan
from tests.faults.script import ENTRIES
from tests.faults.supervisor import run
from tests.store.servers import Postgres


def _options():
    parser = argparse.ArgumentParser("python -m tests.faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--turns", type=int, default=20_000)
    parser.add_argument("--kills", type=int, default=320)
    parser.add_argument("--pauses", type=int, default=60)
    parser.add_argument("--cancellations", type=int, default=200)
    parser.add_argument("--crashes", "--restarts", type=int, default=20)
    parser.add_argument("--freezes", type=int, default=10)
    parser.add_argument("--erasures", type=int, default=300)
    parser.add_argument("--entries", nargs="+", choices=ENTRIES, default=ENTRIES)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument(
        "--cut-rate", type=float, default=0.01, help="the share of commits that lose their answer"
    )
    parser.add_argument("--no-guard", dest="guard", action="store_false", help="the checker must then fail")
    parser.add_argument("--no-write-key", dest="write_key", action="store_false", help="likewise")
    parser.add_argument("--no-fencing", dest="fencing", action="store_false", help="likewise")
    parser.add_argument("--no-erasure-fences", dest="erasure_fences", action="store_false", help="likewise")
    parser.add_argument("--no-fresh-contexts", dest="fresh_contexts", action="store_false", help="likewise")
    parser.add_argument("--journal", type=Path, help="a new file in which to keep the journal")
    parser.add_argument("--programs", type=Path, help="PostgreSQL's bin folder, if not the embedded server's")
    return vars(parser.parse_args())


def _embedded_programs(folder):
    folder.chmod(0o711)  # Under root, another account runs them.
    install_postgres(folder / "programs", MAJOR_VERSION, "Or name a PostgreSQL with --programs.")
    return folder / "programs" / "bin"


def main():
    logging.getLogger("psycopg").setLevel(logging.ERROR)
    options = _options()
    programs, kept, plan = options.pop("programs"), options.pop("journal"), Plan(**options)
    print(f"{'seed':32}{plan.seed:>8}", flush=True)
    with (
        tempfile.TemporaryDirectory(prefix="tembory-faults-") as folder,
        Postgres(programs.resolve() if programs else _embedded_programs(Path(folder))) as postgres,
    ):
        journal, started = Journal(kept or Path(folder, "journal")), time.monotonic()
        url, counts = run(plan, postgres, journal)
        counts["seconds"] = round(time.monotonic() - started)
        evidence = Evidence.gather(plan, url, journal)
    for name, count in (tally(evidence) | counts).items():
        print(f"{name:32}{count:>8,}")
    print()
    violations = check(evidence)
    for name, found in violations.items():
        print(f"{name:32}{len(found):>8,}", *found[:3], sep="\n    ")
    failed = any(violations.values())
    print("\nFAILED" if failed else "\nPassed")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
