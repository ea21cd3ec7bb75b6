"""A grid of cells as text. In each format, what a user typed is text and nothing more."""

import logging
import re
import unicodedata
from collections.abc import Sequence

_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma tau upsilon"
_SYMBOLS = {
    **{chr(ord("\N{GREEK SMALL LETTER ALPHA}") + n): x for n, x in enumerate(f"{_GREEK} phi chi psi omega".split())},
    **dict(zip("ΓΔΘΛΞΠΣΦΨΩ", "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega".split(), strict=True)),  # noqa: SIM905
    **dict(zip("±≤≥≈∞↑↓→←✓", "pm leq geq approx infty uparrow downarrow to gets surd".split(), strict=True)),  # noqa: SIM905
}
_NAMED = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_LATEX = str.maketrans(
    {
        **{x: "\\" + x for x in "&%$#_{}"},
        **{x: rf"\text{name}{{}}" for x, name in (_NAMED | {"`": "asciigrave"}).items()},
        **{x: rf"$\{name}$" if len(name) > 1 else name for x, name in _SYMBOLS.items()},
        **{"[": "{[}", "]": "{]}", "\N{MINUS SIGN}": "$-$"},
    }
)
_BEYOND_PDFLATEX = re.compile(
    "[^ -~\xa1-\u017e\u2014\u2018\u2019\u201c\u201d\u2020\u2021\u2022\u2026\u20ac\u2122]|[ĦħĸĿŀŉŦŧ]"
)
_NEEDS_T1 = re.compile("[«»ÐÞðþĄąĐđĘęĮįŊŋŲų]")

log = logging.getLogger(__name__)


def one_line(text: str) -> str:
    return " ".join(text.split())


def latex_text(text: str) -> str:
    text = one_line(unicodedata.normalize("NFC", text)).translate(_LATEX)
    text = re.sub("-(?=-)", "-{}", text).replace("\N{EN DASH}", "--")  # Two hyphens would become a dash.
    if found := _BEYOND_PDFLATEX.search(text):
        log.warning(f"pdfLaTeX has no {found[0]!r}. Compile the table with XeLaTeX or LuaLaTeX and a font that has it.")
    if found := _NEEDS_T1.search(text):
        log.warning(rf"For {found[0]!r}, pdfLaTeX needs \usepackage[T1]{{fontenc}}.")
    return "{}" + text if text.startswith("*") else text  # The end of the row above would take it as its own star.


def markdown_text(text: str) -> str:
    # An underscore within a word means nothing.
    text = re.sub(r"[\\`*|\[\]]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))
    return re.sub(r"[&<>$~]", lambda match: f"&#{ord(match[0])};", text)


def markdown_grid(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Of cells that are Markdown already."""
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, ["---"] * len(header), *rows))
