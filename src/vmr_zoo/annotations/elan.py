"""ELAN's `.eaf` files, and the tables that it exports. Each annotation is a query, with its `tier` as a field."""

import math
import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError

from vmr_zoo.annotations.names import FLAG, Names, UnreadFields, plain, quoted, require_names, video_names
from vmr_zoo.annotations.nested import KEY
from vmr_zoo.annotations.rows import located, numbers
from vmr_zoo.annotations.sheets import ELAN_TIMES, Sheet
from vmr_zoo.annotations.times import decimal_marks, seconds
from vmr_zoo.errors import InputError, require
from vmr_zoo.files import read_text
from vmr_zoo.types import Annotation

_TIME_COLUMN = re.compile(r"(begintime|endtime|duration)(ss\.msec|hh:mm:ss\.ms|msec|pal|ntsc).*")


def read_eaf(path: Path, names: Names, unread_fields: UnreadFields) -> list[Annotation]:
    """The video is the first that the file links to. An annotation of a dependent tier has its parent's times."""
    root = _document(path)
    media = root.findall("HEADER/MEDIA_DESCRIPTOR")
    shown = next((x.attrib for x in sorted(media, key=lambda x: "audio" in x.get("MIME_TYPE", ""))), {})
    url = unquote(shown.get("MEDIA_URL") or shown.get("RELATIVE_MEDIA_URL") or path.name)
    vid = Path(url.replace("\\", "/")).stem
    with located(path, ""):
        windows = _windows(root, _milliseconds(shown.get("TIME_ORIGIN", "0")))

    records: list[Annotation] = []
    tiers = [x.get("TIER_ID", "") for x in root.iterfind("TIER")]
    require(names.keys() <= {"query"}, f"In {path}, label_names can only name a tier as query.")
    require_names(path, names, [*tiers, KEY], f"Its tiers are {quoted(tiers)}.")
    for tier in (x for x in root.iterfind("TIER") if names.get("query", KEY) in (KEY, x.get("TIER_ID"))):
        for annotation in tier.iterfind("ANNOTATION/*"):
            name, query = annotation.get("ANNOTATION_ID", ""), " ".join(annotation.findtext("*", "").split())
            if query and (window := windows.get(name)):
                fields = {"tier": tier.get("TIER_ID", "")}
                records.append(Annotation(f"{vid}_{name}", vid, query, math.nan, (window,), fields=fields))
            else:
                unread_fields.left_out["have no times of their own" if query else "have no sentence"].append(name)
    if not names and len(read := sorted({x.fields["tier"] for x in records})) > 1:
        unread_fields.notes.append(f"In {path}, {quoted(read)} are read as tiers. Name one as query with {FLAG}.")
    return records


def _document(path: Path) -> Element:
    from defusedxml import DefusedXmlException, ElementTree

    try:
        root = ElementTree.fromstring(read_text(path).lstrip(), forbid_dtd=True)
    except DefusedXmlException:
        raise InputError(f"{path} has a DOCTYPE, which is not read. Delete it, or save the file with ELAN.") from None
    except ParseError as error:
        raise InputError(f"{path} is not valid XML ({error}). Save it again with ELAN.") from None
    require(root.tag == "ANNOTATION_DOCUMENT", f"{path} is XML, but no ANNOTATION_DOCUMENT of ELAN.")
    for unit in (x.get("TIME_UNITS", "milliseconds") for x in root.iterfind("HEADER")):
        require(unit == "milliseconds", f"{path} counts in {unit!r:.40}. Save it with ELAN, which writes milliseconds.")
    ids = Counter(x.get("ANNOTATION_ID") for x in root.iterfind("TIER/ANNOTATION/*"))
    ids.update(f"slot {x.get('TIME_SLOT_ID')}" for x in root.iterfind("TIME_ORDER/TIME_SLOT"))
    for name, count in ids.most_common(1):
        require(count == 1, f"{path} uses the id {name!r:.40} {count} times. Give each its own.")
    return root


def _windows(root: Element, origin: int) -> dict[str, tuple[float, float]]:
    """By annotation. `origin` is the time of the video at which ELAN's clock starts."""
    slots = {x.get("TIME_SLOT_ID"): x.get("TIME_VALUE") for x in root.iterfind("TIME_ORDER/TIME_SLOT")}
    windows = {}
    for x in root.iterfind("TIER/ANNOTATION/ALIGNABLE_ANNOTATION"):
        name, ends = x.get("ANNOTATION_ID", ""), (x.get("TIME_SLOT_REF1"), x.get("TIME_SLOT_REF2"))
        require(all(end in slots for end in ends), f"the annotation {name!r:.40} names a time slot that is missing.")
        if len(times := [origin + _milliseconds(time) for end in ends if (time := slots[end]) is not None]) == 2:
            require(times[0] <= times[1], f"the annotation {name!r:.40} ends before it starts.")
            windows[name] = times[0] / 1000, times[1] / 1000
    children: dict[str, list[str]] = {}
    for tier in root.iterfind("TIER"):
        links = [(x.get("ANNOTATION_REF", ""), x.get("ANNOTATION_ID", "")) for x in tier.iterfind("*/REF_ANNOTATION")]
        parts = Counter(parent for parent, _ in links)  # Several divide their parent, at times that are not known.
        for parent, name in (x for x in links if parts[x[0]] == 1):
            children.setdefault(parent, []).append(name)
    for parent in (timed := [*windows]):
        windows |= dict.fromkeys(children.get(parent, ()), windows[parent])
        timed += children.pop(parent, ())
    return windows


def _milliseconds(text: str) -> int:
    require(bool(re.fullmatch(r"-?\d{1,12}", text.strip())), f"expected whole milliseconds, but got {text!r:.40}.")
    return int(text)


def export_times(header: list[str]) -> dict[str, str]:
    """The columns of start and end, if the table is one of ELAN's."""
    columns = {plain(x): x for x in header}
    pairs = ({"start": columns[a], "end": columns[b]} for a, b in ELAN_TIMES if a in columns and b in columns)
    return next(pairs, {})


def is_export_time(column: str) -> bool:
    """ELAN gives each time in several forms, and the moment's duration."""
    return bool(_TIME_COLUMN.fullmatch(plain(column)))


def read_export(path: Path, sheet: Sheet, names: Names) -> list[Annotation]:
    """A table with a column for each tier. The video is that of its `File` column, or else has the table's name."""
    columns = {plain(x): x for x in sheet.header}
    source = names.get("vid") or columns.get("vid") or columns.get("file") or columns.get("filepath")
    others = [x for x in sheet.header if not is_export_time(x) and x != source and plain(x) not in ("file", "filepath")]
    rows = {number: dict(zip(sheet.header, map(str.strip, row), strict=True)) for number, row in sheet.rows.items()}

    def file(cells: dict[str, str]) -> str:
        """Its path tells apart two of one name."""
        name, whole = cells[source] if source else path.stem, cells.get(columns.get("filepath", ""), "")
        return whole if name.endswith(".eaf") and whole.endswith(name) else name

    vids = video_names(map(file, rows.values()), ".eaf")
    chosen = names.get("query") or columns.get("query")
    tiers = [chosen] if chosen and chosen != KEY else sorted(others)
    require(
        len(tiers) < 2 or chosen == KEY,
        f"In {path}, each of {quoted(tiers)} may be a tier. Name one as query with {FLAG}, or {KEY} for all.",
    )
    require(len({*tiers}) == len(tiers), f"{path} has two columns of one name among {quoted(tiers)}. Keep one.")
    times = names["start"], names["end"]
    marks = decimal_marks((cells[x] for cells in rows.values() for x in times), "")
    records = []
    seen: Counter[str] = Counter()
    for number, cells in rows.items():
        for tier in (x for x in tiers if cells[x]):
            with located(path, f"row {number}"):
                vid = vids[file(cells)]
                require(bool(vid), f"{source} is empty. Fill it in on every row.")
                start, end = numbers([seconds(cells[x], marks) for x in times], "start and end")
                require(start <= end, f"it ends at {end:g}, before it starts at {start:g}.")
            qid, fields = f"{vid}_{seen[vid]}", {"tier": tier}
            records.append(
                Annotation(qid, vid, " ".join(cells[tier].split()), math.nan, ((start, end),), fields=fields)
            )
            seen[vid] += 1
    return records
