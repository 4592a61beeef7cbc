"""Typed settings, read from YAML."""

from asrkit.config._dump import differences, dump_config
from asrkit.config._load import load_config
from asrkit.config._schema import Config

__all__ = ["Config", "differences", "dump_config", "load_config"]
