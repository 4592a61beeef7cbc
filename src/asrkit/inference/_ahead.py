"""Running the voice detector while a model loads, which takes seconds and only one core."""

import contextlib
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from asrkit.audio import collect_warnings, in_blocks, stream_audio
from asrkit.errors import AudioError
from asrkit.inference._detector import RATE, WINDOW, VoiceDetector
from asrkit.inference._speech import SpeechTracker

_MOST_WINDOWS = 500  # A download may take long, and each window's result is kept until it is asked for.


@contextlib.contextmanager
def hearing_ahead(
    detector: VoiceDetector, paths: Sequence[str], channel: int | None = None, track: int | None = None
) -> Iterator[None]:
    """Until the block ends, have `detector` hear these files and remember. That changes no result."""
    stop = threading.Event()

    def hear() -> None:
        for path in filter(os.path.isfile, paths):  # A pipe can be read only once.
            tracker = SpeechTracker(detector, RATE)
            # What is wrong with a file is reported when it is read for the model.
            with collect_warnings(), contextlib.suppress(AudioError):
                for block in stream_audio(path, sample_rate=RATE, channel=channel, track=track):
                    for part in in_blocks(block, WINDOW):
                        if stop.is_set() or len(remembered) > _MOST_WINDOWS:
                            return
                        tracker.feed(part)
                tracker.finish()

    with detector.remembering() as remembered, ThreadPoolExecutor(1, "detector") as thread:
        work = thread.submit(hear)
        try:
            yield
        finally:
            stop.set()
        work.result()
