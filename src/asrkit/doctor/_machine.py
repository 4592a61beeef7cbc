"""What `asrkit doctor` checks of the machine. Whatever talks to the driver runs in a process of its own."""

import contextlib
import ctypes
import dataclasses
import importlib.metadata
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement
from packaging.version import Version

from asrkit import __version__
from asrkit._extras import install_hint
from asrkit.config import parse_devices
from asrkit.runtime import ASK_DOCTOR, count_devices, gigabytes, hidden_on_purpose, memory_limits

# What TensorFlow 2.22 loads; it uses no GPU unless it finds them all.
CUDA_LIBRARIES = (
    "libcudart.so.12",
    "libcublasLt.so.12",
    "libcublas.so.12",
    "libcufft.so.11",
    "libcusparse.so.12",
    "libcusolver.so.11",
    "libcudnn.so.9",
)
_OLDEST_DRIVER = 525  # The first for CUDA 12.
_TURING = (7, 5)  # The oldest compute capability that cuDNN 9.11 and later serve.
_CUDNN, _FIRST_CUDNN_FOR_TURING_ON = "nvidia-cudnn-cu12", "9.11"
_SHOWN_PACKAGES = {"tensorflow": "TensorFlow", "keras": "Keras", "numpy": "NumPy"}
_LOW_MEMORY, _LOW_DISK, _NO_DISK = 2 * 2**30, 5 * 2**30, 100 * 2**20
_DRIVER_FIX = "Install or reinstall the NVIDIA driver and reboot; start a container with `--gpus all`."

Verdict = Literal["ok", "warning", "failed"]


@dataclasses.dataclass(frozen=True)
class Check:
    verdict: Verdict
    topic: str
    text: str


def check_versions() -> Iterator[Check]:
    """What is installed, and whether it is what asrkit asks for."""
    shown = [f"asrkit {__version__}", f"Python {platform.python_version()}"]
    shown += [f"{title} {_installed(name) or 'not found'}" for name, title in _SHOWN_PACKAGES.items()]
    yield Check("ok", "versions", f"{', '.join(shown)} on {platform.system()} {platform.machine()}")
    requirements = importlib.metadata.requires("asrkit") if _installed("asrkit") else None
    for requirement in map(Requirement, requirements or ()):
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        version = _installed(requirement.name)
        if version is None or not requirement.specifier.contains(version, prereleases=True):
            found = f"{version} is outside the tested range" if version else "is not installed"
            yield Check(
                "warning", "versions", f"{requirement.name} {found}. Run: pip install '{requirement}'"
            )


def _installed(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def check_memory(max_share: float) -> Iterator[Check]:
    for memory in memory_limits():
        text = f"the {memory.owner} has {gigabytes(memory.available)} free of {gigabytes(memory.limit)}"
        if memory.share >= max_share:
            fix = "Free some, or raise train.max_memory_share."
            yield Check("failed", "memory", f"{text}, so a run would stop at once. {fix}")
        elif memory.available < _LOW_MEMORY:
            yield Check("warning", "memory", f"{text}. Free some, or lower train.batch_seconds.")
        else:
            yield Check("ok", "memory", text)


def check_disk(folder: Path, key: str) -> Check:
    """Whether `folder`, which the setting `key` names and which need not exist yet, can take files."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    try:
        tempfile.TemporaryFile(dir=existing).close()
        free = shutil.disk_usage(existing).free
    except OSError as error:
        return Check("failed", "disk", f"{key} {folder} cannot be written: {error.strerror}. Choose another.")
    text = f"{gigabytes(free)} free for {key} {folder}"
    if free >= _LOW_DISK:
        return Check("ok", "disk", text)
    return Check("failed" if free < _NO_DISK else "warning", "disk", f"{text}. Free some, or choose another.")


def check_devices(devices: str | Sequence[str], limit_seconds: float) -> Iterator[Check]:
    """The driver and CUDA libraries, where there is an NVIDIA device, then a trial of the devices."""
    kind, present = parse_devices(devices).kind, count_devices()
    unused = kind == "cpu" or (kind == "auto" and hidden_on_purpose())
    if present or shutil.which("nvidia-smi"):
        # Images built for GPUs hold nvidia-smi on machines that have none.
        fault: Verdict = "failed" if kind == "gpu" or (present and not unused) else "warning"
        yield from _check_driver(min(limit_seconds, 30), fault)
        yield _check_libraries(fault)
    else:
        yield Check("ok", "driver", "this machine has no NVIDIA device, so it needs no driver and no CUDA")
    spelling = devices if isinstance(devices, str) else ",".join(devices)
    yield from _try_devices(spelling, 0 if unused else present, limit_seconds)


def _check_driver(limit_seconds: float, fault: Verdict) -> Iterator[Check]:
    if not (program := shutil.which("nvidia-smi")):
        yield Check(
            "warning", "driver", f"nvidia-smi is not on the PATH. If no GPU works below: {_DRIVER_FIX}"
        )
        return
    query = "--query-gpu=index,name,driver_version,memory.free,memory.total"
    code, output, errors = _run([program, query, "--format=csv,noheader"], limit_seconds)
    rows = [row for line in output.splitlines() if len(row := line.split(", ")) == 5]
    if code is None:
        yield Check(fault, "driver", f"nvidia-smi did not answer within {limit_seconds:g} s. {_DRIVER_FIX}")
    elif code or not rows:
        said = " ".join((output + errors).split())[:300]
        yield Check(fault, "driver", f'nvidia-smi lists no GPU (exit code {code}): "{said}". {_DRIVER_FIX}')
    else:
        for index, name, driver, free, total in rows:
            text = f"GPU {index}: {name}, driver {driver}, {free} free of {total}"
            if (major := driver.partition(".")[0]).isdigit() and int(major) < _OLDEST_DRIVER:
                yield Check(fault, "driver", f"{text}. CUDA 12 needs driver {_OLDEST_DRIVER} or later.")
            else:
                yield Check("ok", "driver", text)


def _check_libraries(fault: Verdict) -> Check:
    if missing := [name for name in CUDA_LIBRARIES if not _has_library(name)]:
        return Check(fault, "CUDA", f"{', '.join(missing)} cannot be found. Run: {install_hint('cuda')}")
    return Check("ok", "CUDA", "the runtime, cuBLAS, cuFFT, cuSPARSE, cuSOLVER and cuDNN are installed")


def _has_library(name: str) -> bool:
    """TensorFlow looks in NVIDIA's Python packages, and then where the system does."""
    if any(file for folder in sys.path for file in Path(folder).glob(f"nvidia/*/lib/{name}")):
        return True
    try:
        ctypes.CDLL(name)
    except OSError:
        return False
    return True


def _try_devices(devices: str, expected_gpus: int, limit_seconds: float) -> Iterator[Check]:
    code, output, errors = _run([sys.executable, "-P", "-m", "asrkit.doctor._trial", devices], limit_seconds)
    step, quote = "starting Python", _last_words(errors)
    for message in (json.loads(line) for line in output.splitlines() if re.fullmatch(r"{.*}", line)):
        step = message.get("trying", step)
        if "refused" in message:
            yield Check("failed", "devices", message["refused"].replace(ASK_DOCTOR, "").strip() + quote)
        elif "devices" in message:
            yield _compare_devices(message["devices"], message["gpus"], expected_gpus, quote)
        elif "capabilities" in message:
            yield from _check_cudnn([tuple(each) for each in message["capabilities"] if each])
        elif message.get("fault"):
            yield Check("failed", "trial", f"{step}: {' '.join(message['fault'].split())[:600]}{quote}")
            quote = ""
        elif "tried" in message:
            yield Check("ok", "trial", step)
    if code is None:
        fix = "If the machine is only slow, raise --timeout; otherwise reboot it, or reinstall the driver."
        yield Check("failed", "trial", f"{step}: not done after {limit_seconds:g} s. {fix}{quote}")
    elif code:
        ending = f"signal {-code}" if code < 0 else f"exit code {code}"
        yield Check("failed", "trial", f"{step}: the process ended with {ending}.{quote}")


def _compare_devices(names: list[str], gpus: int, expected: int, quote: str) -> Check:
    listed = ", ".join(name[1:].lower() for name in names)
    limited = os.environ.get("CUDA_VISIBLE_DEVICES") is not None
    if gpus < expected and not (gpus and limited):
        text = f"TensorFlow can use {gpus} of the {expected} NVIDIA device(s), so it would train on {listed}."
        return Check("warning" if gpus else "failed", "devices", text + quote)
    return Check("ok", "devices", f"training would run on {listed}")


def _check_cudnn(capabilities: list[tuple[int, ...]]) -> Iterator[Check]:
    if not capabilities or min(capabilities) >= _TURING:
        return
    major, minor = min(capabilities)
    text = (
        f"a GPU has compute capability {major}.{minor}, "
        f"and cuDNN dropped Volta and Pascal in {_FIRST_CUDNN_FOR_TURING_ON}"
    )
    fix = f"pip install '{_CUDNN}<{_FIRST_CUDNN_FOR_TURING_ON}'"
    if (version := _installed(_CUDNN)) is None:
        yield Check("warning", "cuDNN", f"{text}. If the convolution or the LSTM fails below, run: {fix}")
    elif Version(version) >= Version(_FIRST_CUDNN_FOR_TURING_ON):
        yield Check("failed", "cuDNN", f"{text}; {version} is installed. Run: {fix}")


def _last_words(errors: str) -> str:
    """The end of a process's standard error, without TensorFlow's routine notices."""
    routine = r"WARNING: All log|I\d{4} |INFO:|To enable the|=== Source|\S+\.(cc|h):\d+$|\s*$"
    lines = [line[:300] for line in errors.splitlines() if not re.match(routine, line)]
    return "".join(f"\n> {line}" for line in lines[-4:])


def _run(command: list[str], limit_seconds: float) -> tuple[int | None, str, str]:
    """The exit code, or None if time ran out, and what was printed on each stream.

    A process stuck in a driver outlives SIGKILL, so nothing here waits for its end, or for a pipe's.
    """
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0"}
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env=environment
        )
        try:
            code = process.wait(limit_seconds)
        except subprocess.TimeoutExpired:
            code = None
        finally:
            process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)
        output.seek(0)
        errors.seek(0)
        return code, output.read().decode(errors="replace"), errors.read().decode(errors="replace")
