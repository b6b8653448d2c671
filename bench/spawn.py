"""Runs a command, and prints its seconds and peak megabytes on a last line."""

import os
import sys
import time

started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
seconds = time.perf_counter() - started
print(f"\n[{seconds}, {usage.ru_maxrss * (1 if sys.platform == 'darwin' else 1024) / 1e6}]")
sys.exit(os.waitstatus_to_exitcode(status))
