"""The estimates against the labels, and Bland and Altman's plot of their differences."""

from matplotlib.figure import Figure

from anomexpert.evaluation.bootstrap import Array
from anomexpert.pages.charts import new_chart
from anomexpert_experiments.reports.accuracy.figures import Chart
from anomexpert_experiments.reports.numbers.measures import Errors

HEIGHT = 3.4


def charts(errors: Errors) -> dict[str, Chart]:
    """By the names of their files."""
    return {
        "estimates": Chart(
            _against_labels(errors),
            "Estimates against labels.",
            "On the dotted line they are equal. A cross is a label outside its interval.",
        ),
        "bland-altman": Chart(
            _bland_altman(errors),
            "Bland–Altman plot.",
            "The bias (solid) and the limits of agreement (dashed), each with its 95% interval.",
        ),
    }


def _dots(errors: Errors, across: Array, up: Array) -> Figure:
    figure, panel = new_chart(HEIGHT)
    is_covered = errors.scored.is_covered
    panel.plot(across[is_covered], up[is_covered], "o", markersize=3, alpha=0.5, markeredgewidth=0)
    panel.plot(across[~is_covered], up[~is_covered], "x", markersize=4, color="C3")
    return figure


def _against_labels(errors: Errors) -> Figure:
    figure = _dots(errors, errors.scored.labels, errors.estimates)
    panel = figure.axes[0]
    limits = [*panel.get_xlim(), *panel.get_ylim()]
    ends = min(limits), max(limits)
    panel.plot(ends, ends, ":", color="0.4", linewidth=1)
    panel.set(xlim=ends, ylim=ends, xlabel="Label", ylabel="Estimate")
    return figure


def _bland_altman(errors: Errors) -> Figure:
    labels, estimates = errors.scored.labels, errors.estimates
    figure = _dots(errors, (labels + estimates) / 2, estimates - labels)
    panel = figure.axes[0]
    for name, style in (("bias", "-"), ("lower_limit", "--"), ("upper_limit", "--")):
        value, low, high = errors.measures[name]
        if low <= high:  # A single patient leaves these undefined.
            panel.axhspan(low, high, color="0.9", zorder=0)
            panel.axhline(value, color="black", linestyle=style, linewidth=1)
    panel.set(xlabel="Mean of estimate and label", ylabel="Estimate − label")
    return figure
