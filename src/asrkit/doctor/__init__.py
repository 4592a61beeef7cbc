"""The checks of `asrkit doctor`. Only those of a config load TensorFlow."""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)
__all__: list[str] = []
