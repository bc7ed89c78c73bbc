"""Fits a finished figure's titles to its width, and its panels to a phone's."""

from __future__ import annotations

import math
import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec
from matplotlib.legend import Legend
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

NARROW = 4.0  # inches
LEAST_FONT = 9  # points
LINE = 0.2  # inches for a line of text
LONGEST_TITLE = 5  # lines
TABLE_COLUMNS = 3
AXIS_LETTERS = 32  # of tick labels, side by side under a narrow panel


def wrap_titles(made: Figure) -> None:
    """Break each title into lines that fit, and make the figure taller to hold them."""
    width = made.get_figwidth()
    if added := sum(_wrap(title, width - 0.3) for title in made.texts):
        made.set_figheight(made.get_figheight() + added * LINE)
    for panel in _panels(made):
        spec = panel.get_subplotspec()
        assert spec
        _wrap(panel.title, 0.85 * width * len(spec.colspan) / spec.get_gridspec().ncols)


def _wrap(title: Text, inches: float) -> int:
    """The number of lines that wrapping added."""

    def fits(line: str) -> bool:
        font = title.get_fontproperties()
        return text_to_path.get_text_width_height_descent(line, font, False)[0] <= 72 * inches

    given, lines = title.get_text().splitlines(), []
    for line in given:
        parts, letters = [line], len(line)
        while letters > 8 and not all(map(fits, parts)):
            letters = int(0.93 * letters)
            parts = textwrap.wrap(line, letters, max_lines=LONGEST_TITLE, placeholder=" ...")
        lines += parts
    title.set_text("\n".join(lines))
    return len(lines) - len(given)


def _panels(made: Figure) -> list[Axes]:
    """The axes on the figure's grid, which leaves out colour bars."""
    return [axes for axes in made.axes if axes.get_subplotspec()]


def stack_panels(made: Figure) -> None:
    """Make the figure NARROW inches wide, by moving the panels that do not fit below the rest."""
    if made.get_figwidth() <= NARROW:
        return
    bars = _remove_shared_bars(made)
    specs = {panel: spec for panel in _panels(made) if (spec := panel.get_subplotspec())}
    lower = [panel for panel, spec in specs.items() if not spec.is_first_row()]
    is_table = lower and all(panel.images and not panel.get_title() for panel in lower)
    height = _in_blocks(made, specs) if is_table else _in_a_column(made, specs)
    for bar in bars:
        label = bar.ax.get_ylabel() or bar.ax.get_xlabel()
        style: dict[str, Any] = {"label": label, "extend": bar.extend, "aspect": 30}
        made.colorbar(
            bar.mappable,
            ax=list(specs),
            location="bottom",
            fraction=0.15 / height,
            pad=0.05 / height,
            **style,
        )
    lines = 2 + 3 * len(bars) + sum(_in_one_column(made, legend) for legend in list(made.legends))
    made.set_size_inches(NARROW, height + LINE * lines)
    for text in made.findobj(Text):
        text.set_fontsize(max(float(text.get_fontsize()), LEAST_FONT))


def _remove_shared_bars(made: Figure) -> list[Colorbar]:
    """Take out the colour bars that are not inside a panel, and return them."""
    bars = [image.colorbar for axes in made.axes for image in axes.images if image.colorbar]
    shared = [bar for bar in bars if bar.ax in made.axes]
    for bar in shared:
        bar.remove()
    return shared


def _in_a_column(made: Figure, specs: dict[Axes, SubplotSpec]) -> float:
    """Put each panel under the last, and return their height."""
    panels = [panel for panel in specs if panel.axison]
    heights = [NARROW * (0.1 + 0.75 * _shape(panel)) for panel in panels]
    grid = made.add_gridspec(len(panels), 1, height_ratios=heights)
    for panel in specs.keys() - panels:
        panel.remove()
    for number, panel in enumerate(panels):
        panel.set_subplotspec(grid[number, 0])
        # An axis that was shared has lost the neighbour that labelled it.
        panel.tick_params(labelbottom=True, labelleft=True)
        labels = (other.get_xlabel() for other in panel.get_shared_x_axes().get_siblings(panel))
        panel.set_xlabel(panel.get_xlabel() or max(labels, key=len))
        if (
            sum(
                len(text.get_text())
                for text in panel.get_xticklabels()
                if "$" not in text.get_text()
            )
            > AXIS_LETTERS
        ):
            panel.tick_params("x", labelrotation=30)
    return sum(heights)


def _shape(panel: Axes) -> float:
    return 0.85 if panel.get_aspect() == "auto" else min(panel.get_data_ratio(), 1.6)


def _in_blocks(made: Figure, specs: dict[Axes, SubplotSpec]) -> float:
    """Cut a table of images into blocks of columns, each with its headings and its rows' labels."""
    rows, cols = next(iter(specs.values())).get_geometry()[:2]
    across = min(cols, TABLE_COLUMNS)
    blocks = math.ceil(cols / across)
    grid = made.add_gridspec(rows * blocks, across)
    labels = {s.rowspan[0]: panel.yaxis.label for panel, s in specs.items() if s.is_first_col()}
    for panel, spec in specs.items():
        (block, col), label = divmod(spec.colspan[0], across), labels[spec.rowspan[0]]
        panel.set_subplotspec(grid[block * rows + spec.rowspan[0], col])
        if col == 0:
            style = {key: getattr(label, f"get_{key}")() for key in ("rotation", "ha", "va")}
            panel.set_ylabel(label.get_text(), **style)
    return blocks * (rows * 0.8 * NARROW / across + 2 * LINE)


def _in_one_column(made: Figure, legend: Legend) -> int:
    """Replace a legend with one that has an entry on each line, and count them."""
    labels = [text.get_text() for text in legend.get_texts()]
    legend.remove()
    handles = [handle for handle in legend.legend_handles if handle]
    made.legend(handles, labels, loc="outside lower center")
    return len(labels)
