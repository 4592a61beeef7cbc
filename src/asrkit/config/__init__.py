"""Typed settings, read from YAML."""

from asrkit.config._data import CorpusSettings
from asrkit.config._devices import DeviceRequest, parse_devices
from asrkit.config._dump import differences, dump_config
from asrkit.config._leaves import leaves
from asrkit.config._load import load_config
from asrkit.config._parts import ClassSettings, ConformerSettings, FrontendSettings, TransducerSettings
from asrkit.config._schema import (
    CallbackSettings,
    ClusterSettings,
    Config,
    FinetuneSettings,
    LoRASettings,
    OptimizerSettings,
    TrainSettings,
)

__all__ = ["Config", "differences", "dump_config", "load_config"]
