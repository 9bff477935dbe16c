"""Draw a transition graph, with its states on a circle. Importing this module loads Matplotlib."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, FancyArrowPatch

_EDGE_CURVATURE = 0.18
_MAX_LABELLED_EDGES = 40


def draw_graph(ax: Axes, P: np.ndarray, labels: list[str], colours: list[str]) -> Axes:
    positions = 1j * np.exp(-2j * np.pi * np.arange(len(P)) / len(P))
    radius = min(0.14, 1.2 / len(P))
    nodes = [
        ax.add_patch(Circle((z.real, z.imag), radius, color=c, alpha=0.4))
        for z, c in zip(positions, colours, strict=True)
    ]
    for z, label in zip(positions, labels, strict=True):
        ax.text(z.real, z.imag, label, ha="center", va="center")
    for i, j in zip(*np.nonzero(P), strict=True):
        a = positions[i]
        b = positions[j]
        style: dict[str, Any] = {"color": "0.3", "linewidth": 0.5 + 1.5 * P[i, j]}
        if i == j:
            loop_center = a * (1 + 1.6 * radius)
            label_position = a * (1 + 3 * radius)
            ax.add_patch(Circle((loop_center.real, loop_center.imag), 0.6 * radius, fill=False, **style))
        else:
            ends = [(z.real, z.imag) for z in (a, b)]
            label_position = (a + b) / 2 - 0.5j * _EDGE_CURVATURE * (b - a)
            arrow_style: dict[str, Any] = {
                "arrowstyle": "-|>",
                "connectionstyle": f"arc3,rad={_EDGE_CURVATURE}",
                "mutation_scale": 12,
            }
            ax.add_patch(FancyArrowPatch(ends[0], ends[1], patchA=nodes[i], patchB=nodes[j], **arrow_style, **style))
        if np.count_nonzero(P) <= _MAX_LABELLED_EDGES:
            background = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            ax.text(
                label_position.real,
                label_position.imag,
                f"{P[i, j]:.2g}",
                ha="center",
                va="center",
                size="small",
                bbox=background,
            )
    ax.set(xlim=(-1.6, 1.6), ylim=(-1.6, 1.6), aspect="equal")
    ax.set_axis_off()
    return ax
