"""An HTTP server that OpenAI's clients can talk to. It needs the `serve` extra."""

import lazy_loader

# The names in __init__.pyi load at first use, so that the package can be imported without the extra.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)
__all__ = ["Limits", "create_app"]
