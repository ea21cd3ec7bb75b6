"""A described table as text."""

import re
from collections.abc import Callable, Iterator
from itertools import accumulate, groupby
from typing import NamedTuple

import pandas as pd
from rich.text import Text

from vmr_zoo.files import inert
from vmr_zoo.metrics.breakdown import name_parts, title
from vmr_zoo.metrics.tables import terminal_grid
from vmr_zoo.reports.cost import COSTS
from vmr_zoo.reports.groups import PART, SEEN
from vmr_zoo.reports.markup import latex_text, markdown_grid, markdown_text, one_line
from vmr_zoo.reports.paper.description import Description, Row

_MARKS = {"†": r"\dagger", "‡": r"\ddagger", "§": r"\S", "¶": r"\P"}
_HEADINGS = {
    "mAP": ("mAP", "Avg."),
    "HL-mAP": ("Highlights", "mAP"),
    "HL-Hit1": ("Highlights", "HIT@1"),
    "parameters": ("", "Parameters"),
    "minutes": ("", "Training (min)"),
    "latency-ms": ("", "Latency (ms)"),
    "memory-MB": ("", "Memory (MB)"),
}


class _Cell(NamedTuple):
    text: str
    deviation: str = ""
    mark: str = ""
    bold: bool = False

    @property
    def suffix(self) -> str:
        return self.mark + (self.deviation and f" ± {self.deviation}")


class _Layout(NamedTuple):
    """What all formats show, in plain text."""

    columns: list[tuple[str, str]]  # Data set and metric.
    groups: list[tuple[str, list[tuple[Row, list[_Cell]]]]]  # A row's first cell is its name.
    notes: dict[str, str]  # By their marks.


def _layout(table: pd.DataFrame, description: Description) -> _Layout:
    rows, sources = description.rows, dict.fromkeys(x.source for x in description.rows if x.cited)
    notes = {x: f"Cited from {one_line(x).rstrip('.')}." for x in sources}
    notes |= {x: f"{x.capitalize()}." for column in table if column[1] == "note" for x in table[column] if x}
    marks = {x: [*_MARKS][n % len(_MARKS)] * (1 + n // len(_MARKS)) for n, x in enumerate(notes)}
    columns = [(name, metric) for name, x in description.datasets.items() for metric in x.metrics]
    names = [_Cell(one_line(x.name), mark="" if x.results else marks[x.source]) for x in rows]
    cells = zip(names, *(_column(table, description, *x, marks) for x in columns), strict=True)
    lines = zip(rows, map(list, cells), strict=True)
    groups = [(one_line(name), [*x]) for name, x in groupby(lines, key=lambda line: line[0].group)]
    return _Layout(columns, groups, {marks[x]: note for x, note in notes.items()})


def _column(
    table: pd.DataFrame, description: Description, dataset: str, metric: str, marks: dict[str, str]
) -> Iterator[_Cell]:
    """The best is the highest score or the lowest cost as printed, among at least two. All that tie are bold.

    A score on training videos is no rival. Where cited scores meet scores on a part of the split, none is the best.
    """
    notes = table[dataset].get("note", [""] * len(table)) if metric not in COSTS else [""] * len(table)
    style, own = description.style, table[dataset].reset_index(drop=True)
    form = COSTS.get(metric, f".{style.decimals}f")
    printed = own[metric].map(lambda x: float(format(x, form.lstrip(",")))).mask([SEEN in x for x in notes])
    rivals = printed.groupby([x.group if style.bold == "group" else "" for x in description.rows])
    best = (printed == rivals.transform("min" if metric in COSTS else "max")) & (rivals.transform("count") > 1)
    if any(PART in x for x in notes) and any(metric in x.cited.get(dataset, ()) for x in description.rows):
        best &= False
    deviations = own.reindex(columns=[f"{metric} sd"]).squeeze(axis=1)
    for row, mean, deviation, is_best, note in zip(description.rows, own[metric], deviations, best, notes, strict=True):
        spread = format(deviation, form) if style.deviations and pd.notna(deviation) else ""
        is_mixed = row.results and dataset in row.cited  # Its name cannot carry the source's mark.
        mark = marks[row.source] if is_mixed else marks.get(note, "")
        yield (
            _Cell("\N{EN DASH}")
            if pd.isna(mean)
            else _Cell(format(mean, form), spread, mark, is_best and style.bold != "none")
        )


def terminal(table: pd.DataFrame, description: Description) -> str:
    columns, groups, notes = _layout(table, description)
    lines = []
    for group, rows in groups:
        lines += [[Text(group, "italic")]] * bool(group)
        lines += [[Text.assemble((x.text, "bold" * x.bold), x.suffix) for x in cells] for _, cells in rows]
    titles = [
        f"{name * first}\n{title(metric)}" for (name, metric), first in zip(columns, _starts(columns), strict=True)
    ]
    grid = terminal_grid(["\nMethod", *titles], lines, left={0})
    caption = description.style.caption and f"{one_line(description.style.caption)}\n"
    return caption + grid + "".join(f"{mark} {note}\n" for mark, note in notes.items())


def _starts(columns: list[tuple[str, str]]) -> list[bool]:
    return [index == 0 or name != columns[index - 1][0] for index, (name, _) in enumerate(columns)]


def markdown(table: pd.DataFrame, description: Description) -> str:
    def text(cell: _Cell) -> str:
        return (f"**{cell.text}**" if cell.bold else markdown_text(cell.text)) + cell.suffix

    columns, groups, notes = _layout(table, description)
    lines = []
    for group, rows in groups:
        lines += [[f"*{markdown_text(group)}*", *[""] * len(columns)]] * bool(group)
        lines += [[*map(text, cells)] for _, cells in rows]
    named = len(description.datasets) > 1 or not description.style.caption
    grid = markdown_grid(
        ["Method", *(markdown_text(f"{name * named} {title(metric)}") for name, metric in columns)], lines
    )
    caption = description.style.caption and f"**Table:** {markdown_text(description.style.caption)}\n\n"
    return caption + grid + "".join(f"\n{mark} {markdown_text(note)}\n" for mark, note in notes.items())


def csv(table: pd.DataFrame, description: Description) -> str:
    flat = table.set_axis([inert(" ".join(x)) for x in table.columns], axis=1).reset_index()
    flat = flat.map(lambda x: inert(x) if isinstance(x, str) else x)
    return flat.to_csv(index=False, float_format="%.10g", lineterminator="\n")


def latex(table: pd.DataFrame, description: Description) -> str:
    """A whole float. pandas writes the tabular; it has no way to add a `cmidrule`, or a group's heading."""
    (columns, groups, notes), style = _layout(table, description), description.style
    grid = pd.DataFrame([_latex_row(row, cells) for _, rows in groups for row, cells in rows])
    tabular = grid.style.hide().hide(axis=1).to_latex(column_format="l" + "c" * len(columns), hrules=True).splitlines()
    rows_left = iter(tabular[-2 - len(grid) : -2])
    body = []
    for group, rows in groups:
        heading = rf"\multicolumn{{{1 + len(columns)}}}{{l}}{{\textit{{{latex_text(group)}}}}} \\"
        body += [r"\midrule", *[heading] * bool(group)]
        body += [next(rows_left) for _ in rows]
    # Outside the tabular, so that a long one wraps, and does not stretch the last column.
    footnotes = [rf"{{\footnotesize {_latex_mark(x)}\,{latex_text(y)}\par}}" for x, y in notes.items()]
    environment = "table*" if style.wide else "table"
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        rf"\begin{{{environment}}}[t]",
        r"\centering",
        *[rf"\caption{{{latex_text(style.caption)}}}"] * bool(style.caption),
        *[rf"\label{{{style.label}}}"] * bool(style.label),
        *[r"\smallskip"] * bool(style.caption),
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{% It shrinks only if it is too wide.",
        *[*tabular[:2], *_latex_header(columns), *body, tabular[-2], tabular[-1] + "}"],
        *[r"\par\smallskip"] * bool(notes),
        *footnotes,
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def _latex_row(row: Row, cells: list[_Cell]) -> list[str]:
    (name, _, mark, _), *scores = cells
    texts = [
        (f"{{{name}}}" if row.latex else latex_text(name)) + _latex_mark(mark) + (row.cite and rf"~\cite{{{row.cite}}}")
    ]
    for text, deviation, mark, bold in scores:
        spread = deviation and rf"\,{{\scriptsize$\pm${deviation}}}"
        texts.append((rf"\textbf{{{text}}}" if bold else latex_text(text)) + _latex_mark(mark) + spread)
    return texts


def _latex_mark(mark: str) -> str:
    return mark and f"$^{{{''.join(_MARKS[x] for x in mark)}}}$"


def _latex_header(columns: list[tuple[str, str]]) -> Iterator[str]:
    """Each data set over its families of metrics, and each family over its members."""
    headings: list[tuple[str, ...]] = []
    for (dataset, family), members in groupby(columns, key=lambda x: (x[0], _heading(x[1])[0])):
        metrics = [metric for _, metric in members]
        lone = len(metrics) == 1 and family and family != "Highlights"
        headings += [(dataset, "", title(*metrics))] if lone else [(dataset, family, _heading(x)[1]) for x in metrics]
    for level in (0, 1) if any(family for _, family, _ in headings) else (0,):
        spans = [(key[-1], len([*x])) for key, x in groupby(x[: level + 1] for x in headings)]
        yield " & ".join(["", *(rf"\multicolumn{{{n}}}{{c}}{{{latex_text(x)}}}" for x, n in spans)]) + r" \\"
        ends = accumulate(count for _, count in spans)
        yield " ".join(
            rf"\cmidrule(lr){{{end - n + 2}-{end + 1}}}" for (x, n), end in zip(spans, ends, strict=True) if x
        )
    yield " & ".join(["Method", *(latex_text(x[-1]) for x in headings)]) + r" \\"


def _heading(metric: str) -> tuple[str, str]:
    """Its family, if it has one, and its name within that."""
    if metric in _HEADINGS:
        return _HEADINGS[metric]
    if (parts := name_parts(metric))[1]:
        return parts[0], parts[2]
    match = re.fullmatch(r"(R1|R5|mAP)(?:(@.+)|-(.+))", metric)
    return (match[1], match[2] or match[3]) if match else ("", metric)


FORMATS: dict[str, Callable[[pd.DataFrame, Description], str]] = {
    "terminal": terminal,
    "markdown": markdown,
    "csv": csv,
    "latex": latex,
}
