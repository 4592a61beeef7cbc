"""A small corpus of synthetic speech that needs no download."""

from asrkit.quickstart._corpus import build_corpus

__all__ = ["build_corpus"]
