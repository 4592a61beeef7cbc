"""`python -m asrkit.train --config FILE [key.path=value ...]`, the same as `asrkit train`."""

from asrkit.cli import run_alone

__all__: list[str] = []

if __name__ == "__main__":
    run_alone("train")
