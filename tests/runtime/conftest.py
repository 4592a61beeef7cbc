import pytest

from asrkit.runtime import _nvidia


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A folder whose `dev` and `pci` stand for the system's lists of devices."""
    for name, attribute in [("dev", "_DEVICE_FILES"), ("pci", "_PCI_DEVICES")]:
        (tmp_path / name).mkdir()
        monkeypatch.setattr(_nvidia, attribute, tmp_path / name)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return tmp_path
