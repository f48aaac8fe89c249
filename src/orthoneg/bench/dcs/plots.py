"""The paper's plots, from a run: Figures 6, 8b, 25 and 26."""

import io
from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .variants import Variant

LABELS = {"suppression": "Target absent (%)", "alignment": "Prompt alignment", "quality": "Image quality"}
MARKERS = "osD^vP<>Xhp"
MAX_PANELS = 12


def png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return buffer.getvalue()


def main_variants(variants: Sequence[Variant]) -> list[Variant]:
    """Those that Figure 6 has, and a researcher's own. If there are no others, ablations and sweeps too."""
    main = [v for v in variants if "@" not in v.name and not v.name.startswith(("part-", "unprojected", "unshared"))]
    return main if len(main) > 1 else list(variants)


def scatter(axes: Axes, table: pd.DataFrame, metric: str, variants: Sequence[Variant]) -> None:
    rows = table.set_index("method")
    for index, variant in enumerate(variants):
        if variant.name in rows.index:
            row, ours = rows.loc[variant.name], variant.name == "orthogonal"
            kind = "grey" if variant.method in ("none", "negation") else "tab:orange"
            colour = "tab:red" if ours else "tab:green" if variant.instruction else kind
            axes.plot([row["suppression_low"], row["suppression_high"]], [row[metric]] * 2, color=colour, alpha=0.35)
            axes.plot([row["suppression"]] * 2, [row[f"{metric}_low"], row[f"{metric}_high"]], color=colour, alpha=0.35)
            marker, size = ("*", 16) if ours else (MARKERS[index % len(MARKERS)], 8)
            axes.plot(row["suppression"], row[metric], color=colour, ls="", label=variant.name, marker=marker, ms=size)
    axes.set(xlabel=LABELS["suppression"], ylabel=LABELS[metric], xlim=(-4, 104))
    axes.set_ylim(min(4.0, axes.get_ylim()[0]), 5.15)
    axes.grid(alpha=0.25)


def trade_offs(tables: dict[str, pd.DataFrame], variants: Sequence[Variant]) -> bytes:
    """A row of two panels for each table, under its title. Lines are 95% intervals."""
    titles = list(tables)[:MAX_PANELS]
    figure = Figure((10.5, 0.4 + 3.5 * len(titles)), layout="constrained")
    grid = figure.subplots(len(titles), 2, squeeze=False)
    for title, panels in zip(titles, grid, strict=True):
        for axes, metric in zip(panels, ("alignment", "quality"), strict=True):
            scatter(axes, tables[title], metric, main_variants(variants))
            axes.set_title(title[:50], parse_math=False)
    handles, labels = grid[0, 0].get_legend_handles_labels()
    for text in figure.legend(handles, labels, loc="outside right upper").get_texts():
        text.set_parse_math(False)
    return png(figure)


def strength_curves(summary: pd.DataFrame, variants: Sequence[Variant]) -> bytes | None:
    """For each method that was run at several strengths. The plain picture is strength 0."""
    table = summary.merge(pd.DataFrame([{"method": v.name, "rule": v.method, "at": v.strength} for v in variants]))
    curves = {rule: rows for rule, rows in table.dropna(subset="at").groupby("rule", sort=False) if len(rows) > 1}
    if not curves:
        return None
    figure, plain = Figure((11, 3.5), layout="constrained"), table[table["rule"] == "none"].assign(at=0.0)
    for axes, (metric, label) in zip(figure.subplots(1, 3), LABELS.items(), strict=True):
        for rows in curves.values():
            name = rows["method"].iloc[0].partition("@")[0]
            rows = pd.concat([plain, rows]).astype({"at": float}).sort_values("at")
            axes.plot(rows["at"], rows[metric], marker="o", label=name.replace("$", r"\$"))
            axes.fill_between(rows["at"], rows[f"{metric}_low"], rows[f"{metric}_high"], alpha=0.15)
        axes.set(xlabel="Strength α", ylabel=label)
        axes.grid(alpha=0.25)
    axes.legend()
    return png(figure)
