"""`asrkit doctor`: whether this machine, and a config on it, can train."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from asrkit.cli._app import printable
from asrkit.errors import AsrkitError, ConfigError, DeviceError

if TYPE_CHECKING:
    from asrkit.config import Config
    from asrkit.doctor import Check

_MARGIN = " " * 19


def doctor(
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY.PATH=VALUE]...", help="Settings, as for `asrkit train`."),
    ] = None,
    config: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Also try this config's data and model, and forecast its run."),
    ] = None,
    overfit: Annotated[
        bool, typer.Option("--overfit", help="With --config: check that the model can learn one batch.")
    ] = False,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to allow the trial of the devices.")] = 180,
) -> None:
    """Check the versions, driver, CUDA libraries, memory, disk and devices, and say how to fix them."""
    from asrkit.config import load_config

    if config is not None or any(each.startswith("data.") for each in overrides or ()):
        checks = _check_config(load_config(config, overrides or ()), overfit, timeout)
    elif overfit:
        raise ConfigError("--overfit needs a model and data. Add --config FILE.")
    else:
        checks = _check_machine(_devices_alone(overrides or []), None, timeout)
    failed = 0
    for check in checks:
        failed += check.verdict == "failed"
        text = f"\n{_MARGIN}".join(map(printable, check.text.split("\n")))
        print(f"{check.verdict:9}{check.topic:10}{text}", flush=True)
    if failed:
        raise DeviceError(f"{failed} checks failed." if failed > 1 else "1 check failed.")


def _devices_alone(overrides: list[str]) -> str:
    from asrkit.config import parse_devices

    devices = "auto"
    for override in overrides:
        key, _, value = override.partition("=")
        if key != "devices":
            raise ConfigError(
                f"command line: {override} needs --config FILE or data.train. Only devices works alone."
            )
        devices = value.strip("[]")
    try:
        parse_devices(devices)
    except ValueError as error:
        raise ConfigError(f"command line: devices: {error}.") from error
    return devices


def _check_machine(
    devices: str | tuple[str, ...], config: "Config | None", timeout: float
) -> Iterator["Check"]:
    from asrkit._cache import default_cache_dir
    from asrkit.config import TrainSettings
    from asrkit.doctor import check_devices, check_disk, check_memory, check_versions

    yield from check_versions()
    yield from check_memory((config.train if config else TrainSettings()).max_memory_share)
    yield check_disk(config.run_dir if config else Path("runs"), "run_dir")
    yield check_disk((config and config.data.cache_dir) or default_cache_dir(), "data.cache_dir")
    yield from check_devices(devices, timeout)


def _check_config(config: "Config", overfit: bool, timeout: float) -> Iterator["Check"]:
    from asrkit._tensorflow import import_quietly
    from asrkit.cluster import find_cluster
    from asrkit.doctor import Check
    from asrkit.runtime import use_compile_cache

    usable = True
    for check in _check_machine(config.devices, config, timeout):
        usable &= check.verdict != "failed" or check.topic not in ("devices", "trial")
        yield check
    if not usable:  # What hung or crashed the trial would do the same to this process.
        yield Check(
            "warning", "config", "not checked, since the devices failed. Add devices=cpu to check it."
        )
        return
    try:
        if cluster := find_cluster(config.cluster):
            yield Check(
                "ok", "cluster", f"{cluster.name(cluster.index)} of {len(cluster.workers)}; none was called"
            )
        use_compile_cache()
        import_quietly()
        from asrkit.doctor import diagnose

        yield from diagnose(config, overfit=overfit)
    except AsrkitError as error:
        yield Check("failed", "config", str(error))
