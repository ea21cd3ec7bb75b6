import av
import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys

pytestmark = pytest.mark.slow


def colour(page, film):
    """Of the frame that the player shows, or None while it has none."""
    script = """
        const video = document.querySelector("video"), canvas = document.createElement("canvas");
        if (video.seeking || video.readyState < 2) return null;
        const context = canvas.getContext("2d");
        context.drawImage(video, 0, 0, canvas.width, canvas.height);
        return [...context.getImageData(50, 50, 1, 1).data].slice(0, 3);
    """
    pixel = page.run(script)
    return film.colour(np.array([[pixel]])) if pixel and any(pixel) else None


def test_a_moment_is_played_adjusted_and_downloaded(page):
    page.search("a blue scene")
    page.wait(lambda: page.value("#hits img", "naturalWidth"))
    page.click("#hits .card")
    page.wait(lambda: page.clock() > 8.1)
    assert page.value("video", "videoWidth") == 48 and page.shows("#detail svg")
    page.drag("end", 10)
    assert page.moment() == (8, 10) and page.value("video", "paused")
    page.run("document.querySelector('video').play()")  # As the player's own button does.
    page.wait(lambda: page.clock() > 10.3)
    page.click("#play")
    page.wait(lambda: page.value("video", "paused") and page.clock() == 10)

    with av.open(page.download("#download", "*.mp4")) as cut:
        assert cut.duration / av.time_base == pytest.approx(2, abs=0.2)
    page.type("#sentence", "the sky")
    cues = page.download("#vtt", "*.vtt").read_text()
    assert "00:00:08.000 --> 00:00:10.000\nthe sky" in cues and cues.count("-->") == 1


def test_labelling_by_keyboard(page, server):
    page.search("a blue scene")
    page.find("#hits .card").send_keys(Keys.ENTER)
    page.press(Keys.HOME, Keys.RIGHT, Keys.TAB, Keys.END)
    assert page.moment() == (0.1, 20)
    page.press("jjo", "jjjji", Keys.ENTER, Keys.ENTER)
    page.says("#state", "Saved")
    assert server.labels() == [("blue.mp4", "a blue scene", 14, 18)]
    page.press(Keys.ENTER, Keys.ESCAPE, Keys.ESCAPE)
    assert not page.shows("#viewer") and page.browser.switch_to.active_element == page.find("#hits .card")


@pytest.mark.parametrize("width", [390])
def test_both_handles_of_a_short_moment_can_be_held(page):
    page.open_video("old.avi")
    page.adjust(70, 71)
    page.run("arguments[0].scrollIntoView({block: 'center'})", page.find("#detail"))
    for end in ("#start", "#end"):
        hold = ActionChains(page.browser, 0).move_to_element_with_offset(page.find(end), 8, 0).click_and_hold()
        hold.move_by_offset(1, 0).move_by_offset(-1, 0).release().perform()
    assert page.moment() == (70, 71)
    page.drag("start", 68)
    assert page.moment() == pytest.approx((68, 71), abs=0.15)
    page.drag("end", 73)
    assert page.moment() == pytest.approx((68, 73), abs=0.15)


def test_previews_follow_the_handle_and_the_playhead(page, film):
    page.open_video("old.avi")
    page.says("#playback", "A preview")
    for time in (21, 36, 44):  # The strip makes room each time that the end reaches its edge.
        page.drag("end", time)
    page.wait(lambda: colour(page, film) == "green")
    assert page.clock() == page.moment()[1] == pytest.approx(44, abs=0.11) and not page.value("video", "controls")

    page.adjust(9, 10)  # Its preview ends at 39 s.
    page.wait(lambda: colour(page, film) == "red" and page.shows("#playback:not([data-kind=busy])"))
    page.type("#start-time", "38.5", Keys.TAB)
    page.click("#toggle")
    page.wait(lambda: page.clock() > 40 and colour(page, film) == "green")


def test_play_recovers_after_the_server_was_down(page, server):
    page.search("a blue scene")
    server.stop()
    page.click("#hits .card")
    page.says("#playback", "did not answer")
    page.says("#trouble", "does not answer")
    page.click("#save")
    page.says("#state", "Not saved")

    server.start()
    page.wait(lambda: page.texts("#trouble") == [""])
    page.click("#play")
    page.wait(lambda: page.clock() > 8.2)
    assert not page.shows("#playback")
    page.save()
    assert server.labels() == [("blue.mp4", "a blue scene", 8, 14)]
