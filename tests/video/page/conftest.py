"""The page in a real browser, against one `vmr-zoo serve` that the tests share."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

import pytest
from selenium import webdriver
from selenium.common import ElementClickInterceptedException, NoSuchElementException, StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

FILMS = {
    "blue.mp4": [("red", 8), ("blue", 6), ("red", 6)],
    "<img src=x onerror=alert(1)>.mp4": [("white", 9)],
    "old.avi": [("red", 40), ("green", 8), ("red", 102)],  # No browser plays AVI.
}
NOT_YET = (NoSuchElementException, StaleElementReferenceException, ElementClickInterceptedException)


class Server:
    def __init__(self, home, encoder):
        self.home, self.encoder, self.folder = home, encoder, home / "videos"
        self.label_file = self.folder / "labels.jsonl"
        self.process = self.address = None

    def start(self):
        port = urlsplit(self.address).port if self.address else 0
        command = [sys.executable, "-m", "vmr_zoo", "serve", "videos", f"--port={port}", f"--encoder={self.encoder}"]
        places = {"VMR_ZOO_CACHE": str(self.home / "cache"), "XDG_STATE_HOME": str(self.home / "state")}
        self.process = subprocess.Popen(
            command, cwd=self.home, env=os.environ | places, stdout=subprocess.PIPE, text=True
        )
        self.address = self.process.stdout.readline().strip()
        assert self.address.startswith("http://127.0.0.1:")

    def stop(self):
        with self.process as process:
            self.process = None
            process.send_signal(signal.SIGINT)
            try:
                assert process.wait(60) == 130
            finally:
                process.kill()

    def labels(self):
        """Each window in the file, as (video, sentence, start, end)."""
        lines = self.label_file.read_text("utf-8").splitlines() if self.label_file.exists() else []
        rows = map(json.loads, lines)
        return sorted((x["vid"], x["query"], *window) for x in rows for window in x["relevant_windows"])

    def write_labels(self, labels):
        rows = (
            {"qid": n, "vid": video, "query": query, "duration": 20, "relevant_windows": [window]}
            for n, (video, query, *window) in enumerate(labels)
        )
        draft = self.home / "draft.jsonl"
        draft.write_text("".join(f"{json.dumps(x)}\n" for x in rows))
        draft.replace(self.label_file)


class Page:
    """What a user does and sees. Whatever takes time is waited for by its result."""

    def __init__(self, browser, width, downloads):
        self.browser, self.width, self.downloads = browser, width, downloads
        self.resize()

    def resize(self):
        """A headless window has a least width, so a phone is emulated."""
        metrics = {"width": self.width, "height": 900, "deviceScaleFactor": 1, "mobile": self.width < 500}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def visit(self, address):
        self.browser.get(address)
        self.wait(lambda: self.shows("#main"))

    def reload(self):
        self.browser.refresh()
        self.wait(lambda: self.shows("#main"))

    @contextmanager
    def other_tab(self, address):
        first = self.browser.current_window_handle
        self.browser.switch_to.new_window("tab")
        self.resize()
        self.visit(address)
        yield
        self.browser.close()
        self.browser.switch_to.window(first)

    def wait(self, condition):
        return WebDriverWait(self.browser, 60, 0.05, NOT_YET).until(lambda _: condition())

    def run(self, script, *arguments):
        return self.browser.execute_script(script, *arguments)

    def find(self, selector, text=""):
        script = "return [...document.querySelectorAll(arguments[0])].find(x => x.innerText.includes(arguments[1]))"
        return self.wait(lambda: self.run(script, selector, text))

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].filter(x => x.checkVisibility())"
        return self.run(f"{script}.map(x => x.innerText)", selector)

    def shows(self, selector):
        return bool(self.texts(selector))

    def says(self, selector, text):
        self.wait(lambda: any(text in x for x in self.texts(selector)))

    def value(self, selector, name="value"):
        return self.find(selector).get_property(name)

    def click(self, selector, text=""):
        def attempt():
            element = self.find(selector, text)
            self.run("arguments[0].scrollIntoView({block: 'center'})", element)
            return element.is_displayed() and element.is_enabled() and element.click() is None

        self.wait(attempt)

    def type(self, selector, *keys):
        self.find(selector).send_keys(Keys.CONTROL, "a", Keys.NULL, *keys)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def view(self, name):
        self.click("#tabs button", name)

    def search(self, sentence):
        self.type("#query", sentence, Keys.ENTER)
        self.says("#status", sentence[:40])

    def open_video(self, name):
        self.view("Videos")
        self.click("#videos .card", name)
        self.says("#name", name)

    def moment(self):
        return tuple(float(self.value(f"#{end}", "ariaValueNow")) for end in ("start", "end"))

    def adjust(self, start, end):
        self.type("#start-time", str(start), Keys.TAB)
        self.type("#end-time", str(end), Keys.TAB)

    def drag(self, end, time):
        """Takes hold of the handle's middle, and moves it by as much as its end is from `time`."""
        self.run("arguments[0].scrollIntoView({block: 'center'})", self.find("#detail"))
        first, last = (seconds(self.texts(x)[0]) for x in ("#from", "#to"))
        change = time - float(self.value(f"#{end}", "ariaValueNow"))
        pixels = round(change * self.find("#detail").rect["width"] / (last - first))
        ActionChains(self.browser, 0).drag_and_drop_by_offset(self.find(f"#{end}"), pixels, 0).perform()

    def focus(self):
        return self.run("return document.activeElement.id")

    def save(self, answer=None):
        self.click("#save")
        if answer:
            self.click("#question button", answer)
        self.says("#state", "Saved in")

    def clock(self):
        return seconds(self.texts("#clock")[0].split(" / ")[0])

    def place(self):
        return dict(parse_qsl(urlsplit(self.browser.current_url).query))

    def download(self, selector, pattern):
        for old in self.downloads.glob(pattern):
            old.unlink()
        self.click(selector)
        return self.wait(lambda: [x for x in self.downloads.glob(pattern) if x.stat().st_size])[0]

    @contextmanager
    def holding(self, part, fails=False):
        """Requests whose method and address hold `part` wait until the block ends, and then go on or fail."""
        script = """
            const [part, fails] = arguments, real = fetch, gate = new Promise((open) => (window.openGate = open));
            gate.then(() => (window.fetch = real));
            window.fetch = async (address, options) => {
              if (`${options?.method} ${address}`.includes(part) && (await gate, fails)) throw new TypeError();
              return real(address, options);
            };
        """
        self.run(script, part, fails)
        yield
        self.run("openGate()")

    def fits(self):
        return self.run("return document.documentElement.scrollWidth") <= self.width


def seconds(clock):
    minutes, rest = clock.split(":")
    return 60 * int(minutes) + float(rest)


@pytest.fixture(scope="session")
def shared_server(encoder, tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("page"), encoder)
    yield server
    if server.process:
        server.stop()


@pytest.fixture
def server(shared_server, film):
    """With the three films, and no labels."""
    if not shared_server.folder.exists():
        for name, scenes in FILMS.items():
            film(shared_server.folder / name, scenes)
    shared_server.label_file.unlink(missing_ok=True)
    if not shared_server.process:
        shared_server.start()
    return shared_server


@pytest.fixture
def browser(tmp_path):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    quiet = "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"
    for flag in f"--headless --disable-gpu --disable-dev-shm-usage --window-size=1280,1100 {quiet}".split():
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.add_experimental_option("prefs", {"download.default_directory": str(tmp_path / "downloads")})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser
        # A refused request is the server's word. Anything else is a script's error, or against the page's policy.
        assert [x for x in browser.get_log("browser") if x["level"] == "SEVERE" and x["source"] != "network"] == []


@pytest.fixture
def width():
    return 1280


@pytest.fixture
def page(browser, server, width, tmp_path):
    page = Page(browser, width, tmp_path / "downloads")
    page.visit(server.address)
    page.says("#library", f"{len(FILMS)} videos")
    return page
