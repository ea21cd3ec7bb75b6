"""Changes to a split's records: repair for training, holding out, and shuffling as a control."""

import logging
import random
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256

from vmr_zoo.errors import require
from vmr_zoo.types import Annotation

log = logging.getLogger(__name__)


def repaired(records: Sequence[Annotation]) -> list[Annotation]:
    """Cut windows to their video; drop those that are then empty or reversed, and queries left with none."""
    kept, cut, dropped = [], 0, 0
    for record in records:
        windows = []
        for published in record.windows:
            start, end = max(published[0], 0.0), min(published[1], record.duration)
            if start < end:
                windows.append((start, end))
                cut += (start, end) != published
            else:
                dropped += 1
        if windows:
            kept.append(replace(record, windows=tuple(windows)))
    if cut or dropped or len(kept) < len(records):
        log.warning(
            f"Training labels: {cut} windows cut to their video, {dropped} empty or reversed ones dropped, "
            f"{len(records) - len(kept)} queries left out for having none."
        )
    return kept


def hold_out(records: Sequence[Annotation], share: float) -> tuple[list[Annotation], list[Annotation]]:
    """Split by video into (rest, held out). The choice depends on the video ids alone, not on a seed."""
    vids = sorted({record.vid for record in records}, key=lambda vid: sha256(vid.encode()).digest())
    held = set(vids[: max(1, round(share * len(vids)))])
    return [x for x in records if x.vid not in held], [x for x in records if x.vid in held]


def of_other_videos(records: Sequence[Annotation], seed: int) -> list[Annotation]:
    """For each record, one about another video."""
    require(len({record.vid for record in records}) > 1, "Shuffling needs more than one video.")
    rng = random.Random(seed)
    drawn = rng.sample(records, len(records))
    for index, record in enumerate(records):
        while drawn[index].vid == record.vid:
            drawn[index] = rng.choice(records)
    return drawn
