import io
import os
import struct
import tracemalloc
import wave

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from asrkit.audio import AudioInfo, conform_audio, load_audio, probe_audio, stream_audio
from asrkit.errors import AudioError
from tests.audio.signals import chirp, encode, encode_with_ffmpeg, error

SOUNDFILE = [
    ("WAV", "PCM_U8", 6e-3),
    ("WAV", "PCM_16", 1e-4),
    ("WAV", "PCM_24", 1e-4),
    ("WAV", "PCM_32", 1e-4),
    ("WAV", "FLOAT", 1e-4),
    ("WAV", "DOUBLE", 1e-4),
    ("WAV", "ULAW", 1e-2),
    ("WAVEX", "PCM_24", 1e-4),
    ("RF64", "PCM_16", 1e-4),
    ("W64", "PCM_16", 1e-4),
    ("AIFF", "PCM_16", 1e-4),
    ("AU", "PCM_16", 1e-4),
    ("NIST", "PCM_16", 1e-4),
    ("NIST", "ULAW", 1e-2),
    ("FLAC", "PCM_16", 1e-4),
    ("MP3", "MPEG_LAYER_III", 3e-2),
    ("OGG", "VORBIS", 3e-2),
    ("OGG", "OPUS", 3e-2),
]
FFMPEG = [("ipod", "aac", {"movflags": "faststart"}), ("ipod", "aac", {}), ("webm", "libopus", {})]


@pytest.mark.parametrize(("format", "subtype", "tolerance"), SOUNDFILE)
def test_every_encoding_under_a_wrong_extension(tmp_path, format, subtype, tolerance):
    stereo = chirp(2.5, 48000)[:, None] * [1.5, 0.5]
    path = tmp_path / "a.raw"
    path.write_bytes(encode(stereo, 48000, format, subtype))
    samples = load_audio(path)
    assert (samples.dtype, samples.shape) == (np.float32, (40000,))
    assert error(samples, chirp(2.5)) < tolerance
    assert probe_audio(path) == AudioInfo(48000, 2, 120000, 2.5)
    np.testing.assert_array_equal(load_audio(path.read_bytes()), samples)
    segment = load_audio(path, offset=1.5, duration=0.5)
    assert len(segment) == 8000 and error(segment, chirp(2.5)[24000:]) < tolerance
    blocks = list(stream_audio(path, block_seconds=1))
    assert [len(block) for block in blocks] == [16000, 16000, 8000]
    np.testing.assert_array_equal(np.concatenate(blocks), samples)


@pytest.mark.parametrize(("format", "subtype"), [case[:2] for case in SOUNDFILE])
def test_a_truncated_file_is_never_a_short_one(format, subtype):
    data = encode(chirp(2), 16000, format, subtype)
    for size in (len(data) // 2, len(data) - 20):
        with pytest.raises(AudioError, match="truncated"):
            load_audio(data[:size])


@pytest.mark.parametrize(("container", "codec", "options"), FFMPEG)
def test_the_codecs_of_ffmpeg(tmp_path, container, codec, options):
    path = tmp_path / "a.wav"
    data = encode_with_ffmpeg(path, chirp(4, 48000), 48000, container, codec, **options)
    samples = load_audio(path)
    assert len(samples) == 64000 and error(samples, chirp(4)) < 0.03
    assert probe_audio(data).seconds == 4
    segment = load_audio(path, offset=3, duration=0.5)
    assert len(segment) == 8000 and error(segment, samples[48000:]) < 0.01
    with pytest.raises(AudioError, match="ends before the segment"):
        load_audio(path, offset=9)
    with pytest.raises(AudioError, match="truncated"):
        load_audio(data[: len(data) // 2])


def test_a_live_webm_recording_has_no_length(tmp_path):
    data = encode_with_ffmpeg(tmp_path / "a", chirp(1, 48000), 48000, "webm", "libopus", live="1")
    assert error(load_audio(data), chirp(1)) < 0.03
    with pytest.raises(AudioError, match="truncated"):
        load_audio(data[:-30])


@pytest.mark.parametrize(
    ("container", "codec", "options", "landmark"),
    [
        ("webm", "libopus", {"live": "1"}, b"\x1f\x43\xb6\x75"),
        ("mp4", "aac", {"movflags": "empty_moov", "frag_duration": "100000"}, b"moof"),
        ("ipod", "aac", {"movflags": "faststart"}, b"mdat"),
    ],
)
def test_a_cut_among_the_headers_is_found(tmp_path, container, codec, options, landmark):
    data = encode_with_ffmpeg(tmp_path / "a", chirp(0.3), 16000, container, codec, **options)
    assert len(load_audio(data)) >= 4800
    start = data.rindex(landmark) + 4
    for size in range(start, start + 160, 3):
        with pytest.raises(AudioError, match="truncated"):
            load_audio(data[:size])


@pytest.mark.parametrize(
    ("codec", "rate", "bit_rate"), [("g722", 16000, None), ("g726", 8000, 32000), ("libmp3lame", 8000, 32000)]
)
def test_telephone_codecs_in_wav(tmp_path, codec, rate, bit_rate):
    data = encode_with_ffmpeg(tmp_path / "a", chirp(4, rate), rate, "wav", codec, bit_rate)
    samples = load_audio(data)
    assert len(samples) / 16000 == probe_audio(data).seconds == pytest.approx(4, abs=0.25)
    delay = np.correlate(samples[:12000], chirp(0.5)).argmax()
    assert error(samples[delay:], chirp(4)) < 0.03
    assert error(load_audio(data, offset=3, duration=0.5), samples[48000:]) < 0.01
    with pytest.raises(AudioError, match="truncated"):
        load_audio(data[:-100])


@pytest.mark.parametrize(("container", "codec"), [("wav", "aac"), ("w64", "g722"), ("asf", "wmav2")])
def test_an_intact_file_that_cannot_be_decoded_is_not_called_damaged(tmp_path, container, codec):
    data = encode_with_ffmpeg(tmp_path / "a", chirp(1), 16000, container, codec, 32000)
    with pytest.raises(AudioError, match=r"cannot be decoded as audio \(.*\). If it plays, convert it"):
        load_audio(data)


def test_amr():
    data = b"#!AMR\n" + (b"\x3c" + bytes(31)) * 50  # Frames of 20 ms at 12.2 kbit/s.
    assert probe_audio(data) == AudioInfo(8000, 1, 8000, 1.0)
    with pytest.raises(AudioError, match="truncated"):
        load_audio(data[:-9])


@pytest.mark.parametrize(
    ("format", "subtype"), [("WAV", "GSM610"), ("WAV", "G721_32"), ("AU", "G723_24"), ("AIFF", "DWVW_16")]
)
def test_a_segment_of_a_codec_that_cannot_seek(format, subtype):
    data = encode(chirp(2, 8000), 8000, format, subtype)
    segment = load_audio(data, sample_rate=8000, offset=1, duration=0.5)
    np.testing.assert_array_equal(segment, load_audio(data, sample_rate=8000)[8000:12000])


def test_an_open_file_is_read_from_its_start_and_left_open(tmp_path):
    path = tmp_path / "a.flac"
    path.write_bytes(encode(np.stack([chirp(1), chirp(1, pitch=500)], axis=1), format="FLAC"))
    expected = load_audio(path, channel=1)
    for buffering in 0, -1:
        with path.open("rb", buffering) as file:
            file.read(9)
            np.testing.assert_array_equal(load_audio(file, channel=1), expected)
            np.testing.assert_array_equal(next(stream_audio(file, channel=1)), expected)
            assert probe_audio(file).channels == 2
            with pytest.raises(AudioError, match=r"a\.flac: has no channel 2"):
                load_audio(file, channel=2)
    with pytest.raises(AudioError, match=r"^a\.tar, b: is empty"):
        load_audio(io.BytesIO(), name="a.tar, b")


def test_a_failing_file_is_not_called_damaged():
    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell() + size > 20000:
                raise OSError("connection reset")
            return super().read(size)

    with pytest.raises(AudioError, match="cannot be read: connection reset"):
        load_audio(Failing(encode(chirp(2))))


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF])
def test_a_streamed_wav_is_read_to_its_end(tmp_path, size):
    whole = encode(chirp(1))
    path = tmp_path / "a.wav"
    path.write_bytes(whole[:4] + struct.pack("<I", size) + whole[8:40] + struct.pack("<I", size) + whole[44:])
    np.testing.assert_array_equal(load_audio(path), load_audio(whole))


def test_a_streamed_flac_is_read_to_its_end():
    whole = encode(chirp(1), format="FLAC")
    streamed = whole[:22] + bytes(4) + whole[26:]
    np.testing.assert_array_equal(load_audio(streamed), load_audio(whole))
    np.testing.assert_array_equal(load_audio(streamed, offset=0.5), load_audio(whole)[8000:])
    assert probe_audio(streamed).frames == 16000


def test_an_mp3_whose_header_understates_its_length_is_read_whole():
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 8000)
    data = encode(np.concatenate([noise, np.zeros(40000)]), format="MP3", bitrate_mode="VARIABLE")
    headless = data[data.index(data[:2], 200) :]
    assert b"Xing" in data and b"Xing" not in headless
    assert len(load_audio(headless)) == probe_audio(headless).frames == pytest.approx(48000, abs=2000)
    assert len(load_audio(data + data)) == pytest.approx(96000, abs=4000)
    with pytest.raises(AudioError, match="inside an MP3 frame"):
        load_audio(headless[:-9])


def test_what_follows_the_last_mp3_frame_is_no_damage(tmp_path):
    data = encode_with_ffmpeg(tmp_path / "a", chirp(0.5), 16000, "mp3", "libmp3lame", write_xing="0")
    for trailer in b"\n", b"TAG" + bytes(50), b"LYRICSBEGIN words", bytes(2000), b"\xff" * 300:
        np.testing.assert_array_equal(load_audio(data + trailer), load_audio(data))
    for start_of_frame in b"\xff", data[data.index(b"\xff\xf3") :][:30]:
        with pytest.raises(AudioError, match="inside an MP3 frame"):
            load_audio(data + start_of_frame)


def test_an_mp3_that_lacks_whole_frames_is_refused():
    data = encode(chirp(2), format="MP3", bitrate_mode="CONSTANT", compression_level=0.5)
    middle = data.index(data[:3], len(data) // 2)
    for damaged in data[:middle], data[:middle] + bytes(3000) + data[middle + 3000 :]:
        with pytest.raises(AudioError, match=r"promises .* MP3 frames"):
            load_audio(damaged)


def test_a_long_mp3_is_probed_and_cut_to_the_sample():
    data = encode(np.tile(chirp(4, 8000), 9), 8000, "MP3")
    whole = load_audio(data, sample_rate=8000)
    assert probe_audio(data).frames == len(whole) == 288000
    segment = load_audio(data, sample_rate=8000, offset=33, duration=1)
    np.testing.assert_allclose(segment, whole[264000:272000], atol=1e-4)


def test_chained_ogg_streams_are_not_cut_to_the_first():
    with pytest.raises(AudioError, match="several Ogg streams"):
        load_audio(encode(chirp(1), format="OGG") * 2)


def test_a_long_mp3_has_no_seams_between_blocks():
    assert np.abs(np.diff(load_audio(encode(np.sin(np.arange(600_000) / 20) / 2, format="MP3"))))[
        2000:-2000
    ].max() == pytest.approx(0.025, abs=0.005)


def test_streaming_holds_a_block_not_the_recording(tmp_path):
    path = tmp_path / "long.wav"
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(bytes(2 * 16000 * 900))
    tracemalloc.start()
    samples = sum(len(block) for block in stream_audio(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert samples == 16000 * 900 and peak < samples * 4 / 3


def test_floats_beyond_full_scale_keep_their_values():
    np.testing.assert_array_equal(load_audio(encode(chirp(1) * 8, subtype="FLOAT")), chirp(1) * 8)
    with pytest.raises(AudioError, match="NaN"):
        load_audio(encode(np.array([0, np.nan]), subtype="FLOAT"))


@pytest.mark.parametrize("rate", [16000, 44100])
def test_no_samples_give_an_empty_array(rate):
    samples = load_audio(encode(np.zeros(0), rate))
    assert (samples.shape, samples.dtype) == ((0,), np.float32)


def test_segments_and_channels():
    data = encode(np.stack([chirp(1), -chirp(1)], axis=1), subtype="FLOAT")
    np.testing.assert_array_equal(load_audio(data, channel=1, offset=0.5, duration=0.6), -chirp(1)[8000:])
    for options in {"offset": 1.0}, {"offset": 0.5, "duration": 2}, {"offset": -1}, {"duration": np.inf}:
        with pytest.raises(AudioError):
            load_audio(data, **options)
    with pytest.raises(AudioError, match="no channel 2"):
        load_audio(data, channel=2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"<html>not found</html>", "cannot be decoded"),
        (encode(np.zeros(9), 500), "500 Hz, outside the limits"),
        (encode(np.zeros((9, 200))), "200 channels"),
        (
            encode(np.zeros(9), format="NIST").replace(b"-s3 pcm", b"-s26 pcm,embedded-shorten-v2.00"),
            "Shorten",
        ),
        (
            encode(chirp(1), format="FLAC")[:22] + b"\xff" * 4 + encode(chirp(1), format="FLAC")[26:],
            "12 hours",
        ),
    ],
    ids=["empty", "html", "rate", "channels", "shorten", "length"],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, content, cause):
    (tmp_path / "a.wav").write_bytes(content)
    with pytest.raises(AudioError, match=rf"a\.wav: .*{cause}"):
        load_audio(tmp_path / "a.wav")


def test_what_is_not_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in ("missing", "no such file"), ("", "is a folder"), ("pipe", "not a regular file"):
        with pytest.raises(AudioError, match=cause):
            load_audio(tmp_path / name)


SMALL = [encode(chirp(0.1), format=format) for format in ("WAV", "RF64", "FLAC", "MP3", "OGG", "NIST")]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from(SMALL), st.integers(0, 120), st.binary(max_size=4), st.integers(1, 5000))
def test_damage_gives_samples_or_an_audio_error(data, position, junk, size):
    try:
        samples = load_audio((data[:position] + junk + data[position + len(junk) :])[:size])
    except AudioError as fault:
        assert str(fault).startswith("audio bytes: ")
    else:
        assert samples.dtype == np.float32 and np.isfinite(samples).all()


@pytest.mark.parametrize(
    "array",
    [
        np.array([-16384, 0, 8192], np.int16),
        np.array([-(2**30), 0, 2**29], np.int32),
        np.array([64, 128, 160], np.uint8),
        [-16384, 0, 8192],
        np.array([[-1, 0, 0.5], [0, 0, 0]]),
        np.array([[-1, 0], [0, 0], [0.5, 0]], np.float16),
    ],
)
def test_arrays_are_scaled_and_downmixed(array):
    samples = conform_audio(array, 16000)
    assert samples.dtype == np.float32 and samples.tolist() == [-0.5, 0, 0.25]


@pytest.mark.parametrize("rate", [8000, 11025, 44100, 96000])
def test_arrays_are_resampled(rate):
    samples = conform_audio(chirp(1, rate), rate)
    assert len(samples) == 16000 and error(samples, chirp(1)) < 1e-4


def test_resampling_does_not_alias():
    assert error(conform_audio(chirp(1, 48000, pitch=10000), 48000), np.zeros(16000)) < 1e-4


@pytest.mark.parametrize(
    ("array", "rate", "cause"),
    [
        ([0.0, np.nan], 16000, "NaN"),
        ([0.0], None, "needs its sample rate"),
        ([0.0], 16, "16 Hz"),
        ([1 << 20], 16000, "unknown scale"),
        (np.zeros((2, 2, 2)), 16000, "shape"),
        (["a"], 16000, "not floats or integers"),
    ],
)
def test_bad_arrays(array, rate, cause):
    with pytest.raises(AudioError, match=cause):
        conform_audio(array, rate)


def test_real_wav_files(corpora):
    paths = sorted((corpora / "formats/wav").glob("*.wav"))
    assert len(paths) == 9
    for path in paths:
        if "early-eof" in path.name or "incomplete" in path.name:
            with pytest.raises(AudioError, match="truncated"):
                load_audio(path)
        else:
            assert len(load_audio(path)) == round(probe_audio(path).seconds * 16000) > 0
