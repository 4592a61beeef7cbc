"""Decode, repair and resample audio: the one loader that training and inference share."""

from asrkit.audio._clip import CLIP_RATE, as_data_url
from asrkit.audio._loader import AudioInfo, conform_audio, load_audio, probe_audio, stream_audio
from asrkit.audio._repair import HUGE_PEAK, LOUDEST_FLOAT
from asrkit.audio._speech import SPOILED, Spoiled, has_speech, spoiled
from asrkit.audio._spill import gather, in_blocks, spilling_to
from asrkit.audio._warnings import AudioWarning, collect_warnings

__all__ = ["conform_audio", "load_audio", "stream_audio"]
