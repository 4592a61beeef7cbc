import pytest

import asrkit
from tests.export.models import (
    WAVEFORMS,
    assert_hears_any_length,
    assert_same_transcripts,
    exported,
    recognizer,
)


@pytest.mark.parametrize("format", ["savedmodel", "onnx"])
def test_a_zipformer_exports(format, tmp_path):
    assert exported("zipformer ctc", tmp_path / "export", format=format).labels
    assert_hears_any_length(tmp_path / "export", "zipformer ctc")


@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_a_causal_ones_export_streams_to_the_last_frame(format, tmp_path):
    exported("causal_zipformer ctc", tmp_path / "export", format=format)
    both = asrkit.load(tmp_path / "export"), recognizer("causal_zipformer ctc")
    assert_same_transcripts(*(each.transcribe_batch(WAVEFORMS, 16000, stream=True) for each in both))
