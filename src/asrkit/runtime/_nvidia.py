"""What the machine says of its NVIDIA devices, without asking the driver, which may hang."""

import os
from pathlib import Path

ASK_DOCTOR = "Run `asrkit doctor` to see why, or choose the device `cpu`."

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_DEVICE_FILES = Path("/dev")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"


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
