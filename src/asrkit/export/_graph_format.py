"""The formats that hold a traced graph from samples to text, which `asrkit.load` runs as a backend."""

from abc import abstractmethod
from pathlib import Path

from asrkit._console import log
from asrkit.errors import ModelError
from asrkit.export._check import Agreement, check_export, trial_audio
from asrkit.export._format import Format, Request, describe
from asrkit.inference import Manifest
from asrkit.models import SpeechModel
from asrkit.text import Tokenizer


class GraphFormat(Format):
    def check_model(self, model: SpeechModel, manifest: Manifest) -> None:
        """Raise ModelError if the model cannot be exported as `manifest` describes."""

    @abstractmethod
    def write(self, model: SpeechModel, tokenizer: Tokenizer, manifest: Manifest, path: Path) -> None: ...

    def export(self, model: SpeechModel, tokenizer: Tokenizer, path: Path, request: Request) -> Agreement:
        manifest = describe(self.name, model, request)
        self.check_model(model, manifest)
        waveforms = trial_audio(model, request.check)
        log.info("Writing the export")
        self.write(model, tokenizer, manifest, path)
        log.info("Reloading it, and comparing it with the model")
        return check_export(path, model, waveforms)


def refuse_attention(model: SpeechModel, manifest: Manifest, title: str) -> None:
    """For the formats that hold only the searches that move through the frames."""
    if model.heads[manifest.head].search == "attention":
        fix = "its CTC head (--head ctc), or " if model.ctc is not None else ""
        raise ModelError(
            f"This model cannot be exported for {title}: that takes a CTC or transducer head, not an "
            f"attention decoder. Use {fix}--format savedmodel or, for Whisper, --format transformers."
        )
