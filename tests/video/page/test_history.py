import csv
from base64 import b64encode

import pytest
from PIL import Image
from selenium.webdriver import Keys

pytestmark = pytest.mark.slow
both_widths = pytest.mark.parametrize("width", [1280, 390])

HAND_OVER = """
    const [kind, name, base64] = arguments, data = new DataTransfer();
    data.items.add(new File([Uint8Array.from(atob(base64), (x) => x.charCodeAt(0))], name, {type: "image/png"}));
    const options = {bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data};
    document.body.dispatchEvent(kind === "drop" ? new DragEvent(kind, options) : new ClipboardEvent(kind, options));
"""


def exported(page):
    content = page.download("#csv", "*.csv").read_text("utf-8")
    assert content.startswith("\ufeffvideo,")
    return [*csv.DictReader(content[1:].splitlines())]


@both_widths
def test_the_address_holds_the_search(page):
    def shown():
        page.wait(lambda: page.value("#hits", "ariaBusy") == "false")
        controls = page.value("#query"), page.value("#length"), page.value("#hide-weak", "checked")
        return *controls, page.texts("#hits .card"), page.texts("#tabs [aria-current]")

    steps = [
        lambda: page.search("a blue scene"),
        lambda: page.search("a red scene"),
        lambda: page.type("#length", "2", Keys.TAB),
        lambda: page.click("#more"),
        lambda: page.click("#hide-weak"),
        lambda: page.view("Labels"),
    ]
    seen = []
    for step in steps:
        step()
        seen.append(shown())
    assert [len(x[3]) for x in seen[2:4]] == [12, 24] and seen[1][3] != seen[2][3]
    for state in reversed(seen[:-1]):
        page.browser.back()
        page.wait(lambda state=state: shown() == state)
    page.browser.execute_script("history.go(4)")
    page.wait(lambda: shown() == seen[4])
    assert [x["video"] for x in exported(page)] == page.texts("#hits .name")

    page.click("#hits li:nth-child(2) .card")
    moment = page.moment()
    page.reload()
    page.wait(lambda: shown() == seen[4] and page.shows("#viewer") and page.moment() == moment)
    with page.other_tab(page.browser.current_url):
        page.wait(lambda: shown() == seen[4] and page.shows("#viewer") and page.moment() == moment)
        assert page.fits()


@both_widths
def test_a_picture_outlasts_its_file(page, server, tmp_path):
    path = tmp_path / "green.png"
    Image.new("RGB", (48, 32), (30, 200, 30)).save(path)
    content = b64encode(path.read_bytes()).decode()
    page.find("#image").send_keys(str(path))
    page.says("#status", "green.png")
    path.unlink()
    assert exported(page)[0]["video"] == "old.avi"

    page.search("a blue scene")
    assert not page.shows("#picture")
    for step in (page.browser.back, page.reload):
        step()
        page.says("#status", "green.png")
        page.wait(lambda: page.value("#picture img", "naturalWidth") == 48)
    assert page.fits()
    for kind in ("drop", "paste"):
        page.run(HAND_OVER, kind, f"{kind}.png", content)
        page.says("#status", f"{kind}.png")

    page.visit(f"{server.address}&picture=elsewhere")
    page.says("#status", "a link cannot carry")


def test_controls_do_not_act_on_the_search_before(page):
    page.search("a red scene")
    with page.holding("api/search"):
        page.type("#query", "a blue scene", Keys.ENTER)
        page.click("#hide-weak")
        assert page.texts("#status") == ["Searching…"] and not page.shows("#hits li") and not page.shows("#more")
        page.click("#csv")
    download = page.wait(lambda: [x for x in page.downloads.glob("*.csv") if x.stat().st_size])[0]
    assert "a blue scene" in download.read_text("utf-8") and "a red scene" not in download.read_text("utf-8")

    with page.holding("api/search", fails=True):
        page.type("#query", "a green scene", Keys.ENTER)
    page.says("#status", "a green scene")  # The page asks again by itself.
    assert page.texts("#trouble") == [""]


@pytest.mark.parametrize("width", [390])
def test_a_long_sentence_is_noted_and_not_repeated(page):
    page.search(" ".join(["a blue scene"] * 30))
    assert page.find("#status").rect["height"] < 120 and page.shows("#notes li") and page.fits()


def test_a_missing_or_wrong_token_is_explained(page, server):
    for address, problem in ((server.address.split("?")[0], "has no token"), (f"{server.address}x", "is not the")):
        page.browser.get(address)
        page.says("#trouble", problem)
        page.says("#trouble", "vmr-zoo serve printed")
