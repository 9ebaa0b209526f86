"""`python -m model [NAME ...]`, from `tests/`: explore the named scenarios, or all deep ones."""

import sys
import time

from model.explorer import explore
from model.scenarios import DEEP

total, began = 0, time.process_time()
for name in sys.argv[1:] or DEEP:
    started = time.process_time()
    states = explore(DEEP[name])
    total += states
    print(f"{name:28}{states:12,} states{time.process_time() - started:7.1f} s", flush=True)
print(f"{'total':28}{total:12,} states{time.process_time() - began:7.1f} s")
