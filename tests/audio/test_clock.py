from fractions import Fraction

import av
import numpy as np
import pytest

from asrkit.audio import load_audio, probe_audio, stream_audio
from asrkit.errors import AudioError
from tests.audio.signals import chirp

RATE = 48000
CONTAINERS = [("webm", "libopus"), ("matroska", "aac"), ("matroska", "libmp3lame"), ("mp4", "aac")]


def write(path, container, codec, *tracks, default=0):
    """A track is a list of (seconds, samples), encoded end to end and then stamped with those times."""
    with av.open(str(path), "w", container) as output:
        streams = [output.add_stream(codec, rate=RATE, layout="mono") for _ in tracks]
        for stream in streams:
            stream.disposition = av.stream.Disposition(int(stream is streams[default]))
        for stream, parts in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(np.concatenate([x for _, x in parts])[None], "fltp", "mono")
            frame.sample_rate, frame.pts, frame.time_base = RATE, 0, Fraction(1, RATE)
            starts = np.cumsum([0, *(len(samples) for _, samples in parts[:-1])])
            for packet in [*stream.encode(frame), *stream.encode(None)]:
                if packet.size:
                    part = max(np.searchsorted(starts, packet.pts, "right") - 1, 0)
                    packet.pts = packet.dts = packet.pts + round(parts[part][0] * RATE) - int(starts[part])
                output.mux(packet)
    return path


def burst():
    """A second of silence, but for a tone from 0.4 to 0.6 s."""
    return np.pad(chirp(0.2, RATE), round(0.4 * RATE))


def onsets(samples):
    loud = np.abs(samples[: len(samples) // 160 * 160]).reshape(-1, 160).max(axis=1) > 0.2
    return (np.flatnonzero(np.diff(loud.astype(int), prepend=0) == 1) / 100).tolist()


@pytest.mark.parametrize(("container", "codec"), CONTAINERS)
@pytest.mark.parametrize("times", [(0, 7), (4, 5), (3, 9)])
def test_gaps_and_late_starts_are_silence(tmp_path, container, codec, times):
    path = write(tmp_path / "a", container, codec, [(time, burst()) for time in times])
    samples = load_audio(path)
    assert onsets(samples) == pytest.approx([time + 0.4 for time in times], abs=0.02)
    assert len(samples) / 16000 == pytest.approx(times[-1] + 1, abs=0.11)
    assert probe_audio(path).seconds == pytest.approx(len(samples) / 16000, abs=1e-3)
    np.testing.assert_array_equal(np.concatenate([*stream_audio(path, block_seconds=1)]), samples)
    for offset in range(times[-1] + 1):
        segment = load_audio(path, offset=offset, duration=0.9)
        assert len(segment) == 14400
        assert onsets(segment) == pytest.approx([0.4] * (offset in times), abs=0.02)


def test_jitter_in_the_stamps_changes_no_sample(tmp_path):
    steady, shaky = (
        write(tmp_path / f"{late}", "webm", "libopus", [(0, burst()), (1 + late, burst())])
        for late in (0, 0.06)
    )
    np.testing.assert_array_equal(load_audio(shaky), load_audio(steady))


def test_a_time_of_day_is_no_late_start(tmp_path):
    path = write(tmp_path / "a", "webm", "libopus", [(36000, burst()), (36003, burst())])
    assert onsets(load_audio(path)) == pytest.approx([0.4, 3.4], abs=0.02)


@pytest.mark.parametrize("container", ["matroska", "mp4"])
def test_the_default_track_is_read_unless_another_is_picked(tmp_path, container):
    tracks = [(0, burst())], [(0, burst()), (1, burst())]
    path = write(tmp_path / "a", container, "aac", *tracks, default=1)
    for track, bursts in (None, 2), (0, 1), (1, 2):
        assert len(onsets(load_audio(path, track=track))) == bursts
        assert len(onsets(next(stream_audio(path, track=track)))) == bursts
        assert probe_audio(path, track=track).seconds == pytest.approx(bursts, abs=0.05)
    with pytest.raises(AudioError, match=r"no audio track 2 \(counting from 0\); it has 2"):
        load_audio(path, track=2)
