"""The devices that a campaign file names, built and connected; or simulated ones in their place."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from bluesky.run_engine import call_in_bluesky_event_loop

from phasescout.campaign.errors import InputError, describe
from phasescout.campaign.importing import import_object
from phasescout.campaign.settings.campaign import Settings
from phasescout.campaign.settings.run import DeviceSettings
from phasescout.plans.motors import motor_names

_CONNECT_SECONDS = 10.0


class Devices(NamedTuple):
    motors: dict[str, Any]
    detectors: list[Any]
    beam: Any = None


@contextmanager
def devices_of(settings: Settings) -> Iterator[Devices]:
    """A RunEngine must exist already, since ophyd-async devices connect on its loop."""
    space, instrument = settings.build_space(), settings.instrument
    if settings.simulated:
        from phasescout.console.simulation import simulated_devices

        with simulated_devices(settings, space) as (motors, detectors):
            yield Devices(dict(motors), detectors)
        return
    if not instrument.names_devices:
        raise InputError(
            "the campaign file names no devices. Add them under [instrument], or use --simulate. "
            "With a RunEngine of your own, use `phasescout agent`; by hand, `phasescout start`."
        )
    if missing := [name for name in motor_names(settings, space) if name not in instrument.motors]:
        raise InputError(f'"{missing[0]}" has no device. Add [instrument.motors.{missing[0]}], or use --simulate.')
    if not instrument.detectors:
        raise InputError("there is no detector. Add [instrument.detectors.NAME], or use --simulate.")
    yield Devices(
        {name: _device(name, each, "ophyd:EpicsMotor") for name, each in instrument.motors.items()},
        [_device(name, each, "ophyd:EpicsSignalRO") for name, each in instrument.detectors.items()],
        instrument.beam and _device("beam", instrument.beam, "ophyd:EpicsSignalRO"),
    )


def _device(name: str, settings: DeviceSettings, default_class: str) -> Any:
    if not (settings.device or settings.epics):
        raise InputError(f'"{name}" in [instrument] needs a "device" (an import path) or an "epics" prefix.')
    device = import_object(settings.device or default_class)
    try:
        if settings.epics:
            device = device(settings.epics, name=name)
        elif isinstance(device, type):
            device = device(name=name)
        if hasattr(device, "wait_for_connection"):
            device.wait_for_connection(timeout=_CONNECT_SECONDS)
        elif inspect.iscoroutinefunction(getattr(device, "connect", None)):
            call_in_bluesky_event_loop(device.connect(timeout=_CONNECT_SECONDS))
    except Exception as error:  # Each control system has errors of its own.
        raise InputError(
            f'cannot connect to "{name}" ({settings.epics or settings.device}): {describe(error)}'
        ) from error
    if not hasattr(device, "read"):
        raise InputError(f'"{settings.device}" is no Bluesky device: it cannot be read.')
    return device
