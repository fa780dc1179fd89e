"""Stand-ins for NVIDIA's driver, NVML and cuBLASLt, under the real Python bindings.

`environment(folder, Machine(...))` gives the variables that switch them on for a process tree.
Loading them cannot be undone, so the test process itself never does: see `child.py`.
"""

from tests.standin.machine import Card, Failure, Machine, read_log
from tests.standin.shim import environment

__all__ = ["Card", "Failure", "Machine", "environment", "read_log"]
