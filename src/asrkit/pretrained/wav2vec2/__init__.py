"""wav2vec 2.0 (Baevski et al. 2020)."""

from asrkit.pretrained.wav2vec2._encoder import Wav2Vec2Encoder
from asrkit.pretrained.wav2vec2._family import Wav2Vec2
from asrkit.pretrained.wav2vec2._frontend import Wav2Vec2Frontend

__all__: list[str] = []
