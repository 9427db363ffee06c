"""`phasescout check`: find what would go wrong in the first minutes of a campaign, and move nothing."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bluesky.run_engine import call_in_bluesky_event_loop
from bluesky.utils import maybe_await
from msgspec.structs import replace
from ophyd.areadetector import DetectorBase

from phasescout.agents.opening import build_learner
from phasescout.campaign.errors import InputError, describe
from phasescout.campaign.notify import notifier
from phasescout.campaign.settings.campaign import Settings
from phasescout.campaign.state import CampaignState
from phasescout.console.checking_services import check_services
from phasescout.console.engine import run_engine
from phasescout.console.hardware import devices_of
from phasescout.plans.instrument import Instrument
from phasescout.plans.motors import motor_names


def check_campaign(settings: Settings) -> Iterator[str]:
    """Yield a line for each thing that is in order, and raise `InputError` at the first that is not."""
    space = settings.build_space()
    with TemporaryDirectory() as scratch:
        needed = build_learner(replace(settings, folder=Path(scratch)), space, CampaignState()).keys
    motor_names(settings, space)
    notifier(settings)
    yield f"The campaign file is valid. The classifier reads {_listed(needed)}."
    yield from check_services(settings)
    if not settings.has_devices or settings.listen is not None:
        yield "It names no devices, so none were checked."
        return
    engine = run_engine()
    with devices_of(settings) as devices:
        instrument = Instrument(devices.detectors, devices.motors, settings, beam=devices.beam)
        engine(instrument.check())
        for name, (low, high) in space.motor_ranges().items():
            yield f"{name}: {devices.motors[name].name} is connected, and may go from {low:g} to {high:g}."
        given, complete = {*space.names, *instrument.motors.keys.values()}, settings.instrument.per_step is None
        for device in [*devices.detectors, *filter(None, [devices.beam])]:
            try:
                keys = _data_keys(device)
            except Exception as error:  # Some detectors know their keys only once they are prepared.
                complete = False
                yield f"{device.name} is connected, but does not say what it reads yet ({describe(error)})."
            else:
                given.update(keys)
                # The file plugin of an ophyd area detector adds its key at the first trigger.
                complete = complete and not isinstance(device, DetectorBase)
                yield f"{device.name} is connected, and reads {_listed(keys)}."
    if missing := [key for key in needed if key not in given]:
        if complete:
            raise InputError(
                f'the classifier reads "{missing[0]}", but the devices give only {_listed(sorted(given))}.'
            )
        yield f"Only a first reading can show whether {_listed(missing)} will be there."
    yield "Nothing was moved."


def _data_keys(device: Any) -> list[str]:
    return list(call_in_bluesky_event_loop(maybe_await(device.describe())))


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names) or "no fixed keys"
