"""The named demos. Each is an ordinary campaign file in this folder, and a model for writing one."""

import tomllib
from importlib.resources import files
from pathlib import Path

from phasescout.campaign.errors import InputError
from phasescout.campaign.settings.campaign import Settings, settings_from
from phasescout.campaign.tables import read_table

DEFAULT_DEMO = "four-phase"
DEMOS = (DEFAULT_DEMO, "two-phase", "skyrmion", "skyrmion-3d", "diffraction")


def demo_settings(name: str = DEFAULT_DEMO, table: Path | None = None) -> Settings:
    """Return a demo's campaign, with its folder in the current one. A `table` of known phases replaces its sample."""
    if name not in DEMOS:
        raise InputError(f'there is no demo named "{name}". Choose {", ".join(DEMOS)} or alloy, or give --table FILE.')
    data = tomllib.loads(files(__name__).joinpath(f"{name}.toml").read_text(encoding="utf-8"))
    if table is not None:
        if name != DEFAULT_DEMO:
            raise InputError(f'--table takes the place of a demo\'s own sample. Leave out either it or "{name}".')
        name, known = "table", read_table(table)
        axes = [{"name": axis, "unit": unit} for axis, unit in zip(known.names, known.units, strict=True)]
        data |= {"space": {"table": table, "axes": axes}, "simulation": {"table": table}}
    return settings_from({**data, "name": f"demo-{name}", "simulated": True}, Path.cwd())
