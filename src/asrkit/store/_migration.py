"""From the model.json of any release to today's, as plain data."""

from typing import Any

from asrkit.pretrained import FAMILIES


def migrate(settings: dict[str, Any]) -> dict[str, Any]:
    """These keys came with no new version, since a release that does not know them can ignore them."""
    settings = {"longest_seconds": None, "checksums": {}, "provenance": None} | settings
    if "family" not in settings:
        spec = settings["model"]
        settings["family"] = next((name for name, x in FAMILIES.items() if x.was_imported(spec)), None)
    return settings
