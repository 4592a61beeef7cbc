"""Decode, downmix and resample audio: the one loader that training and inference share."""

from asrkit.audio._levels import HUGE_PEAK, AudioWarning, collect_warnings
from asrkit.audio._loader import AudioInfo, conform_audio, load_audio, probe_audio, stream_audio

__all__ = ["AudioInfo", "conform_audio", "load_audio", "probe_audio", "stream_audio"]
