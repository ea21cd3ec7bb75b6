"""The label file to which the page saves moments, and which `extract` reads."""

import json
from pathlib import Path
from typing import Any

from vmr_zoo.errors import InputError, require
from vmr_zoo.files import atomic, make_folder, numbered_lines, parse_json

_SAME_MOMENT = 0.5  # The share of the shorter of two windows that they have in common.


class LabelFile:
    """JSON Lines in the form of QVHighlights. Lines that a save does not concern stay as they are."""

    def __init__(self, path: Path) -> None:
        require(path.suffix.lower() == ".jsonl", f"Labels are saved as JSON Lines, so {path} must end in .jsonl.")
        self.path = path
        self._read()

    def __len__(self) -> int:
        return sum(len(row["relevant_windows"]) for _, row in self._read())

    def add(self, vid: str, query: str, duration: float, start: float, end: float) -> None:
        """A query may have several windows in a video. One that is saved again, with other ends, is replaced."""
        lines = self._read()
        same = (n for n, (_, row) in enumerate(lines) if (row["vid"], row["query"]) == (vid, query))
        if (number := next(same, len(lines))) == len(lines):
            qid = 1 + max((int(x) for _, row in lines if (x := str(row["qid"])).isdecimal()), default=-1)
            lines.append(("", {"qid": qid, "vid": vid, "query": query, "duration": duration, "relevant_windows": []}))
        row = lines[number][1]
        others = [
            [a, b]
            for a, b in row["relevant_windows"]
            if min(b, end) - max(a, start) < _SAME_MOMENT * min(b - a, end - start)
        ]
        lines[number] = json.dumps(row | {"relevant_windows": sorted([*others, [start, end]])}), row
        target = self.path.resolve()  # A link stays a link.
        make_folder(target.parent)
        with atomic(target) as draft:
            draft.write_text("".join(f"{text}\n" for text, _ in lines), "utf-8")

    def _read(self) -> list[tuple[str, dict[str, Any]]]:
        return [(text, self._parse(n, text)) for n, text in numbered_lines(self.path)] if self.path.exists() else []

    def _parse(self, number: int, text: str) -> dict[str, Any]:
        try:
            row = parse_json(text)
            is_label = {"qid", "vid", "query"} <= row.keys() and all(b - a >= 0 for a, b in row["relevant_windows"])
        except (ValueError, TypeError, KeyError, AttributeError):
            is_label = False
        if not is_label:
            raise InputError(
                f"{self.path}, line {number}: not a label with qid, vid, query and relevant_windows. "
                "Mend it, or name another file with --labels."
            )
        return row
