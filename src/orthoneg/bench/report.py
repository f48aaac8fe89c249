"""Writes a run's tables, plots and page."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from ..errors import OrthonegError
from ..judge.base import METRICS
from .dcs import plots
from .dcs.folder import Folder
from .dcs.pages import PAGES
from .dcs.plan import Item, Plan
from .dcs.scenarios import DATA
from .dcs.scores import as_csv, picture_table, summarise
from .study.answers import HumanResults, human_results

NOTES = {
    "nag": "NAG runs on one image stream. Its authors' code starts a second one in FLUX's single blocks.",
    "nasa": "NASA follows the SD3 port by the authors of VSF, but the negative is modulated by its own pooled vector.",
    "vsf": "VSF is the method as described. Its authors' FLUX code differs, and the paper's row may come from that.",
    "part-i2i": "With shared image features the two I2I outputs are parallel, so part-i2i subtracts nothing.",
}


@dataclass(frozen=True)
class Summary:
    table: pd.DataFrame
    page: Path
    people: HumanResults | None


def with_papers_figures(summary: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    paper = pd.read_csv(DATA / "paper.csv").query("model == @plan.setup.name").drop(columns="model")
    if paper.empty or plan.setup.model.transformer:
        return summary
    return summary.merge(paper.set_index("method").add_prefix("paper_"), "left", left_on="method", right_index=True)


def notes(plan: Plan, summary: pd.DataFrame) -> list[str]:
    found = [note for method, note in NOTES.items() if any(variant.method == method for variant in plan.methods)]
    if plan.verifier:
        tries = summary["tries"][summary["method"].str.startswith("verified")].mean()
        same = plan.verifier.identity == plan.judge.identity
        caveat = "That is also the judge of this report, so its score is flattered: score it with another judge."
        found.append(f"verified took {tries:.2f} tries a picture, asking {plan.verifier.title}. {caveat * same}")
    return found


def write_report(folder: Folder, plan: Plan) -> Summary:
    pictures = picture_table(folder, plan)
    if pictures.empty:
        raise OrthonegError(f"{folder.path} has no pictures yet; run `orthoneg bench generate` first")
    summary = with_papers_figures(summarise(pictures), plan)
    splits = {by: summarise(pictures, by) for by in ("category", "source") if pictures[by].any()}
    files = {"summary.csv": as_csv(summary), "pictures.csv": as_csv(pictures)}
    files |= {f"by_{by}.csv": as_csv(table) for by, table in splits.items()}
    parts = {by: {str(key) or "(none)": rows for key, rows in table.groupby(by)} for by, table in splits.items()}
    figures = {"trade_offs": plots.trade_offs({"": summary}, plan.methods)}
    figures |= {f"trade_offs_by_{by}": plots.trade_offs(tables, plan.methods) for by, tables in parts.items()}
    if curves := plots.strength_curves(summary, plan.methods):
        figures["strength"] = curves
    files |= {f"plots/{name}.png": content for name, content in figures.items()}

    people = human_results(folder, pictures)
    tables = {"preference": people.preference, "agreement": people.agreement} if people else {}
    files |= {f"{name}.csv": as_csv(table) for name, table in tables.items() if table is not None}

    cells = {(row["scenario"], row["seed"], row["method"]): row for row in pictures.to_dict("records")}
    for (number, seed, method), cell in cells.items():
        cell["link"] = quote(folder.picture(method, Item(number, seed)).relative_to(folder.path).as_posix())
    page = PAGES.get_template("report.html").render(
        plan=plan,
        judge=plan.judge,
        metrics=METRICS,
        summary=summary.to_dict("records"),
        parts={by: {key: rows.to_dict("records") for key, rows in tables.items()} for by, tables in parts.items()},
        figures=figures,
        people=people,
        cells=cells,
        notes=notes(plan, summary),
        errors=pictures["error"][pictures["error"] != ""].value_counts().head(10).to_dict(),
        missing=len(plan.items()) * len(plan.methods) - len(pictures),
    )
    for name, content in (files | {"report.html": page.encode()}).items():
        folder.write(folder.path / name, content)
    return Summary(summary, folder.path / "report.html", people)
