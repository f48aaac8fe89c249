"""Guidance for stock diffusers pipelines."""

from .api import encode, suppress, wrap
from .embeddings import Embeddings

__all__ = ["Embeddings", "encode", "suppress", "wrap"]
