"""The report as text."""

from collections.abc import Callable

import pandas as pd

from vmr_zoo.files import inert
from vmr_zoo.metrics.breakdown import title
from vmr_zoo.metrics.tables import terminal_grid
from vmr_zoo.reports.cost import COSTS
from vmr_zoo.reports.markup import latex_text, markdown_grid, markdown_text, one_line


def _cells(table: pd.DataFrame) -> list[list[str]]:
    """The header, then the rows."""
    split, metrics, against = (table.attrs[name] for name in ("split", "metrics", "against"))
    costs = [name for name in COSTS if name in table]
    titles = [f"{split} {name}" if split else name for name in map(title, metrics)]
    lines = [["", "run", "seeds", *titles, *costs, f"{metrics[0]} minus row {against}'s, 95%"]]
    for number, row in table.iterrows():
        scores = [_score(row[name], row[f"{name} sd"]) for name in metrics]
        scores += ["" if pd.isna(row[name]) else format(row[name], COSTS[name]) for name in costs]
        interval = "{difference:+.2f} [{low:+.2f}, {high:+.2f}]".format(**row)
        if pd.isna(row["difference"]):
            unscored = table.loc[[number, against], metrics[0]].isna().any()
            interval = "" if unscored or number == against or number > table.attrs["groups"] else "other queries"
        elif pd.isna(row["low"]):
            interval = "{difference:+.2f} (too few videos to tell)".format(**row)
        note = f" ({row['note']})" if row.get("note") else ""
        lines.append([str(number), one_line(row["run"]) + note, str(row["seeds"]), *scores, interval])
    return lines


def _score(mean: float, deviation: float) -> str:
    return "n/a" if pd.isna(mean) else f"{mean:.2f}" + ("" if pd.isna(deviation) else f" ± {deviation:.2f}")


def terminal(table: pd.DataFrame) -> str:
    header, *rows = _cells(table)
    return terminal_grid(header, rows, left={1})


def markdown(table: pd.DataFrame) -> str:
    header, *rows = _cells(table)
    return markdown_grid([*map(markdown_text, header)], [[row[0], markdown_text(row[1]), *row[2:]] for row in rows])


def csv(table: pd.DataFrame) -> str:
    facts = {"compared": table.attrs["metrics"][0], "against": table.attrs["against"], "split": table.attrs["split"]}
    return table.assign(run=table["run"].map(inert), **facts).to_csv(float_format="%.4f", lineterminator="\n")


def latex(table: pd.DataFrame) -> str:
    header, *rows = ([*map(latex_text, line)] for line in _cells(table))
    columns = "rl" + "r" * (len(header) - 2)
    return pd.DataFrame(rows, columns=header).style.hide().to_latex(column_format=columns, hrules=True)


FORMATS: dict[str, Callable[[pd.DataFrame], str]] = {
    "terminal": terminal,
    "markdown": markdown,
    "csv": csv,
    "latex": latex,
}
