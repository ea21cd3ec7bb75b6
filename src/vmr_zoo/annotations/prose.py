"""The spans that a video LLM's answer states.

The text is cut to its final answer and spelled with one letter per token, so that "from 1:05 to 1:12" is `bTUT`. The
ways to state a span are patterns over those letters. No pattern rescans an unbounded stretch, so the time is linear.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from vmr_zoo import limits


class Stated(NamedTuple):
    """What an answer says.

    Attributes:
        spans: In the order of the text. A reversed pair stays reversed.
        unit: "seconds", "percent" or "frames", or None for bare numbers.
    """

    spans: list[tuple[float, float]]
    unit: str | None


class _Time(NamedTuple):
    value: float
    unit: str | None  # A key of _UNITS.


# Full-width forms, dashes and curly quotes. unicodedata.normalize is quadratic in a run of combining marks.
_PLAIN: dict[int, int | None] = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_PLAIN |= dict.fromkeys(range(0x2010, 0x2016), ord("-"))
_PLAIN |= str.maketrans("\u2212\u2192\u301c\u2018\u2019“”【】。、\u3000\u00a0\u202f\t", "--~''\"\"[].,    ", "*`$")
_LATEX = re.compile(r"\\(?:text[a-z]{0,2}|mathrm|boxed(?=\{[\d.:]++\}))\{([^{}]*+)\}|\\[,;!()]")
_THINK = "(?:think|thinking|thought|reasoning|analysis)"
_OPENS = re.compile(rf"[<◁[]{_THINK}[>▷\]]|<\|begin_of_thought")
_CLOSES = re.compile(rf"[<◁[]/{_THINK}[>▷\]]|<\|end_of_thought\|>")
_ANSWER = re.compile(
    r"<answer>|answer(?: is)? *+:|answer is(?=\W*+(?:\d|from|between))|答案|\\boxed"
    r"|(?m:^[# ]*+(?:final answer|answer|conclusion) *+[:\n])"
)
# A quoted query or caption may hold times of its own. Other quotes may hold the answer.
_QUOTE = r"""(?<!\w)(?:'["a-z](?>(?:[^'\n]++|\b'\b)*)'|"[a-z][^"\n]*+")"""
_REWRITES = {
    rf'"(?:{_THINK}|thoughts|reason|rationale|explanation)" ?: ?"[^"\n]*+"': " event ",
    rf'(?:event|query|sentence|description|caption|reason(?:ing)?)"?:? ?{_QUOTE}|{_QUOTE}(?= [a-z])': " event ",
    r"video \(0[0:.]*+ ?s? ?(?:-|to)[^()]{0,20}\)|video segment|(?:looking|asked|searching) for": "segment",
    r"frame \d++ \((\d[\d:.]*+ ?(?:s|seconds)?)\)": r"\1",  # "Frame 3 (12 s)"
    r"(?<![\d,.:[(])(\d\d?),(\d{3})(?![\d,\])])": r"\1\2",  # "1,020"
    r"\[([\d.]++), ?([\d.]++), ?(?:0?\.\d++|1\.0++)\]": r"[\1, \2]",  # The third is a score.
    r"\A\s*+([\d.:]++s?)(?: and|,) ([\d.:]++s?)\s*+\Z": r"\1 to \2",  # The whole answer is a pair.
}

_SCALES: dict[str | None, float] = {"hour": 3600, "minute": 60, "second": 1, "milli": 0.001}
_UNITS = {
    "milli": "milliseconds?|ms|毫秒",
    "second": "sec?onds?|secs?|s|秒钟?",  # lmms-eval's prompt has "seonds", for a model to copy.
    "minute": "minutes?|mins?|m|分钟?",
    "hour": "hours?|hrs?|h|小时",
    "percent": "percent|%",
    "frames": "frames?|帧",
}
_UNIT = rf"(?:{'|'.join(_UNITS.values())})(?![a-z])"
_WORDS = {
    "X": r"(?:not|n't|never) (?:occur|happen|take place)s?(?! until)|video does(?: not|n't) (?:show|contain|depict)"
    r"|(?:not|n't) (?:found|present|shown|visible|appear)(?= (?:in|anywhere|between|from)\b|\.|$)|no (?:moment|match)"
    r"|no (?:such|relevant|matching) (?:moment|event|segment|scene|clip|window|time)[a-z]*+",  # A denial.
    "?": "cannot|can't|unable|unsure|unclear|sure|whether|if|may|might",
    "S": "(?:start|begin)(?:s|ed|n?ing|time)?|began|开始",
    "E": "(?:end|finish|stop|conclude)(?:e?s|ed|ing|time)?|结束",
    "U": "to|until|till|through|到|至",
    "b": "between|from",
    "&": "and|or|和",
    "D": "for|lasts|lasting|takes",  # Before a duration.
    # Filler, which may stand inside a span, and other words that may follow a bare time. The rest make it a count.
    "f": "time(?: ?frame|stamp)?|the|at|is|are|was|be|about|around|approx(?:imately)?|roughly|mark|point|t|第|于|为",
    "p": "in|of|on|as|an?|when|where|while|with|during|then|but|because|respectively|s?he|it|they|showing",
}
_TOKEN = re.compile(
    r"(?P<n>(?:\A|\n)\s*+(?:\d{1,3}[.)] )?)"  # A new line takes a list's numbering with it.
    rf"""|(?:(?P<before>frames?|(?<=[_(]){_UNIT})(?:(?<=frames) from)?["':=#[) ]{{1,5}})?(?P<minus>(?<![\w-])-)?"""
    r"(?P<T>(?:(?<![\w.])\.)?\d(?:[\d.:]*\d)?(?:(?<=:\d\d),\d{3}\b)?)"
    rf"(?:(?:-(?!frame)| *+)(?P<after>{_UNIT})(?:\.(?= (?:to|-) ))?|(?=[])>]{{1,2}} ?(?P<outside>{_UNIT})))?"
    rf"|(?P<word>(?:{'|'.join(_WORDS.values())})(?![a-z])|[a-z]+?(?=n't)|[a-z]++(?:\d[\d.]*+)?|[^\0-\x7f])"
    r"|(?P<c>(?<=\d),(?=\d))|-++>?|</[a-z]++>|[][(){}<>,.;!?~:=]",  # c is a comma between digits.
    re.ASCII,
)
_SIGNS = str.maketrans("({)};!?~:=", "[[]]...-ff")
_NUMBER = re.compile(r"\d{1,9}(?::[0-5]\d){0,2}(?:[.,]\d++)?|\.\d++")
_NEXT_WORD = re.compile(r"(?:-| *+)([a-z]++)")
_AT = r"(?:[wpDf]{0,12}[fb]|-)?n?[\[<>]?"  # Between "start" or "end" and its time.
_SPAN = re.compile(
    # These capture nothing: "for 2 to 3 seconds", "does not occur in 2 - 3", and doubtful commas as in "1,5 - 2,5".
    r"Df*+T[-U]T|X[wpfb]{0,8}T[-U&]T|TcT[-U&]T|T[-U&]TcT(?![-U])"
    rf"|(?P<named>S{_AT}(T)(?![-U&]T|c)(?:(?:[^SE]{{0,40}}?|[^T]{{0,40}}?)E{_AT}|[^SET.]{{0,40}}?Uf*+)(T)(?!c)"
    rf"|S&f*+E{_AT}(T)f?[&,c](T)|(?<![-U])(T),?&(?:E{_AT}|[Dw]Uf*+)(T)(?!c))"
    rf"|(?P<backwards>E{_AT}(T)(?![-U&]T)[^SE]{{0,40}}?S{_AT}(T))"
    r"|(?<!T-)(T)[]>]?f?(?:\[T\])?(?:-|,?U)f*+[\[<]?(T)(?![-U]T)"  # "4 - 9", but no part of "2024-01-05".
    r"|(T)U(T)|bf*+<?(T)>?f?&f*+<?(T)"  # "Segment 1 - 4 to 9", "between 4 and 9"
    r"|\[n?(T)[,c]n?(T)n?\]|<(T)>,?<(T)>"
)


def read_times(text: str) -> Stated | None:
    """The spans of an answer: none if it says that there is no such moment, and None if it is unreadable."""
    text = _final_answer(_LATEX.sub(r" \1", text.translate(_PLAIN).lower()))
    for pattern, plainer in _REWRITES.items():
        text = re.sub(pattern, plainer, text)
    letters, times = _spell(text)
    if found := list(_spans(letters, times)):
        # An answer has one unit. Beside times in seconds, "frames 30 to 90" repeats them, and "2-1" is no time.
        unit = min((unit for _, unit in found), key=lambda unit: (unit != "seconds", unit is None))
        return Stated(list(dict.fromkeys(span for span, its in found if its == unit))[: limits.WINDOWS], unit)
    denied = "X" in letters or re.search(r"\[\s*+\]", text)
    return Stated([], None) if denied and not times and "?" not in letters else None


def _final_answer(text: str) -> str:
    text = _CLOSES.split(text)[-1]
    if _OPENS.search(text) and not text.rstrip().endswith("</answer>"):
        return ""  # The reasoning was cut off.
    text = _ANSWER.split(text.rsplit("</answer>", 1)[0])[-1]
    return re.split(r"(?<=[^\n])\n++(?:explanation|reasoning|reason):", text)[0]


def _spell(text: str) -> tuple[str, dict[int, _Time]]:
    """A letter for each token, and the times by their places. T is a time, n a new line, and w any other word."""
    letters: list[str] = []
    times: dict[int, _Time] = {}
    place, end = -1, 0  # Of the last time.
    for token in _TOKEN.finditer(text):
        if token["word"]:
            letters.append(_letter(token["word"]) or "w")
        elif not token["T"]:
            letters.append(token.lastgroup or token[0][0].translate(_SIGNS))
        elif (time := _time(token)) is None:
            letters.append("w")
        else:
            gap, last, end = text[end : token.start()], times.get(place), token.end()
            large, small = _SCALES.get(last.unit if last else None, 0), _SCALES.get(time.unit, 0)
            if last and gap in ("", " ", ", ", " and ") and 0 < small < large and small * time.value < large:
                del letters[place + 1 :]  # "1 minute and 5 seconds" is one time.
                times[place] = _Time(last.value * large / small + time.value, time.unit)
                continue
            if token["minus"] and last and not gap.strip("]> "):
                letters.append("-")  # "12 -18" and "10%-25%" have a dash, not a sign.
            elif token["minus"]:
                time = _Time(-time.value, time.unit)
            place = len(letters)
            times[place] = time
            letters.append("T")
    return "".join(letters), times


def _lookup(table: dict[str, str]) -> Callable[[str], str | None]:
    """From a word to the key of the first pattern that it fits."""
    pattern, keys = re.compile("|".join(f"({x})" for x in table.values())), [*table]
    return lambda word: keys[match.lastindex - 1] if (match := pattern.fullmatch(word)) and match.lastindex else None


_letter, _unit = _lookup(_WORDS), _lookup(_UNITS)


def _time(token: re.Match[str]) -> _Time | None:
    """None for a number that is no time: "2 people", "the 30-second video", "1.2.3"."""
    if not _NUMBER.fullmatch(token["T"]):
        return None
    parts = token["T"].replace(",", ".").split(":")
    unit = "second" if parts[1:] else _unit(token["after"] or token["outside"] or token["before"] or "")
    noun = _NEXT_WORD.match(token.string, token.end())
    if noun and (noun[1] in ("video", "long", "later") or not (unit or _letter(noun[1]))):
        return None
    return _Time(sum(float(part) * 60**i for i, part in enumerate(reversed(parts))), unit)


def _spans(letters: str, times: dict[int, _Time]) -> Iterator[tuple[tuple[float, float], str | None]]:
    """Each span with its unit. Where a start and an end are named, other bare pairs are not times."""
    matches = [match for match in _SPAN.finditer(letters) if match.lastindex]
    named = any(match["named"] or match["backwards"] for match in matches)
    found, shared, following = [], None, 0
    for match in reversed(matches):  # From the last, since "1 - 2, 5 - 8 minutes" names its unit there.
        pair = [times[match.start(i)] for i, group in enumerate(match.groups(), 1) if group == "T"]
        start, end = reversed(pair) if match["backwards"] else pair
        listed = not letters[match.end() : following].strip(",c&b[]")
        shared, following = end.unit or start.unit or (shared if listed else None), match.start()
        first = start.unit or shared
        unit = "seconds" if shared in _SCALES else shared
        if (first == shared or (first in _SCALES and shared in _SCALES)) and (unit or not named or match.lastgroup):
            span = round(start.value * _SCALES.get(first, 1), 9), round(end.value * _SCALES.get(shared, 1), 9)
            found.append((span, unit))
    return reversed(found)
