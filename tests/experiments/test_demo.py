import re

from vmr_zoo.models.fixed_span import fit_fixed_span
from vmr_zoo.types import Annotation


def test_the_demo_learns_far_more_than_the_blind_guess(vmr_zoo, tmp_path):
    result = vmr_zoo("demo", "--out", "out")
    assert result.status == 0 and "synthetic" in result.out
    model, blind = map(float, re.search(r"R1@0\.5 +(\S+) +(\S+)", result.out).groups())
    assert model > 70 and blind < 35
    assert (tmp_path / "out/version_0/result.png").read_bytes().startswith(b"\x89PNG")


def test_the_blind_guess_serves_the_most_queries():
    # Only (0, 0.5) covers half of the whole video while the first quarter covers half of it.
    windows = [(0, 40), (0, 10), (36, 40)]
    assert fit_fixed_span([Annotation(0, "v", "q", 40, (window,)) for window in windows]) == (0, 0.5)
