"""Charades-STA's text files."""

import math
import re
from itertools import count
from pathlib import Path

from vmr_zoo.annotations.names import FORMS
from vmr_zoo.annotations.rows import located
from vmr_zoo.errors import InputError, require
from vmr_zoo.files import numbered_lines
from vmr_zoo.types import Annotation

_LINE = re.compile(r"(\S+)\s+(-?\d+(?:\.\d*)?)\s+(-?\d+(?:\.\d*)?)\s*##(.*)")
_TEST = re.compile(r"((?<![A-Za-z])(test|TEST)|Test)(set|ing)?(?![a-z])")  # As a word: not in "latest".
_FIRST_TEST_QID = 12404
UNNUMBERED = "line"
"""With its line's number, the id of a query that the releases of text features leave out."""


def read_charades_sta(path: Path, need_durations: bool) -> list[Annotation]:
    """Read lines of `VID start end##sentence`, with the durations of the Charades CSVs in the same folder.

    The lines have no ids. They get those that Lighthouse's text features are filed under: train counts from
    0 and test from 12404, and a reversed span, which that release leaves out, takes no number.
    """
    lines = list(numbered_lines(path))
    durations = _durations(path) if need_durations and any("##" in line for _, line in lines) else {}
    qids = count(_FIRST_TEST_QID if _TEST.search(path.stem) else 0)
    records: list[Annotation] = []
    for number, line in lines:
        with located(path, f"line {number}"):
            if not (match := _LINE.fullmatch(line)):
                others = "" if records else f" Name a table .csv or .tsv, and give it a header. {FORMS}"
                raise InputError(f"expected 'VID start end##sentence', but got {line!r:.60}.{others}")
            vid, start, end = match[1], float(match[2]), float(match[3])
            known = not need_durations or durations.get(vid, 0) > 0
            require(known, f"no Charades_v1_*.csv beside it gives the length of {vid}.")
        qid = next(qids) if start < end else f"{UNNUMBERED}{number}"
        records.append(Annotation(qid, vid, match[4].strip(), durations.get(vid, math.nan), ((start, end),)))
    return records


def _durations(labels: Path) -> dict[str, float]:
    import pandas as pd

    tables = sorted(labels.parent.glob("Charades_v1_*.csv"))
    require(
        bool(tables),
        f"{labels} gives no durations. Put Charades_v1_train.csv and Charades_v1_test.csv beside it; they "
        "are among the annotations at https://prior.allenai.org/projects/charades.",
    )
    durations: dict[str, float] = {}
    for path in tables:
        try:
            # Ids such as 00607 and 50E06 must stay text.
            table = pd.read_csv(path, usecols=["id", "length"], dtype=str, keep_default_na=False)
            durations.update(
                (vid, float(length)) for vid, length in zip(table["id"], table["length"], strict=True) if vid
            )
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read the columns id and length of {path}: {error}") from None
    return durations
