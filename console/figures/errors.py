"""The expected error against the number of readings."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from phasescout.console import colours
from phasescout.console.figures.canvas import Picture
from phasescout.console.wording import ErrorCurve


def draw_errors(curve: ErrorCurve) -> Figure:
    figure = Picture(5.2, 3.4, layout="constrained")
    axes = figure.add_subplot(xlabel="Readings", ylabel=curve.label, yscale="log", ylim=curve.limits)
    axes.plot(curve.readings, curve.errors, color=colours.CURVE, marker="." if len(curve.readings) < 30 else "")
    if curve.target is not None:
        axes.axhline(curve.target, color=colours.TARGET, linestyle="--", label="target")
        axes.legend(frameon=False)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.set_yticks(curve.ticks, [f"{tick:g}" for tick in curve.ticks])
    axes.minorticks_off()
    axes.grid(axis="y", color=colours.BLANK)
    return figure
