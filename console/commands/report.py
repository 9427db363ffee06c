"""`phasescout report` and `phasescout map`: what a campaign leaves to take home."""

import io
from pathlib import Path
from typing import Annotated

import typer

from phasescout.campaign.errors import InputError

FIGURE_SUFFIXES = (".png", ".svg", ".pdf")

Campaign = Annotated[Path, typer.Argument(metavar="DIR", help="The campaign's folder.")]


def report(
    campaign: Campaign,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Write here, and not into DIR.")] = None,
) -> None:
    """Write a self-contained report.html, and its figures as PNG and SVG."""
    from phasescout.console.report import write_report

    path = write_report(campaign, out)
    typer.echo(f"The report is {path}, and its figures are in {path.with_name('figures')}.")


def export_map(
    campaign: Campaign,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .csv, .nc (netCDF), .png, .svg or .pdf file. Without it, CSV is printed."),
    ] = None,
    boundaries: Annotated[bool, typer.Option("--boundaries", help="The lines between the phases, as CSV.")] = False,
    axes: Annotated[
        str | None, typer.Option(metavar="X,Y", help="For a figure or boundaries: the two axes of their plane.")
    ] = None,
    at: Annotated[
        list[str] | None,
        typer.Option(metavar="AXIS=VALUE", help="For a figure or boundaries: where to slice. Repeat it for more."),
    ] = None,
) -> None:
    """Export the latest map: as a table, a dataset, a figure, or its boundaries."""
    suffix = ".csv" if out is None else out.suffix.lower()
    allowed = (".csv",) if boundaries else (".csv", ".nc", *FIGURE_SUFFIXES)
    if suffix not in allowed:
        raise InputError(f"--out {out}: the name must end in {' or '.join(allowed)}.")
    if (axes or at) and not (boundaries or suffix in FIGURE_SUFFIXES):
        raise InputError(
            "--axes and --at go with a figure or with --boundaries. A table or a dataset is the whole map."
        )
    names = None if axes is None else [name.strip() for name in axes.split(",")]
    content = _exported(campaign, suffix, boundaries, names, _slices(at or []))
    if out is None:
        typer.echo(content, nl=False)
        return
    try:
        out.write_bytes(content)
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}.") from error


def _exported(campaign: Path, suffix: str, lines: bool, axes: list[str] | None, at: dict[str, list[float]]) -> bytes:
    if suffix in FIGURE_SUFFIXES:
        from phasescout.console.figures import draw_map
        from phasescout.console.figures.canvas import PRINT_DPI, rendered

        return rendered(draw_map(campaign, axes=axes, at=at), suffix[1:], PRINT_DPI)
    from phasescout.console import map_exports
    from phasescout.console.scene import map_of

    phase_map, text = map_of(campaign), io.StringIO()
    if suffix == ".nc":
        return bytes(map_exports.map_dataset(phase_map).to_netcdf(engine="h5netcdf"))
    if lines:
        map_exports.write_boundary_table(phase_map, map_exports.boundary_lines(phase_map, axes, at), text)
    else:
        map_exports.write_map_table(phase_map, text)
    return text.getvalue().encode()


def _slices(given: list[str]) -> dict[str, list[float]]:
    at: dict[str, list[float]] = {}
    for each in given:
        name, _, value = each.rpartition("=")
        try:
            at.setdefault(name.strip(), []).append(float(value))
        except ValueError:
            raise InputError(f"--at {each}: give an axis and one number, such as --at T_K=600.") from None
    return at
