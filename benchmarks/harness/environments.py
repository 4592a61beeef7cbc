"""The peers' Python environments, made from PyPI the first time that they are needed."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# name: (Python version, requirements, further requirements for a GPU)
_PEERS = {
    "jax": (None, ["jax[cuda13]==0.10.2"], []),
    "tensorflowasr": ("3.12", ["TensorFlowASR==3.1.1", "keras==3.15.1", "psutil"], ["tensorflow[and-cuda]"]),
    "torch": (None, ["torch==2.9.1", "torchaudio==2.9.*", "numpy", "psutil"], []),
    "transformers": (
        None,
        ["torch==2.13.0", "transformers==5.27.*", "faster-whisper==1.2.1", "librosa", "psutil"],
        [],
    ),
    # Apart from PyTorch, which CTranslate2 would take seconds to import.
    "faster_whisper": (None, ["faster-whisper==1.2.1"], []),
}


def python_for(name: str | None, *, gpu: bool) -> Path:
    """The interpreter of a peer's environment, or this one for `None`."""
    if name is None:
        return Path(sys.executable)
    version, requirements, for_gpu = _PEERS[name]
    requirements = requirements + for_gpu if gpu else requirements
    root = Path(os.environ.get("ASRKIT_BENCH_ENVS") or Path(__file__).parents[2] / ".bench")
    folder = root.absolute() / name
    python, installed = folder / "bin" / "python", folder / "installed.txt"
    # The list is written last, so an install that was cut short is taken up again.
    if python.exists() and installed.exists() and installed.read_text().split() == requirements:
        return python

    print(f"Installing {' '.join(requirements)} into {folder} (several GB).", file=sys.stderr)
    if not python.exists():
        _run(_find_python(version) if version else sys.executable, "-m", "venv", folder)
    if uv := shutil.which("uv"):
        _run(uv, "pip", "install", "--compile-bytecode", "--python", python, *requirements)
    else:
        _run(python, "-m", "pip", "install", *requirements)
    installed.write_text("\n".join(requirements) + "\n")
    return python


def _find_python(version: str) -> str:
    for candidate in _candidates(version):
        # A pyenv shim is on the PATH even when its version is not selected, and then it fails.
        reply = subprocess.run([candidate, "--version"], capture_output=True, text=True)
        if reply.stdout.startswith(f"Python {version}."):
            return candidate
    raise SystemExit(
        f"This peer needs Python {version}, which is not on the PATH or known to pyenv or uv. "
        f"Install it, for example with `uv python install {version}`."
    )


def _candidates(version: str) -> Iterator[str]:
    yield sys.executable
    if on_path := shutil.which(f"python{version}"):
        yield on_path
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from map(str, sorted(pyenv.glob(f"versions/{version}.*/bin/python")))
    if uv := shutil.which("uv"):
        yield from subprocess.run(
            [uv, "python", "find", version], capture_output=True, text=True
        ).stdout.splitlines()


def _run(*command: str | Path) -> None:
    if subprocess.run(command, stdout=sys.stderr).returncode:
        raise SystemExit(f"This failed (its output is above): {' '.join(map(str, command))}")
