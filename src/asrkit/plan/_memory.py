"""How much memory a device has in all. What is free would make the same command choose differently."""

from asrkit.runtime import Runtime, memory_limits, total_gpu_bytes


def device_memory(runtime: Runtime) -> int | None:
    """In bytes, if it is known."""
    return min(memory.limit for memory in memory_limits()) if runtime.target == "cpu" else total_gpu_bytes()
