"""Writing a model for other runtimes, with a file for each format. `asrkit.load` reads them all."""

from asrkit.export._check import Agreement
from asrkit.export._export import check_request, export_model

__all__ = ["export_model"]
