import matplotlib

from vmr_zoo.plots.timeline import save_timeline
from vmr_zoo.types import Annotation, Moment


def test_the_query_shows_as_typed(tmp_path):
    query = r"pays $5 for \half and $6"
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        save_timeline(tmp_path / "t.svg", Annotation(0, "v", query, 9, ((1, 2),)), [Moment(1, 3, 0.5)])
    assert query in (tmp_path / "t.svg").read_text()
