"""`asrkit serve` in a process of its own, and an `openai` client for it."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator

import openai
import psutil

ASRKIT = sys.executable, "-m", "asrkit"


@contextlib.contextmanager
def serving(model: str) -> Iterator[tuple[psutil.Popen, openai.OpenAI]]:
    os.environ["no_proxy"] = "127.0.0.1"  # A proxy would not reach this machine's loopback.
    server = psutil.Popen([*ASRKIT, "serve", model, "--port", "0"], stderr=subprocess.PIPE, text=True)
    try:
        for line in server.stderr:
            print(line, end="", file=sys.stderr)
            if url := re.search(r"http://127\S+/v1", line):
                break
        else:
            sys.exit("The server did not start.")
        yield server, openai.OpenAI(base_url=url[0], api_key="none", max_retries=0)
    finally:
        server.send_signal(signal.SIGINT)
        print(server.communicate()[1], end="", file=sys.stderr)
