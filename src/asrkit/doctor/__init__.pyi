from ._config import diagnose as diagnose
from ._machine import (
    Check as Check,
    check_devices as check_devices,
    check_disk as check_disk,
    check_memory as check_memory,
    check_versions as check_versions,
)
