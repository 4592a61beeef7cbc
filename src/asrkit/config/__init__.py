"""Typed settings, read from YAML."""

from asrkit.config._data import CorpusSettings, DataSettings
from asrkit.config._devices import DeviceRequest, parse_devices
from asrkit.config._dump import differences, dump_config
from asrkit.config._finetune import FinetuneSettings, LoRASettings, TopSettings
from asrkit.config._leaves import leaves
from asrkit.config._load import load_config
from asrkit.config._marks import PATHS, is_marked
from asrkit.config._parts import (
    DROPOUT,
    ClassSettings,
    ConformerSettings,
    FrontendSettings,
    TransducerSettings,
)
from asrkit.config._schema import (
    CallbackSettings,
    ClusterSettings,
    Config,
    OptimizerSettings,
    TrainSettings,
)
from asrkit.config._section import Mark
from asrkit.config._stated import Stated, by_key, make_config, spelled_out
from asrkit.config._zipformer import ZipformerSettings, ZipformerShape

__all__ = ["Config", "dump_config", "load_config"]
