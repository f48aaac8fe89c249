"""The paper's plots, from a run: Figures 6, 8b, 25 and 26."""

import io
from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .entries import Entry

LABELS = {"suppression": "Target absent (%)", "alignment": "Prompt alignment", "quality": "Image quality"}
MARKERS = "osD^vP<>Xhp"
MAX_PANELS = 12


def png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return buffer.getvalue()


def main_entries(entries: Sequence[Entry]) -> list[Entry]:
    """Those that Figure 6 has, and a researcher's own. If there are no others, ablations and sweeps too."""
    main = [e for e in entries if "@" not in e.name and not e.name.startswith(("part-", "unprojected", "unshared"))]
    return main if len(main) > 1 else list(entries)


def scatter(axes: Axes, table: pd.DataFrame, metric: str, entries: Sequence[Entry]) -> None:
    rows = table.set_index("method")
    for index, entry in enumerate(entries):
        if entry.name in rows.index:
            row, ours = rows.loc[entry.name], entry.name == "orthogonal"
            kind = (
                "tab:green" if entry.instruction else "grey" if entry.method in ("none", "negation") else "tab:orange"
            )
            colour = "tab:red" if ours else kind
            axes.plot([row["suppression_low"], row["suppression_high"]], [row[metric]] * 2, color=colour, alpha=0.35)
            axes.plot([row["suppression"]] * 2, [row[f"{metric}_low"], row[f"{metric}_high"]], color=colour, alpha=0.35)
            marker, size = ("*", 16) if ours else (MARKERS[index % len(MARKERS)], 8)
            axes.plot(row["suppression"], row[metric], color=colour, ls="", label=entry.name, marker=marker, ms=size)
    axes.set(xlabel=LABELS["suppression"], ylabel=LABELS[metric], xlim=(-4, 104))
    axes.set_ylim(min(4.0, axes.get_ylim()[0]), 5.15)
    axes.grid(alpha=0.25)


def trade_offs(tables: dict[str, pd.DataFrame], entries: Sequence[Entry]) -> bytes:
    """A row of two panels for each table, under its title. Lines are 95% intervals."""
    titles = list(tables)[:MAX_PANELS]
    figure = Figure((10.5, 0.4 + 3.5 * len(titles)), layout="constrained")
    grid = figure.subplots(len(titles), 2, squeeze=False)
    for title, panels in zip(titles, grid, strict=True):
        for axes, metric in zip(panels, ("alignment", "quality"), strict=True):
            scatter(axes, tables[title], metric, main_entries(entries))
            axes.set_title(title[:50], parse_math=False)
    handles, labels = grid[0, 0].get_legend_handles_labels()
    for text in figure.legend(handles, labels, loc="outside right upper").get_texts():
        text.set_parse_math(False)
    return png(figure)


def strength_curves(summary: pd.DataFrame, entries: Sequence[Entry]) -> bytes | None:
    """For each method that was run at several strengths. The plain picture is strength 0."""
    table = summary.merge(pd.DataFrame([{"method": e.name, "rule": e.method, "at": e.strength} for e in entries]))
    curves = {rule: rows for rule, rows in table.dropna(subset="at").groupby("rule", sort=False) if len(rows) > 1}
    if not curves:
        return None
    figure = Figure((11, 3.5), layout="constrained")
    for axes, (metric, label) in zip(figure.subplots(1, 3), LABELS.items(), strict=True):
        for rows in curves.values():
            name = rows["method"].iloc[0].partition("@")[0]
            rows = (
                pd.concat([table[table["rule"] == "none"].assign(at=0.0), rows]).astype({"at": float}).sort_values("at")
            )
            axes.plot(rows["at"], rows[metric], marker="o", label=name.replace("$", r"\$"))
            axes.fill_between(rows["at"], rows[f"{metric}_low"], rows[f"{metric}_high"], alpha=0.15)
        axes.set(xlabel="Strength α", ylabel=label)
        axes.grid(alpha=0.25)
    axes.legend()
    return png(figure)
