"""The alloy's simulations, built from a campaign's settings: each a picklable function, and values like its own."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from phasescout.campaign.alloy_files import AlloyFiles
from phasescout.campaign.errors import InputError
from phasescout.campaign.importing import import_object
from phasescout.campaign.settings.alloy import AlloySettings, OrderingSettings, require_alloy_extra

Sample: TypeAlias = tuple[Callable[[Mapping[str, Any]], dict[str, Any]], dict[str, Any]]


def energy_sample(settings: AlloySettings, folder: Path) -> Sample:
    """The total energy of `point["structure"]`, from the ASE calculator that the settings name."""
    require_alloy_extra()
    from phasescout.agents.alloy.system import AlloySystem
    from phasescout.devices.alloy import TotalEnergy

    if settings.calculator is None:
        raise InputError(
            '[alloy] names no "calculator", such as "ase.calculators.emt:EMT". '
            "To calculate the structures elsewhere, use `phasescout hand-out`."
        )
    calculator = partial(import_object(settings.calculator), **settings.calculator_options)
    try:
        _ = calculator().get_potential_energy
    except Exception as error:  # The user's code may raise anything.
        raise InputError(f'[alloy]: "{settings.calculator}" makes no ASE calculator: {error}.') from error
    lattice, workspace = AlloySystem.from_settings(settings).lattice, AlloyFiles(folder).calculations
    function = TotalEnergy(lattice, calculator, workspace, settings.relax, settings.max_force, settings.max_steps)
    return function, {"energy": 0.0, "relaxed": ""}


def order_sample(settings: OrderingSettings, axes: Collection[str], seed: int) -> Sample:
    """The Monte Carlo order parameters of a trained expansion, at a point with these axes."""
    require_alloy_extra()
    from phasescout.agents.alloy.expansion import Expansion
    from phasescout.devices.alloy import OrderParameters
    from phasescout.devices.noise import Noise

    if missing := {settings.temperature, *settings.composition} - set(axes):
        raise InputError(f'[simulation.ordering]: "{min(missing)}" is no axis. The axes are {", ".join(axes)}.')
    expansion = Expansion.load(settings.expansion)
    ensemble = expansion.ensemble
    try:
        function = OrderParameters(
            expansion.lattice,
            ensemble.members if settings.members > 1 else ensemble.parameters[None],
            settings.temperature,
            settings.composition,
            names={ordering: phase for phase, ordering in settings.phases.items()},
            noise=Noise(seed),
            votes=settings.members,
            size=settings.size,
            start=settings.start,
            cycles=settings.cycles,
            threshold=settings.threshold,
        )
    except ValueError as error:
        raise InputError(f"[simulation.ordering]: {error}.") from error
    votes = np.zeros(len(function.phases))
    return function, {"phase": "", "probabilities": votes, "ordering": "", "order": 0.0, "energy": 0.0}
