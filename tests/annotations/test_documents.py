import json

import pytest

from vmr_zoo import InputError
from vmr_zoo.annotations import read_annotations
from vmr_zoo.types import Annotation

VIDEO = {"sentences": ["He sits.", " He stands."], "timestamps": [[0, 4.5], [9, 7]]}
FORMS = {
    "activitynet": {"00607": VIDEO | {"duration": 8}},
    "charades-cd": {"00607": VIDEO | {"video_duration": 8, "decode_fps": 16.0}},
    "cnm": [["00607", 8, [0, 4.5], "He sits."], ["00607", 8, [9, 7], " He stands."]],
}


@pytest.fixture
def read(tmp_path):
    def read(document, encoding="utf-8"):
        path = tmp_path / "labels.json"
        path.write_text(document if isinstance(document, str) else json.dumps(document, indent=1), encoding)
        return read_annotations(path)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_records(form, encoding, read):
    assert read(FORMS[form], encoding) == [
        Annotation("00607_0", "00607", "He sits.", 8, ((0, 4.5),)),
        Annotation("00607_1", "00607", "He stands.", 8, ((9, 7),)),
    ]


@pytest.mark.parametrize("document", [{"v": {"duration": 8, "sentences": ["He sits."]}}, [["v", 8, None, "He sits."]]])
def test_windows_may_be_left_out(document, read):
    assert read(document) == [Annotation("v_0", "v", "He sits.", 8, ())]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"v": VIDEO}, 'video v: "duration" is missing'),
        ({"v": VIDEO | {"duration": 8, "timestamps": [[0, 1]]}}, "video v: it has 2 sentences but 1 timestamps"),
        ([FORMS["cnm"][0], ["v", 8, "He sits."]], r"entry 2: expected \[vid, duration"),
        ([["v", 0, [0, 1], "He sits."]], "entry 1: the duration must be positive"),
        ('{"qid": 1}\n{"qid": 2}\n', r"name it \.jsonl"),
        ({}, "no queries"),
    ],
)
def test_a_bad_entry_is_named(document, message, read):
    with pytest.raises(InputError, match=rf"labels\.json.*{message}"):
        read(document)


@pytest.mark.realdata
@pytest.mark.parametrize(
    ("name", "count"),
    [
        *[("activitynet/train", 37421), ("activitynet/val_1", 17505), ("activitynet/val_2", 17031)],
        *[("charades-cnm/train", 10602), ("charades-cnm/test", 3158)],
    ],
)
def test_the_published_files_have_their_known_counts(name, count, real_data):
    records = read_annotations(real_data / f"annotations/{name}.json")
    assert len({record.qid for record in records}) == count


@pytest.mark.realdata
def test_charades_cd_is_charades_sta_split_anew(real_data):
    def moments(pattern):
        records = [x for path in real_data.glob(pattern) for x in read_annotations(path)]
        return sorted((x.vid, *sorted(x.windows[0])) for x in records)  # Charades-CD turned the reversed spans round.

    assert moments("annotations/charades-cd/*.json") == moments("annotations/charades/charades_sta_*.txt") != []
