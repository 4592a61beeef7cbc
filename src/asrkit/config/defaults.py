"""Each part's settings with nothing stated. The layers' constructors take their defaults from these."""

from asrkit.config import _parts, _zipformer

DROPOUT = _parts.DROPOUT  # A part's own `dropout` is None in its settings, which stands for the model's.

LOG_MEL = _parts.FrontendSettings()
PARAKEET = _parts.ParakeetFrontendSettings(type="parakeet")
SPEC_AUGMENT = _parts.SpecAugmentSettings()

CONFORMER = _parts.ConformerSettings()
FASTCONFORMER = _parts.FastConformerSettings(type="fastconformer")
ZIPFORMER = _zipformer.ZipformerSettings(type="zipformer")
TRANSFORMER = _parts.TransformerSettings(type="transformer")
RNN = _parts.RNNSettings(type="rnn")
DEEPSPEECH = _parts.DeepSpeechSettings(type="deepspeech")

CTC = _parts.CTCSettings()
TRANSDUCER = _parts.TransducerSettings()
TDT = _parts.TDTSettings(type="tdt")
ATTENTION = _parts.AttentionSettings()
LAS = _parts.LASSettings(type="las")
TRANSFORMER_DECODER = _parts.TransformerDecoderSettings()
