"""What each answer of a prediction file was read as."""

import csv
import io
from collections.abc import Iterable

from vmr_zoo.files import inert, printable
from vmr_zoo.types import Answer


def readings_csv(answers: Iterable[Answer]) -> str:
    """One line for each. The times are in the file's own unit, or in the `unit` that the answer states."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["qid", "vid", "query", "moments", "unit", "flaw", "text"])
    for x in answers:
        moments = "; ".join(f"{start:.10g} to {end:.10g}" for start, end, _ in x.moments)
        flaw = "unreadable" if x.is_unreadable else "reversed" if x.is_reversed else ""
        cells = str(x.qid), x.vid, x.query, moments, x.reading.unit, flaw, x.reading.text
        writer.writerow(inert(printable(cell or "")) for cell in cells)
    return text.getvalue()
