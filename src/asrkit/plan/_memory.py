"""How much memory a device has in all. What is free would make the same command choose differently."""

import shutil
import subprocess

from asrkit.runtime import Runtime, memory_limits

_PATIENCE_SECONDS = 30


def device_memory(runtime: Runtime) -> int | None:
    """In bytes. TensorFlow does not say it of a GPU, so it is None where nvidia-smi does not either."""
    if runtime.target == "cpu":
        return min(memory.limit for memory in memory_limits())
    if not (program := shutil.which("nvidia-smi")):
        return None
    command = [program, "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=_PATIENCE_SECONDS).stdout
    except subprocess.TimeoutExpired:
        return None
    return min((int(line) * 2**20 for line in answer.split() if line.isdigit()), default=None)
