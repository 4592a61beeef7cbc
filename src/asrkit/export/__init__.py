"""Writing a model as a SavedModel or for LiteRT. `asrkit.load` reads both."""

from asrkit.export._check import Agreement
from asrkit.export._export import check_request, export_model

__all__ = ["Agreement", "export_model"]
