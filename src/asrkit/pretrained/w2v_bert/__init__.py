"""w2v-BERT 2.0 (Seamless Communication 2023): a Conformer, pre-trained on speech in 143 languages."""

from asrkit.pretrained.w2v_bert._encoder import W2VBertEncoder
from asrkit.pretrained.w2v_bert._family import W2VBert
from asrkit.pretrained.w2v_bert._frontend import W2VBertFrontend

__all__: list[str] = []
