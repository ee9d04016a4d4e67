"""Inference takes less memory than the weights twice over, the workspace and 150 MB."""

import subprocess
import sys

# A child's peak starts at its parent's size, so a small process has to stand between this one and the command.
PRINT_PEAK_BYTES = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def expect_peak_within_bound(command, weight_bytes, workspace_bytes):
    limit = 2 * weight_bytes + workspace_bytes + 150e6
    peak = int(subprocess.check_output([sys.executable, "-c", PRINT_PEAK_BYTES, *command]))
    print(f"peak memory: {peak / 1e6:.0f} MB, of {limit / 1e6:.0f} MB allowed", flush=True)
    assert peak < limit
