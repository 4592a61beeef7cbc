"""Run doctor and the GPU tests, and write a report to paste into a bug report.

python -m tests.gpu.report [--rehearse-gpu] [pytest's options]
"""

import importlib.metadata
import subprocess
import sys
from pathlib import Path

REPORT = Path("build/gpu-report.md")
_MAX_CHARACTERS = 25_000  # Of each part, so that the whole fits in an issue.


def run(*command):
    """Its exit code and its output, which is also shown as it comes."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        lines = []
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    return process.returncode, "".join(lines)


def section(title, text):
    text = text.strip().replace(str(Path.cwd()), ".").replace(str(Path.home()), "~")
    if len(text) > _MAX_CHARACTERS:
        text = f"{text[: _MAX_CHARACTERS // 2]}\n[...]\n{text[-_MAX_CHARACTERS // 2 :]}"
    return f"### {title}\n\n````text\n{text}\n````\n"


def main(options):
    rehearsal = "--rehearse-gpu" in options
    devices = "devices=cpu:2" if rehearsal else "devices=gpu"
    packages = {f"{each.name} {each.version}" for each in importlib.metadata.distributions()}
    libraries = sorted(name for name in packages if name.startswith("nvidia"))
    code, doctor = run(sys.executable, "-m", "asrkit", "doctor", devices)
    sections = [section(f"asrkit doctor {devices}", doctor)]
    sections.append(section("NVIDIA's Python packages", "\n".join(libraries) or "none"))
    if code:
        verdict = "doctor failed, so no test was run"
    else:
        selection = "-m", "gpu", "-v", "-rfEs", "--tb=short", "--show-capture=stderr", "--no-header"
        code, tests = run(sys.executable, "-m", "pytest", *selection, *options)
        sections.append(section("pytest -m gpu", tests))
        verdict = f"failed, with exit code {code}" if code else "passed"
    title = "asrkit's GPU tests, rehearsed on logical CPUs" if rehearsal else "asrkit's GPU tests"
    REPORT.parent.mkdir(exist_ok=True)
    REPORT.write_text("\n".join([f"## {title}: {verdict}\n", *sections]), encoding="utf-8")
    print(f"\n{title}: {verdict}. The report is in {REPORT}.")
    return 1 if code else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
