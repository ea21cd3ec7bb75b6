"""Times read out of video LLMs' answers."""

import math
import random

import pytest

from vmr_zoo import limits
from vmr_zoo.annotations.prose import Stated, read_times

SECONDS = {
    "12.3 - 18.0 seconds": [(12.3, 18)],
    "12.3s-18s": [(12.3, 18)],
    "12 -18 s": [(12, 18)],
    "-1.5 to 3 s": [(-1.5, 3)],
    ".5 ~ 2 sec": [(0.5, 2)],
    "4 sec. to 9 sec.": [(4, 9)],
    "The event happens in the 24.3 - 30.4 seonds.": [(24.3, 30.4)],
    "18 - 12 seconds": [(18, 12)],
    "from 1:05 to 1:12": [(65, 72)],
    "from 45 to 1:10": [(45, 70)],
    "1:05 - 1:12 minutes": [(65, 72)],
    "00:01:05.5 \u2013 00:01:12": [(65.5, 72)],
    "01:01:05,500 --> 01:01:12,000": [(3665.5, 3672)],
    "from 0:12 (12 s) to 0:18 (18 s)": [(12, 18)],
    "between 3 and 9 seconds": [(3, 9)],
    "between 1 minute and 90 seconds": [(60, 90)],
    "from the 4-second mark to about the 9-second mark": [(4, 9)],
    "1 minute 5 seconds to 1m12s": [(65, 72)],
    "from 1 hour, 2 minutes and 3 seconds until 1h3m": [(3723, 3780)],
    "from 1 to 2 minutes": [(60, 120)],
    "from 30 seconds to 2 minutes": [(30, 120)],
    "1 - 2, 5 - 8 minutes": [(60, 120), (300, 480)],
    "[1, 2] minutes": [(60, 120)],
    "1100 - 2300 ms": [(1.1, 2.3)],
    '{"start_ms": 1100, "end_ms": 2300}': [(1.1, 2.3)],
    "It starts at 4.2 seconds and ends at 9.": [(4.2, 9)],
    "It begins at 4 s and continues until 9 s.": [(4, 9)],
    "The start time for this event is 0 seconds, and the end time is 12 seconds.": [(0, 12)],
    "The start and end times are 4 and 9 seconds.": [(4, 9)],
    "The start time in the 30-second video is 4 s, and the end time is 9 s.": [(4, 9)],
    "- **Start time:** 4 s\n- **End time:** 9 s": [(4, 9)],
    "Start time (s): 4, End time (s): 9": [(4, 9)],
    '{"start_minute": 1, "end_minute": 2}': [(60, 120)],
    "He stops the car from 4 to 9 seconds and starts again at 12 seconds.": [(4, 9)],
    "He starts running between 4 and 9 seconds, and stops at 12 s.": [(4, 9)],
    """The start of the event '"Part 2" is shown' is 4 s, and its end is 9 s.""": [(4, 9)],
    "**12** - **18** seconds": [(12, 18)],
    "<12.3 seconds> - <18.0 seconds>": [(12.3, 18)],
    '```json\n[{"start_time": "00:12", "end_time": "00:18"}]\n```': [(12, 18)],
    '{"answer": "The event happens in 4 - 9 seconds"}': [(4, 9)],
    "'The event 'a man sits' happens in 4 - 9 seconds'": [(4, 9)],
    r"I first thought 1 - 2 s. $\boxed{4 \text{ to } 9 \text{ seconds}}$": [(4, 9)],
    r"It starts at \boxed{4} seconds and ends at \boxed{9} seconds.": [(4, 9)],
    "1. 20 - 25 s\n2. 4 - 9 s\n3) 20 - 25 s": [(20, 25), (4, 9)],
    "Segment 1 - 4.0 to 9.0 s": [(4, 9)],
    "\uff11\uff12\uff0e\uff15\uff0d\uff11\uff18 s": [(12.5, 18)],
    "事件发生在12秒到18秒之间。": [(12, 18)],
    "从1分5秒至1分12秒": [(65, 72)],
    "The event 'person opens 2 to 3 doors' happens in 4 - 9 seconds": [(4, 9)],
    "The event 'a man's dog waits 2 to 3 seconds' happens in 4 - 9 seconds": [(4, 9)],
    "\u201cA man waits 2 to 3 seconds\u201d is seen at 4 - 9 seconds": [(4, 9)],
    "Qwen2.5 sees 2 people in the 30-second video from 4 to 9 s.": [(4, 9)],
    "The score is 2-1, and they cheer at 4 - 9 seconds.": [(4, 9)],
    "He waves for about 2 to 3 seconds, from 4 to 7 s.": [(4, 7)],
    "It does not occur between 0 and 3 s. It occurs at 4 - 9 s.": [(4, 9)],
    "frames 120 - 270, which is 4 - 9 seconds": [(4, 9)],
    "1 to 2 s looks right.</think>4 to 9 s": [(4, 9)],
    "Maybe 1 - 2 s. Answer: 2 - 3 s. No. **Final Answer**: 4 - 9 s": [(4, 9)],
    "Maybe 1 - 2 s, but the answer is 4 - 9 s.": [(4, 9)],
    "4 - 9 s. This answer is based on the frames.": [(4, 9)],
    "Answer: 4 - 9 s\nExplanation: at 0 - 4 s he walks in.": [(4, 9)],
}
BARE = {
    "From 04 to 35.": [(4, 35)],
    "from 4 to 9 in the video": [(4, 9)],
    "The time frame: 4 - 9": [(4, 9)],
    "Start time: 0.8\nEnd time: 1.1": [(0.8, 1.1)],
    "End time: 1.1\nStart time: 0.8": [(0.8, 1.1)],
    "Start: 9, End: 4": [(9, 4)],
    "<start>4</start><end>9</end>": [(4, 9)],
    "<12.3> <18.0>": [(12.3, 18)],
    "[12.3, 18.0]": [(12.3, 18)],
    "[-1, -1]": [(-1, -1)],
    "[[1,2],[5,8]]": [(1, 2), (5, 8)],
    "[\n  [\n    1,\n    2\n  ]\n]": [(1, 2)],
    "1-2,5-8": [(1, 2), (5, 8)],
    "(3, 9)": [(3, 9)],
    r"Not [1, 2] but \boxed{3, 9}": [(3, 9)],
    'Here: {"id": 7, "start": 1, "confidence": 0.9, "end": 2}': [(1, 2)],
    '[{"end": 2, "start": 1}, {"endTime": 8, "startTime": 5}]': [(1, 2), (5, 8)],
    '{"point": [320, 240], "start": 1, "end": 2}': [(1, 2)],
    '{"description": "He waits 5 to 6 seconds", "start": 1, "end": 2}': [(1, 2)],
    "<think>1 to 2 s?</think><answer>4 to 9</answer> or 5 to 6": [(4, 9)],
    "<think>1 to 2 s? <answer>4 to 9</answer>": [(4, 9)],
}
OTHER_UNITS = {
    "from 10% to 25%": "percent",
    "10 - 25 percent": "percent",
    "frames 10 to 25": "frames",
    "from frame 10 to frame 25": "frames",
    "in the frames from 10 to 25": "frames",
    "10-25 frames": "frames",
    '{"start_frame": 10, "end_frame": 25}': "frames",
}
NO_MOMENT = [
    "The event does not occur in the video.",
    "It doesn't happen in this 30-second video.",
    "The event 'a man waits 2 to 3 seconds' is not present.",
    "The video does not show a door.",
    "No relevant moment",
    "[]",
    '```json\n{"segments": []}\n```',
    "<think>Is it 1 to 2 s?</think><answer>There is no such event.</answer>",
]
UNREADABLE = [
    "",
    "I cannot tell",
    "I cannot tell, but it may not occur.",
    "It does not occur between 0 and 10 seconds.",
    "He is not present at first, and sits down later.",
    "It happens near the end ().",
    "It starts at 4 s and ends 5 seconds later.",
    "It is not present between 0 and 30 seconds.",
    "It happens at 12 seconds.",
    "It starts at 4 seconds and lasts for 5 seconds.",
    "It starts with person 2 and ends with person 3.",
    "The event 'a child counts from 1 to 10' happens at 4 seconds.",
    "There are 2 to 3 people.",
    "I see 2 people at 12 seconds of the 30-second video.",
    "At 4 seconds and 9 seconds.",
    "- 4 s\n- 9 s",
    "12.3 18.0",
    "[10, 20, 30, 40]",
    "2024-01-05",
    "1.2.3 - 4",
    "0:75 - 0:80",
    "12,5 - 18,5 seconds",
    "from 10% to 25 seconds",
    "1 - " + "9" * 400,
    '{"start": null, "id": 3, "end": null, "score": 4}',
    "<think>It is at 4 to 9 seconds. Answer: 4 to 9, but",
    "<think>It is at 4 to 9 seconds.</think>",
    "<think>It does not occur.</think><answer></answer>",
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [(text, Stated(spans, "seconds")) for text, spans in SECONDS.items()]
    + [(text, Stated(spans, None)) for text, spans in BARE.items()]
    + [(text, Stated([(10, 25)], unit)) for text, unit in OTHER_UNITS.items()]
    + [(text, Stated([], None)) for text in NO_MOMENT]
    + [(text, None) for text in UNREADABLE],
)
def test_an_answer_is_read_as_it_is_meant(text, expected):
    assert read_times(text) == expected


def test_a_pair_may_have_a_score_or_be_the_whole_answer():
    assert read_times("[[4, 9, 0.8], [1, 2, 0.1]]") == Stated([(4, 9), (1, 2)], None)
    assert read_times("<answer>4 and 9</answer>") == read_times("4, 9.") == Stated([(4, 9)], None)
    assert read_times("4 or 9") is read_times("[4, 9, 12]") is None


def test_no_more_spans_are_returned_than_a_query_may_have():
    stated = read_times(", ".join(f"{i} - {i + 1} s" for i in range(limits.WINDOWS + 5)))
    assert stated.spans == [(i, i + 1) for i in range(limits.WINDOWS)]


TIMES = [
    (lambda t: f"{t / 10}", None),
    (lambda t: f"{t / 10}s", "seconds"),
    (lambda t: f"**{t / 10} seconds**", "seconds"),
    (lambda t: f"{t * 100} ms", "seconds"),
    (lambda t: f"{t // 600}:{t % 600 / 10:04.1f}", "seconds"),
    (lambda t: f"{t // 36000:02}:{t // 600 % 60:02}:{t % 600 / 10:06.3f}", "seconds"),
    (lambda t: f"{t // 600} min {t % 600 / 10} sec", "seconds"),
    (lambda t: f"{t / 10}%", "percent"),
    (lambda t: f"frame {t / 10}", "frames"),
]
FORMS = [
    "{0} - {1}",
    "{0}\u2013{1}",
    "from {0} to {1}",
    "between {0} and {1}",
    "it starts at {0} and ends at {1}",
    "End time: {1}\nStart time: {0}",
    "[{0}, {1}]",
    "<{0}> <{1}>",
    '{{"id": 3, "start": "{0}", "score": 0.5, "end": "{1}"}}',
]
BEFORE = ["", "The event 'a man waits 2 to 3 seconds' happens: ", "Qwen2.5 sees 2 to 3 people in the 30-second video. "]
AFTER = ["", ".", ". There are 2 people.", "\nConfidence: 0.9"]
REASONING = ["{}", "<think>1 to 2 s?</think>\n<answer>{}</answer>", "[3, 4]</think>{}", "0:05-0:09?\nFinal answer: {}"]


def test_random_spans_in_random_forms_are_read_back_exactly():
    rng = random.Random(0)
    for _ in range(2000):
        (write, unit), form = rng.choice(TIMES), rng.choice(FORMS)
        tenths = [rng.choices(range(rng.choice([20, 600, 80000])), k=2) for _ in range(rng.randint(1, 4))]
        parts = [form.format(write(start), write(end)) for start, end in tenths]
        numbered = "".join(f"\n{i}. {part}" for i, part in enumerate(parts, 1))
        body = rng.choice([", ".join(parts), " and ".join(parts), "; ".join(parts), numbered])
        text = rng.choice(REASONING).format(rng.choice(BEFORE) + body + rng.choice(AFTER))
        assert read_times(text) == (list(dict.fromkeys((start / 10, end / 10) for start, end in tenths)), unit), text


def test_garbage_never_raises_and_gives_finite_times():
    rng = random.Random(0)
    pieces = [*"0159.:,-- []<>{}\"'\n%smh秒\u0663²\0\ud800", " to ", "start ", "end ", "inf", "e999", "9" * 400]
    pieces += ["1-2", "frame ", "\\boxed", "</think>", "between ", " and ", "not occur"]
    read = [read_times("".join(rng.choices(pieces, k=rng.randint(1, 30)))) for _ in range(5000)]
    times = [time for stated in read if stated for span in stated.spans for time in span]
    assert len(times) > 100
    assert all(map(math.isfinite, times))


@pytest.mark.parametrize(
    "piece",
    [*"1: \n'\"[-a\u0301", "1:", "1.", "1 ", " 'a", "a'", "<answer>", "</think>", "\\text{", "start 1 ", "for the "],
)
def test_a_long_run_does_not_hang(piece):
    """A parser that rescans the run from each place takes some 10**10 steps."""
    assert read_times(piece * (200_000 // len(piece)) + "; 4 - 9 s") == ([(4, 9)], "seconds")


@pytest.mark.parametrize(
    "text",
    [
        '{"reasoning": "0:00-0:05 he walks", "start": 12, "end": 18}',
        '{"explanation": "From 0 to 5 seconds he walks", "start": 12, "end": 18}',
        '{"thought": "From 0 to 5 seconds", "answer": "12 - 18 seconds"}',
        *(f"He walks from 0 to 5 s.\n{x}\n12 - 18 seconds" for x in ("**Final Answer**", "### Answer", "Conclusion:")),
        "He walks from 0 to 5 s. So the answer is: The event happens in 12 - 18 seconds.",
        "12 - 18 seconds. That is my final answer.",
        "◁think▷0 to 5◁/think▷12 to 18",
        "[THINK]0 to 5[/THINK]12 to 18",
        "<|begin_of_thought|>0 to 5<|end_of_thought|>12 to 18",
        "The video begins with a man in a kitchen at 0:00. He opens the fridge from 0:12 to 0:18.",
        "From Frame 3 (12s) to Frame 5 (18s)",
        "It starts at frame 3 (12 seconds) and ends at frame 5 (18 seconds)",
        "In the video (0:00 - 2:30), the man jumps from 0:12 to 0:18.",
        "The event occurs at 12 seconds and lasts until 18 seconds.",
        "The event happens at approximately 12 seconds and ends at 18 seconds.",
        "It starts at 12s, when the person begins to open the door, and ends at 18s.",
        "Start: 12.0s (person starts to open the door)\nEnd: 18.0s",
        "The moment you are looking for is 12 - 18 seconds.",
        "The event happens in the 12 - 18 seconds video segment.",
        "12s, 18s",
    ],
)
def test_what_surrounds_an_answer_is_passed_over(text):
    assert read_times(text).spans == [(12, 18)]


def test_commas_in_a_number_and_a_denial_with_the_videos_length():
    assert read_times("starts at 950 seconds and ends at 1,020 seconds").spans == [(950, 1020)]
    assert read_times("[9,120]").spans == [(9, 120)]
    assert read_times("starts at 12,5 s and ends at 18,5 s") is None
    assert read_times("The event does not occur in the provided video (0-30 seconds).") == Stated([], None)
