from ._ahead import hearing_ahead as hearing_ahead
from ._backend import (
    AUTO as AUTO,
    BatchSize as BatchSize,
    Heard as Heard,
    Note as Note,
    Request as Request,
    padded as padded,
)
from ._detector import VoiceDetector as VoiceDetector, choose_detector as choose_detector
from ._encodings import with_encoder as with_encoder
from ._evaluation import (
    Evaluation as Evaluation,
    column_values as column_values,
    evaluate as evaluate,
    has_long_recordings as has_long_recordings,
    readable_parts as readable_parts,
)
from ._export_backend import (
    ExportBackend as ExportBackend,
    import_runtime as import_runtime,
    labels_of as labels_of,
    muted as muted,
    open_export as open_export,
)
from ._lm_tuning import LmTuning as LmTuning, tune_lm as tune_lm
from ._loading import check_request as check_request, claim_for_process as claim_for_process, load as load
from ._manifest import (
    LITERT as LITERT,
    ONNX as ONNX,
    SAVEDMODEL as SAVEDMODEL,
    Manifest as Manifest,
    apparent_format as apparent_format,
    as_metadata as as_metadata,
    stream_file as stream_file,
    write_manifest as write_manifest,
)
from ._model_backend import (
    ModelBackend as ModelBackend,
    choose_head as choose_head,
    on_device as on_device,
    rounded_up as rounded_up,
    with_frames as with_frames,
)
from ._own_lm import OWN_LM as OWN_LM, own_lm_record as own_lm_record, write_own_lm as write_own_lm
from ._pauses import audible as audible, middle_pause as middle_pause
from ._provenance import weights_digest as weights_digest
from ._recognizer import Recognizer as Recognizer
from ._recording import known_seconds as known_seconds
from ._search import Search as Search
from ._segments import Segment as Segment, Word as Word
from ._stream import Stream as Stream, frames_in_chunk as frames_in_chunk
from ._subtitles import SubtitleLayout as SubtitleLayout
from ._transcript import Alternative as Alternative, Transcript as Transcript
from ._transcription import Transcription as Transcription
