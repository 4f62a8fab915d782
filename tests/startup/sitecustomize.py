"""Python runs this at the start of each process that a test starts, since its folder is on PYTHONPATH.

Without it, a short process spends a quarter of its time searching the modules that it imports for garbage.
A test of how a process ends does without it, by the fixture `ordinary_exit`.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)  # The collections at exit pass over frozen objects.
