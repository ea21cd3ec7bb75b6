"""A slip of the hand, or a second tab, costs no label."""

import pytest
from selenium.webdriver import ActionChains, Keys

pytestmark = pytest.mark.slow
both_widths = pytest.mark.parametrize("width", [1280, 390])

BLUE = "a blue scene"
WHITE = "<img src=x onerror=alert(1)>.mp4"  # It lasts 9 s.


def label(page, sentence, start, end):
    page.adjust(start, end)
    page.type("#sentence", sentence)
    page.save()


def control_z(page, *more):
    chain = ActionChains(page.browser)
    for key in (Keys.CONTROL, *more):
        chain.key_down(key)
    chain.send_keys("z")
    for key in (*more, Keys.CONTROL):
        chain.key_up(key)
    chain.perform()


def click_again(page, selector, text=""):
    """The second click of a double click, which lands on whatever has come under the pointer."""
    element = page.find(selector, text)
    page.run(
        "arguments[0].dispatchEvent(new MouseEvent('click', {bubbles: true, cancelable: true, detail: 2}))", element
    )


def test_undo_takes_unsaved_work_first_and_can_be_redone(page, server):
    page.open_video("blue.mp4")
    label(page, "first", 1, 4)
    label(page, "second", 10, 14)
    saved = server.labels()
    page.open_video(WHITE)
    page.drag("end", 7)
    dragged = page.moment()
    control_z(page)
    page.says("#notice", "Undid the unsaved changes")
    assert page.moment() == (0, 5) and server.labels() == saved
    control_z(page, Keys.SHIFT)
    page.wait(lambda: page.moment() == dragged)
    control_z(page)
    page.wait(lambda: page.moment() == (0, 5))

    page.run("document.body.dispatchEvent(new KeyboardEvent('keydown', {key: 'z', ctrlKey: 1, repeat: 1, bubbles: 1}))")
    control_z(page)
    page.says("#notice", "Undid adding “second” in blue.mp4")
    assert server.labels() == saved[:1]
    page.click("#notice-action", "Redo")
    page.says("#notice", "Redid")
    assert server.labels() == saved


@both_widths
def test_another_sentence_for_the_same_moment_is_asked_about(page, server):
    page.open_video("blue.mp4")
    label(page, "he locks the door", 1, 4)
    page.type("#sentence", "he unlocks the door", Keys.ENTER)
    page.press(Keys.ENTER, Keys.ENTER)
    (question,) = page.texts("#question")
    assert "he locks the door" in question and "he unlocks the door" in question and page.fits()
    page.press(Keys.ESCAPE)
    assert not page.shows("#question") and page.focus() == "sentence"
    page.press(Keys.ENTER, Keys.TAB, Keys.TAB, Keys.ENTER)
    page.says("#state", "which has 2 labels")

    page.reload()  # That is no click on the label.
    page.type("#sentence", "he unlocks a door", Keys.ENTER)
    page.press("1")
    page.says("#notice", "Changed “he unlocks the door” in blue.mp4 to “he unlocks a door”")
    assert [x[1] for x in server.labels()] == ["he locks the door", "he unlocks a door"]
    for action, sentence in (("Undo", "he unlocks the door"), ("Redo", "he unlocks a door")):
        page.click("#notice-action", action)
        page.says("#notice", f"{action[:2]}did")
        assert [x[1] for x in server.labels()] == ["he locks the door", sentence]
    page.adjust(1, 5)
    page.save()
    page.says("#notice", "from 0:01.0 \N{EN DASH} 0:04.0 to 0:01.0 \N{EN DASH} 0:05.0")


@both_widths
def test_a_double_click_acts_once_and_remove_keeps_its_place(page, server):
    server.write_labels([("blue.mp4", f"label {n}", n, n + 1) for n in range(3)])
    page.view("Labels")
    page.click("#labels .remove")
    page.says("#label-status", "2 labels")
    click_again(page, "#labels .remove")
    page.click("#labels .open")
    place = page.find("#remove").rect
    assert page.texts("#editor .primary") == ["New label"] and place["y"] == page.find("#new").rect["y"]
    page.adjust(15, 19)
    assert page.find("#remove").rect == place
    click_again(page, "#discard")
    page.click("#save-other", "Change")
    page.says("#state", "Saved")
    click_again(page, "#remove")
    label(page, "last", 5, 6)  # Requests go in turn, so a removal would have come before it.
    assert [x[1:] for x in server.labels()] == [("label 0", 0, 1), ("label 1", 15, 19), ("last", 5, 6)]


def test_a_re_attachment_can_be_dropped_or_made_again(page, server):
    server.write_labels([("gone.mp4", "lost", 2, 5), ("blue.mp4", "unwanted", 1, 2)])
    page.view("Labels")
    page.click("#labels .remove")
    page.says("#notice", "Removed")
    page.click("#labels .attach")
    page.click("#videos .card", WHITE)
    with page.other_tab(server.address):
        page.view("Unsaved")
        page.click("#drafts .remove")
    page.says("#name", "gone.mp4")
    assert page.shows("#missing")

    for name in (WHITE, "old.avi"):
        page.click("#attach")
        page.click("#videos .card", name)
    page.save()
    assert page.value("#undo", "disabled") and page.texts("#notice button") == ["✕"]
    with page.other_tab(page.browser.current_url):
        page.click("#attach")
        page.click("#videos .card", "blue.mp4")
        page.save()
    page.says("#name", "blue.mp4")
    page.wait(lambda: page.value("#end", "ariaValueMax") == "20")
    assert server.labels() == [("blue.mp4", "lost", 2, 5)]


def test_a_change_names_the_video_that_it_supposes(page, server):
    page.open_video("blue.mp4")
    label(page, "first", 1, 4)
    page.run("""
        const real = fetch;
        window.sent = [];
        window.fetch = (to, options) => (options?.body && sent.push(JSON.parse(options.body)), real(to, options));
    """)
    label(page, "first", 1, 5)
    text = server.label_file.read_text()
    page.click("#remove")
    page.says("#notice", "Removed")
    change, removal = page.run("return sent.map((x) => x.was.hash)")
    assert change and change == removal and change in text


def test_a_card_resumes_only_the_tabs_own_work(page, server):
    page.search(BLUE)
    link = page.browser.current_url
    page.click("#hits .card")
    page.type("#sentence", "mine")
    with page.other_tab(link):
        page.click("#hits .card")
        assert page.value("#sentence") == BLUE
        page.open_video("blue.mp4")
        assert page.value("#sentence") == BLUE
        label(page, "theirs", 1, 2)
    page.click("#close")
    page.reload()
    page.click("#hits .card")
    assert page.value("#sentence") == "mine"


def test_the_keys_work_after_a_click_or_a_save(page, server):
    page.search(BLUE)
    page.click("#hits .card")
    page.wait(lambda: page.clock() > 8.2)
    page.click("#start-here")
    moment = page.moment()
    page.press(" ")
    page.wait(lambda: page.value("video", "paused"))
    assert page.moment() == moment and page.focus() == "start"
    page.click("#end-here")
    assert page.focus() == "end"

    page.type("#sentence", "takes a cup")
    with page.holding("PUT"):
        page.press(Keys.ENTER, "n", Keys.ENTER)
    page.says("#label-count", "1")
    assert page.value("#sentence") == BLUE and [x[1] for x in server.labels()] == ["takes a cup"]
    page.click("#video-labels .open")
    page.click("#remove")
    assert page.focus() == "start"


def test_work_that_is_brought_back_opens_and_overwrites_nothing(page, server):
    page.open_video("blue.mp4")
    page.type("#sentence", "discarded")
    page.click("#discard")
    label(page, "later", 10, 14)
    page.click("#undo")
    page.says("#notice", "Undid adding")
    page.click("#undo")
    page.wait(lambda: page.value("#sentence") == "discarded")
    page.save()
    assert server.labels() == [("blue.mp4", "discarded", 0, 5)]

    page.click("#new")
    page.type("#sentence", "undone", Keys.ESCAPE)
    control_z(page)
    page.says("#notice", "Undid the unsaved")
    label(page, "later", 10, 14)
    control_z(page, Keys.SHIFT)
    page.wait(lambda: page.value("#sentence") == "undone")
    page.save()
    assert [x[1] for x in server.labels()] == ["discarded", "later", "undone"]


def test_a_hit_has_only_a_label_with_its_whole_sentence(page, server):
    for sentence, state in ((f"not {BLUE}", "Not a label yet"), ("A blue scene.", "Saved")):
        server.write_labels([("blue.mp4", sentence, 8, 13)])
        page.visit(server.address)
        page.search(BLUE)
        page.click("#hits .card")
        assert page.texts("#state")[0].startswith(state)


def test_a_saved_hit_is_current_after_a_reload(page):
    page.search(BLUE)
    page.click("#hits .card")
    label(page, "my own words", 1, 3)
    page.reload()
    page.click("#hits li:first-child .card[aria-current]")
    assert page.moment() == (1, 3) and page.value("#sentence") == "my own words"


def test_a_time_outside_the_video_is_refused(page, server):
    page.open_video(WHITE)
    page.type("#sentence", "white")
    page.adjust(10, 11)
    assert page.moment() == (0, 5)
    page.click("#save")
    page.says("#state", "The video lasts 9 s")
    page.type("#start-time", "2", Keys.ENTER)
    assert page.focus() == "end-time" and server.labels() == []
    page.type("#end-time", "9", Keys.ENTER)
    page.says("#state", "Saved")
    assert server.labels() == [(WHITE, "white", 2, 9)]


@both_widths
def test_the_banner_covers_no_control(page):
    page.search("a red scene")
    page.type("#length", "2", Keys.TAB)
    page.click("#more")
    page.click("#hits li:nth-child(24) .card")
    controls = ["#undo", "#close"] if page.width > 900 else ["#undo"]
    script = """
        scrollTo(0, document.body.scrollHeight);
        const banner = document.querySelector("#trouble").getBoundingClientRect();
        const isClear = (x) => document.querySelector(x).getBoundingClientRect().top >= banner.bottom;
        return banner.height && arguments[0].every(isClear);
    """
    page.run("window.fetch = () => Promise.reject(new TypeError())")
    page.wait(lambda: page.run(script, controls))


def test_scores_are_explained(page):
    page.search(BLUE)
    assert "Under 0.5 it is weak" in page.value("#hits .score", "title") and not page.shows("#hint")
    page.run("""
        const real = Response.prototype.json;
        Response.prototype.json = async function () {
          const answer = await real.call(this);
          answer.hits?.forEach((hit) => (hit.weak = true));
          return answer;
        };
    """)
    page.search("my sister at her wedding")
    page.says("#hint", "A plain caption")
