import re


def test_the_demo_learns_far_more_than_the_blind_guess(vmr_zoo, tmp_path):
    result = vmr_zoo("demo", "--out", "out")
    assert result.status == 0 and "synthetic" in result.out
    model, blind = map(float, re.search(r"R1@0\.5 +(\S+) +(\S+)", result.out).groups())
    assert model > 70 and blind < 35
    assert (tmp_path / "out/version_0/result.png").read_bytes().startswith(b"\x89PNG")
