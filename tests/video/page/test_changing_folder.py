import shutil

import pytest

pytestmark = pytest.mark.slow

FOLDER = "Phone backup of the summer holidays/WhatsApp/Media"


@pytest.fixture
def new(server):
    """A folder within the served one, which is gone after the test."""
    yield server.folder / FOLDER
    shutil.rmtree(server.folder / FOLDER.split("/")[0], ignore_errors=True)


@pytest.mark.parametrize("width", [1280, 390])
def test_new_renamed_and_removed_videos(page, server, new, film, tmp_path):
    first, second = (f"WhatsApp Video 2024-07-12 at 10.{x}.00.mp4" for x in (15, 16))
    page.search("a green scene")
    page.click("#hits .card")
    before = page.texts("#hits .card")
    new.mkdir(parents=True)
    shutil.copy(film(tmp_path / "new.mp4", [("green", 6), ("white", 5)]), new / first)
    (new / "broken.mp4").write_bytes(b"No video.")
    page.says("#newer", "The folder has changed")
    assert page.texts("#hits .card") == before and page.texts("#name") == ["old.avi"]
    page.click("#passed-over summary")
    page.says("#passed-over li", "broken.mp4")
    page.click("#show-newer")

    page.click("#hits .card", first)
    page.adjust(1, 4)
    page.save()
    page.adjust(6, 9)
    (new / first).rename(new / second)
    page.says("#name", second)
    page.says("#hits .name", f"{FOLDER}/{second}")
    name = page.find("#hits .name", second)
    assert name.get_property("scrollWidth") <= name.get_property("clientWidth") and page.fits()
    exported = page.download("#csv", "*.csv").read_text("utf-8")
    assert f"{FOLDER}/{second}" in exported and first not in exported
    assert page.moment() == (6, 9)
    page.save()
    assert [x[2:] for x in server.labels()] == [(1, 4), (6, 9)]
    page.view("Videos")
    page.type("#video-filter", "whatsapp 10.16")
    page.wait(lambda: page.texts("#videos .name") == [f"{FOLDER}/{second}"])
    assert page.texts("#videos .labelled") == ["2 labels"]

    page.click("#new")
    page.type("#sentence", "not yet saved")
    (new / second).rename(tmp_path / second)
    page.says("#missing", "no longer has")
    page.says("#video-status", "0 videos")
    page.view("Labels")
    page.wait(lambda: page.texts("#labels .mark") == ["video missing"] * 2)
    (tmp_path / second).rename(new / second)
    page.wait(lambda: not page.shows("#missing"))
    page.save()
    assert (f"{FOLDER}/{second}", "not yet saved", 9, 11) in server.labels() and len(server.labels()) == 3


def test_unsaved_work_shows_its_videos_new_name(page, new, film, tmp_path):
    new.mkdir(parents=True)
    shutil.copy(film(tmp_path / "new.mp4", [("green", 6), ("white", 5)]), new / "before.mp4")
    page.open_video("before.mp4")
    page.type("#sentence", "not yet saved")
    page.click("#close")
    page.view("Unsaved")
    (new / "before.mp4").rename(new / "after.mp4")
    page.says("#drafts .name", "after.mp4")
