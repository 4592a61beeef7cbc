"""Zipformer (Yao et al. 2023, "Zipformer: A faster and better encoder for automatic speech recognition")."""

from asrkit.encoders._zipformer._encoder import ZipformerEncoder

__all__: list[str] = []
