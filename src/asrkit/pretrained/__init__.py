"""Published model families. Each has a folder with all that is particular to it, and registers itself."""

from asrkit.pretrained import icefall, parakeet, w2v_bert, wav2vec2, whisper
from asrkit.pretrained._adapter import ADAPTER_CONFIG
from asrkit.pretrained._arrays import LazyArrays
from asrkit.pretrained._checkpoint import CONFIG, PublishedCheckpoint
from asrkit.pretrained._family import FAMILIES, Family, StoredModel, backend_path, permit_transcripts, publish
from asrkit.pretrained._publication import Publication
from asrkit.pretrained._tuning import Advice, Languages, Situation

__all__: list[str] = []
