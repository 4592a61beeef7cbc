"""The run folder: checkpoints, the run's identity, migrations, logs and the monitor."""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)  # The names are in __init__.pyi.
__all__: list[str] = []
