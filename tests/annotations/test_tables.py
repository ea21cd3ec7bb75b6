import csv
import json
import math
import random
import re
from datetime import datetime, time, timedelta
from zipfile import ZipFile

import pytest
from openpyxl import Workbook
from openpyxl.worksheet._read_only import ReadOnlyWorksheet

from vmr_zoo import InputError
from vmr_zoo.annotations import read_annotations, write_annotations
from vmr_zoo.annotations.names import UnreadFields
from vmr_zoo.annotations.sheets import read_workbook
from vmr_zoo.types import Annotation

EXPECTED = [
    Annotation("01", "00607", "sits, then stands", 3700.5, ((1.25, 83.5), (90, 3661))),
    Annotation("2", "50E06", 'says "NA"', 20, ((0, 7),)),
    Annotation("NA", "NA", "café; thé", 9, ()),
]
CLEAN = '''qid,vid,query,start,end,duration
01,00607,"sits, then stands",1.25,83.5,3700.5
2,50E06,"says ""NA""",0,7,20
01,00607,"sits, then stands",90,3661,3700.5
NA,NA,café; thé,,,9
'''
FORMS = {
    "clean.csv": CLEAN,
    "windows.CSV": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "titled.csv": 'My "labels, 2024,,,,,\n\n' + CLEAN.replace("\n", "\n,,,,,\n\n"),
    "clock.csv": CLEAN.replace("83.5", "1:23.5").replace("90,3661", "00:01:30,1:01:01"),
    "spaced.csv": CLEAN.replace("qid,vid,query,start,end", "Query ID, Vid ,Query,Start (s), END (sec.)").replace(
        ",0,7", ", 0 , 7"
    ),
    "german.csv": '''sep=;
Query;Notes;Start;End;Duration;vid;qid
sits, then stands;x;1,250;1:23,5;3.700,5;00607;01
"says ""NA""";;0;7,0;20;50E06;2
sits, then stands;;90;3661;;00607;01
"café; thé";;;;9;NA;NA
''',
    "tabs.tsv": "\n".join("\t".join(row) for row in csv.reader(CLEAN.splitlines())),
}


@pytest.fixture
def read(tmp_path):
    def run(text, name="labels.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return read_annotations(tmp_path / name)

    return run


@pytest.fixture
def read_cells(tmp_path):
    """A cell is a value, or a value and its format."""

    def run(*rows):
        book = Workbook()
        book.active.append(["Notes"])
        sheet = book.create_sheet("labels")
        for number, row in enumerate([["A title"], [], *rows], start=1):
            for column, cell in enumerate(row, start=1):
                value, form = cell if isinstance(cell, tuple) else (cell, "General")
                sheet.cell(number, column, value).number_format = form
        book.save(tmp_path / "labels.xlsx")
        return read_annotations(tmp_path / "labels.xlsx")

    return run


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_records(name, read):
    assert read(FORMS[name], name) == EXPECTED


def test_a_workbook_gives_them_too(read_cells):
    assert (
        read_cells(
            ["qid", "Vid", "query", "start", "end", "duration", "day"],
            [
                "01",
                (607, "00000"),
                "sits, then stands",
                1.25,
                (time(0, 1, 23, 500000), "mm:ss.0"),
                3700.5,
                datetime.now(),
            ],
            [2, "50E06", 'says "NA"', 0, 7, "20"],
            [],
            ["01", "00607", "sits, then stands", "1:30", (timedelta(seconds=3661), "[h]:mm:ss")],
            ["NA", "NA", "café; thé", None, None, 9],
        )
        == EXPECTED
    )


def test_without_qids_each_row_is_a_query(read):
    first, second = read("vid,query,start,end\na,q,1,2\na,q,3,4\n")
    assert (first.qid, second.qid, second.windows) == ("a_0", "a_1", ((3, 4),)) and math.isnan(first.duration)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,a,q,1,2,9\n\n2,a,sits, stands,1,2,9", "row 5: more cells than the header"),
        ('1,a,"q,1,2,9', "quote is left open"),
        ('1,a,q,"1,234",2000,3000', "row 3: 1,234 could be 1234 or just over 1"),
        ('1,a,q,"0,5",1.234,3000', "row 3: 1.234 could be"),
        ("1,a,q,1:75,200,300", "'1:75' is not a time"),
        ("1,a,q,nan,2,3", "'nan' is not a time"),
        ("1,a,q,1,1e999,3", "finite"),
        ("1,a,q,5,2,9", "ends at 2, before it starts at 5"),
        ("1,a,q,5,,9", "both start and end"),
        ("1,,q,1,2,9", "vid is empty"),
        ("1,a,q,1,2,9\n1,a,other,3,4,9", "row 4: qid 1 has the query 'q' on an earlier row"),
        ("1,a,q,1,2,1\n2,a,r,3,7,4", "whole video's length"),
        ("1,a,q,10,15,5\n2,b,r,20,28,8", "whole video's length"),
        ('1,a,"q,1,2,9\n2,b,r,3,4,9\n3,c,"s,5,6,9', "row 3: a quote is left open"),
        ('1,a,",1,2,9\n2,b,",3,4,9', "row 3: a quote is left open"),
        ("", "no queries"),
    ],
)
def test_a_mistake_is_named_with_its_row(rows, message, read):
    with pytest.raises(InputError, match=rf"labels\.csv.*{message}"):
        read("Title\nqid,vid,query,start,end,duration\n" + rows)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("film,words", "no header row.* --label_names"),
        ("vid,query,start,until", "none named end"),
        ("vid,query,start_ms,end_ms", "none named start"),
        ("vid,query,from,until", "from, but none named start"),
        ("vid,query,Query", "two columns named query"),
    ],
)
def test_a_wrong_header_is_named(header, message, read):
    with pytest.raises(InputError, match=message):
        read(f"{header}\na,q\n")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["a", "q", (time(1, 23), "h:mm"), 9999], "may have been typed as minutes and seconds"),
        (["a", "q", 0, (timedelta(hours=25, minutes=30), "[h]:mm:ss")], "may have been typed as minutes"),
        (["a", "q", (datetime(2024, 5, 1), "d.mmm"), 9], "made a date of start"),
        ([(5e7, "0.00E+00"), "q", 0, 9], "made the number 5e.07 of a vid"),
        (["a", "q", 0, (time(1, 23), "mm:ss")], "may have been typed as minutes"),
        (["a", "q", 0, (83 / 86400, "0")], "may be a fraction of a day"),
        ([7234567890123456789, "q", 0, 9], "made the number"),
        (["a", "q", "=60+23", "=60+30"], "start is a formula with no stored result"),
        (["#N/A", "q", 0, 9], "vid is the error #N/A"),
    ],
)
def test_what_a_spreadsheet_mangled_is_refused(row, message, read_cells):
    with pytest.raises(InputError, match=f"row 4: .*{message}"):
        read_cells(["vid", "query", "start", "end"], row)


@pytest.mark.parametrize(("name", "delimiter"), [("a.tsv", "\t"), ("a.csv", ",")])
@pytest.mark.parametrize(
    ("cell", "query"),
    [
        ('"Stop" sign is shown', '"Stop" sign is shown'),
        ('"Stop" or "go"', '"Stop" or "go"'),
        ('it says "Stop"', 'it says "Stop"'),
        ('"""Stop"" sign"', '"Stop" sign'),
        ('"stop, ""go"" on" ', 'stop, "go" on'),
    ],
)
def test_a_sentence_keeps_its_quotes(cell, query, name, delimiter, read):
    rows = [["vid", "query", "start", "end"], ["a", cell, "1", "5"]]
    (record,) = read("\n".join(map(delimiter.join, rows)), name)
    assert (record.query, record.windows) == (query, ((1, 5),))


@pytest.mark.parametrize(
    "text",
    [
        "vid,query,start,end,duration,notes\na,door,3,5,9,60\nb,cat,2,8,60,",
        "vid,query,start,end,duration,who,when\na,door,3,5,9,5,60\nb,cat,2,8,60,Ann,today",
        "vid,start,end,query,notes\na,3,5,9,door",
    ],
)
def test_a_decimal_comma_that_shifts_the_cells_is_refused(text, read):
    with pytest.raises(InputError, match=r"row 2: .* 3,5 may be one time.*Write 3\.5"):
        read(text)


@pytest.mark.parametrize("column", ["rating\na,door,3,5,9,60\nb,cat,2,8,60,", "notes\na,door,3,5,9,2"])
def test_a_number_beside_the_times_is_not_taken_for_a_shift(column, read):
    assert read(f"vid,query,start,end,duration,{column}")[0].windows == ((3, 5),)


def test_excels_unicode_export_is_read_and_its_code_page_is_refused(read_file):
    assert read_file("a.csv", FORMS["tabs.tsv"], "utf-16")[0] == EXPECTED
    with pytest.raises(InputError, match=r"a\.csv is not UTF-8 text.*CSV UTF-8"):
        read_file("a.csv", CLEAN, "cp1252")


def workbook(path, formatted=(), **sheets):
    book = Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for place in formatted:
            sheet[place].number_format = "0.00"
    book.save(path)
    return path


def test_formatting_in_far_cells_adds_no_row_and_no_column(tmp_path, monkeypatch):
    far = ["XFD1", "A1048576", *(f"XFD{n}" for n in range(3, 300))]
    path = workbook(tmp_path / "a.xlsx", far, labels=[["vid", "query", "start", "end"], ["a", "q", 1, 5]])
    made, iter_rows = {}, ReadOnlyWorksheet.iter_rows

    def watched(sheet, **options):
        rows = [*iter_rows(sheet, **options)]
        made.update({id(row): row for row in rows})
        return rows

    monkeypatch.setattr(ReadOnlyWorksheet, "iter_rows", watched)
    sheet = read_workbook(path, {}, UnreadFields())
    assert sheet.rows == {2: ["a", "q", "1", "5", "", ""], 1048576: 6 * [""]}
    assert sum(len(row) > 6 for row in made.values()) <= 50  # Those in which the header is sought.


def test_a_formula_gives_its_stored_result(tmp_path):
    rows = [["vid", "query", "start", "end"], ["a", "q", "=60+23", 90], ["b", "q", '=""', '=""']]
    with ZipFile(workbook(tmp_path / "a.xlsx", labels=rows)) as old, ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            xml = re.sub(r"60\+23</f><v ?(/>|></v>)", "60+23</f><v>83</v>", old.read(name).decode())
            new.writestr(name, xml.replace('><f>""', ' t="str"><f>""'))
    assert [x.windows for x in read_annotations(tmp_path / "b.xlsx")] == [((83, 90),), ()]


def test_a_workbooks_unread_columns_and_sheets_are_named(tmp_path, caplog):
    sheets = {"labels": [["vid", "query", "t0"], ["a", "q", 1, 5]], "more": [["video", "caption"], ["b", "r"]]}
    assert len(read_annotations(workbook(tmp_path / "a.xlsx", **sheets))) == 1
    assert "'t0', 'column 4' went unread" in caplog.text and "the sheets 'more' went unread" in caplog.text


def test_fractions_of_a_day_in_a_workbook_are_refused(read_cells):
    with pytest.raises(InputError, match="--label_unit days"):
        read_cells(["vid", "query", "start", "end", "duration"], ["a", "q", 83 / 86400, 90 / 86400, 120])


@pytest.mark.parametrize("seed", range(10))
def test_random_records_survive_every_format(seed, tmp_path):
    rng = random.Random(seed)

    def text(letters, most):
        return "".join(rng.choices(letters, k=rng.randint(1, most))).strip() or "x"

    def span():
        return tuple(sorted(rng.randrange(800000) / 100 for _ in range(2)))

    vids = [text("0123E-_.NA", 6) + str(n) for n in range(8)]
    records = [Annotation(f"{x}_0", x, text("ab é,;\t\"'#[{\\\n", 30), 8000, (span(),)) for x in vids]
    delimiter, mark = rng.choice([",.", ";,", "\t.", "\t,", ",,"])

    def spelled(x):
        clock = f"{int(x // 3600)}:{int(x // 60 % 60):02}:{x % 60:05.2f}"
        return rng.choice([f"{x:.2f}", f"{int(x // 60)}:{x % 60:05.2f}", clock]).replace(".", mark)

    with (tmp_path / "a.csv").open("w", newline="", encoding=rng.choice(["utf-8", "utf-8-sig"])) as file:
        rows = ([x.vid, x.query, *map(spelled, x.windows[0]), x.duration] for x in records)
        csv.writer(file, delimiter=delimiter).writerows([["vid", "query", "start", "end", "duration"], *rows])
    write_annotations(tmp_path / "a.jsonl", records)
    (tmp_path / "a.json").write_text(json.dumps([[x.vid, x.duration, x.windows[0], x.query] for x in records]))
    for name in ("a.csv", "a.jsonl", "a.json"):
        assert read_annotations(tmp_path / name) == records
