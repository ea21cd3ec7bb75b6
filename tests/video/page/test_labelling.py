import pytest
from selenium.webdriver import Keys

pytestmark = pytest.mark.slow
both_widths = pytest.mark.parametrize("width", [1280, 390])

MARKUP = "<img src=x onerror=alert(1)>"
BLUE = "a blue scene"


def open_blue(page):
    page.search(BLUE)
    page.click("#hits .card")
    assert page.moment() == (8, 14)


@both_widths
def test_a_label_is_shown_corrected_removed_and_brought_back(page, server):
    open_blue(page)
    page.adjust(7, 11)
    page.type("#sentence", "a bleu scene")
    page.save()
    page.type("#sentence", BLUE)
    assert page.texts("#save") == ["Save…"] and "Saved" not in page.texts("#state")[0]
    page.save("Correct")
    assert server.labels() == [("blue.mp4", BLUE, 7, 11)]

    page.click("#close")
    page.reload()
    page.says("#hits li:first-child .labelled", "0:07.0 \N{EN DASH} 0:11.0")
    page.click("#hits .card")
    assert page.moment() == (7, 11) and page.texts("#detail-labels button") == [BLUE]
    page.says("#state", "Saved")

    page.view("Labels")
    page.click("#labels .open")
    page.type("#sentence", f"藍色 {MARKUP}")
    page.save()
    assert server.labels() == [("blue.mp4", f"藍色 {MARKUP}", 7, 11)] and "藍色" in server.label_file.read_text("utf-8")
    assert page.texts("#labels .sentence") == [f"藍色 {MARKUP}"] and not page.shows("img[src=x]") and page.fits()

    page.click("#labels .remove")
    page.says("#label-status", "No labels")
    assert server.labels() == [] and "Saved" not in page.texts("#state")[0]
    for sentence in (f"藍色 {MARKUP}", BLUE):
        page.click("#undo")
        page.says("#labels .sentence", sentence)
        assert server.labels() == [("blue.mp4", sentence, 7, 11)] and page.value("#sentence") == sentence
        page.says("#state", "Saved")


@both_widths
def test_the_next_moment_never_overwrites_the_last(page, server):
    page.open_video("blue.mp4")
    page.type("#sentence", "she opens the door")
    windows = [(1, 4), (10, 14), (0, 13)]
    for start, end in windows:
        page.drag("start", start)
        page.drag("end", end)
        assert page.texts("#save") == ["Save as a new label"] and "Saved" not in page.texts("#state")[0]
        page.save()
    assert [x[2:] for x in server.labels()] == [pytest.approx(x, abs=0.11) for x in sorted(windows)]

    page.type("#sentence", "she closes the door")
    page.save("Keep both")
    page.adjust(0, 12)
    page.save()
    assert len(server.labels()) == 4 and server.labels()[0] == ("blue.mp4", "she closes the door", 0, 12)
    page.adjust(15, 19)
    page.click("#save-other", "Change")
    page.says("#state", "Saved")
    assert len(server.labels()) == 4 and server.labels()[0] == ("blue.mp4", "she closes the door", 15, 19)

    page.click("#detail-labels button", "opens")
    assert page.moment() == pytest.approx((0, 13), abs=0.11) and page.value("#sentence") == "she opens the door"
    assert not page.shows("#detail svg")
    page.search(BLUE)
    page.wait(lambda: page.shows("#detail svg"))


@both_widths
def test_unsaved_work_outlasts_everything(page, server):
    def is_kept():
        return page.shows("#viewer") and (page.value("#sentence"), *page.moment()) == ("mine", 7, 11)

    def asks_before_closing():
        return page.run("return !dispatchEvent(new Event('beforeunload', {cancelable: true}))")

    open_blue(page)
    page.click("#hits li:nth-child(2) .card")
    assert not page.shows("#notice") and not page.shows("#unsaved-tab") and not asks_before_closing()

    page.click("#hits .card")
    page.adjust(7, 11)
    page.type("#sentence", "mine")
    for control in ("#hits .card", "#more", "#hide-weak", "#hide-weak"):
        page.click(control)
        assert is_kept()
    page.click("#hits li:nth-child(2) .card")
    page.says("#notice", "kept under Unsaved")
    assert page.texts("#hits li:first-child .mark") == ["unsaved"]
    page.click("#hits .card")
    page.type("#length", "3", Keys.TAB)
    page.search("a green scene")
    assert is_kept() and asks_before_closing()
    for step in (page.browser.back, page.browser.forward, page.reload):
        step()
        page.wait(is_kept)

    with page.other_tab(server.address):
        page.says("#notice", "1 unsaved moment")
    page.click("#discard")
    assert not page.shows("#unsaved-tab")
    page.click("#undo")
    page.wait(is_kept)
    page.view("Unsaved")
    page.click("#drafts .open")
    assert is_kept() and server.labels() == [] and page.fits()
    page.save()
    assert server.labels() == [("blue.mp4", "mine", 7, 11)] and page.texts("#drafts li") == []


def test_a_slow_or_failed_save_is_told_of_truly(page, server):
    open_blue(page)
    with page.holding("PUT", fails=True):
        page.click("#save")
        page.click("#hits .card", "old.avi")
    page.says("#notice", "Your label on blue.mp4 was not saved")
    page.click("#notice-action")
    page.says("#state", "Not saved")

    with page.holding("PUT"):
        page.click("#save")
        page.click("#hits .card", "old.avi")
    page.says("#label-count", "1")
    assert server.labels() == [("blue.mp4", BLUE, 8, 14)]
    assert "Saved" not in page.texts("#state")[0] and not page.shows("#unsaved-tab") and not page.shows("#notice")

    page.open_video("blue.mp4")
    with page.holding("PUT"):
        page.click("#save")
        page.adjust(15, 18)
    page.says("#state", "Saving adds a label, and keeps")
    assert page.moment() == (15, 18)


def test_another_writer_is_followed_and_never_overwritten_unasked(page, server):
    open_blue(page)
    page.save()
    with page.other_tab(page.browser.current_url):
        page.says("#state", "Saved")
        page.type("#sentence", "theirs")
        page.save("Correct")
    page.wait(lambda: page.value("#sentence") == "theirs")

    link = page.browser.current_url
    page.adjust(8, 13)
    with page.other_tab(link):
        page.says("#state", "Saved")
        page.click("#remove")
        page.says("#notice", "Removed")
    page.click("#save")
    page.says("#state", "Not saved. The label has been removed")
    assert server.labels() == [] and page.moment() == (8, 13)
    page.save()
    assert server.labels() == [("blue.mp4", "theirs", 8, 13)]


def test_unsaved_work_that_two_tabs_have_open_becomes_one_label(page, server):
    open_blue(page)
    page.adjust(7, 11)
    with page.other_tab(page.browser.current_url):
        page.says("#state", "Unsaved")
        page.type("#sentence", "finished here")
        page.save()
    page.says("#state", "Saved")
    assert page.value("#sentence") == "finished here" and not page.shows("#unsaved-tab")
    assert server.labels() == [("blue.mp4", "finished here", 7, 11)]


@both_widths
def test_ten_thousand_labels_are_listed_and_an_orphan_finds_a_video(page, server):
    many = [("old.avi", f"sentence {n}", n % 100, n % 100 + 1) for n in range(10_000)]
    server.write_labels([("gone.mp4", "lost", 2, 5), ("gone.mp4", "unwanted", 1, 2), *many])
    page.view("Labels")
    page.says("#label-status", "10,002 labels")
    page.click("#label-pager .next")
    assert page.texts("#labels .sentence") == [f"sentence {n}" for n in range(9949, 9899, -1)]
    page.type("#label-filter", "OLD 4321")
    assert page.texts("#labels .sentence") == ["sentence 4321"]
    page.type("#label-filter", Keys.DELETE)

    page.click("#missing-only")
    assert page.texts("#labels .mark") == ["video missing"] * 2 and page.fits()
    page.click("#labels .remove")
    page.says("#label-status", "10,001 labels")
    page.click("#notice-action", "Undo")
    page.says("#label-status", "10,002 labels")
    page.find("#labels li", "lost").find_element("css selector", ".attach").send_keys(Keys.ENTER)
    page.click("#videos .card", "blue.mp4")
    page.save()
    assert server.labels() == sorted([("blue.mp4", "lost", 2, 5), ("gone.mp4", "unwanted", 1, 2), *many])
