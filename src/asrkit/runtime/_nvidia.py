"""What the machine says of its NVIDIA devices. Its driver may hang, so only another process asks that."""

import os
import shutil
import subprocess
from pathlib import Path

ASK_DOCTOR = "Run `asrkit doctor` to see why, or choose the device `cpu`."

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_DEVICE_FILES = Path("/dev")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_PATIENCE_SECONDS = 30


def hidden_on_purpose() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES", "all").strip() in ("", "-1")


def count_devices() -> int:
    """Those with a driver, or else those on the PCI bus."""
    if with_driver := list(_DEVICE_FILES.glob("nvidia[0-9]*")):
        return len(with_driver)
    return sum(
        vendor.read_text().strip() == _NVIDIA
        and vendor.with_name("class").read_text().startswith(_DISPLAY_CLASS)
        for vendor in _PCI_DEVICES.glob("*/vendor")
        if os.access(vendor, os.R_OK)
    )


def total_gpu_bytes() -> int | None:
    return _least_bytes("memory.total")


def free_gpu_bytes() -> int | None:
    return _least_bytes("memory.free")


def _least_bytes(field: str) -> int | None:
    """Over the visible GPUs. TensorFlow does not say it, so it is None where nvidia-smi does not either."""
    if not (program := shutil.which("nvidia-smi")):
        return None
    command = [program, f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        command.append(f"--id={visible}")
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=_PATIENCE_SECONDS).stdout
    except subprocess.TimeoutExpired:
        return None
    return min((int(line) * 2**20 for line in answer.splitlines() if line.strip().isdigit()), default=None)
