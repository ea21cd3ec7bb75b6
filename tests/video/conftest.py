import json
import subprocess
import sys
from fractions import Fraction
from itertools import pairwise
from time import monotonic, sleep
from types import SimpleNamespace

import av
import numpy as np
import pytest
import torch

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220), "white": (235, 235, 235)}
TICK = Fraction(1, 1000)


def write_video(path, frames, offset=0, rotation=0, sound=0, options=None):
    """`frames` are (start, end, image); `sound` is its length in seconds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    webm = path.suffix == ".webm"
    with av.open(str(path.resolve()), "w", options=options or {}) as file:
        stream = file.add_stream("libvpx" if webm else "libx264", 10, options={} if webm else {"bf": "0", "g": "25"})
        stream.codec_context.time_base = TICK
        stream.height, stream.width = frames[0][2].shape[:2]
        if rotation:
            stream.set_display_rotation(rotation)
        audio = file.add_stream("libopus" if webm else "aac", 48000) if sound else None
        lengths = {round(1000 * (start + offset)): round(1000 * (end - start)) for start, end, _ in frames}
        for time, (*_, image) in [*zip(lengths, frames, strict=True), (None, [None])]:
            frame = None
            if image is not None:
                frame = av.VideoFrame.from_ndarray(image, format="rgb24")
                frame.pts, frame.time_base = time, TICK
            for packet in stream.encode(frame):
                packet.duration = lengths[packet.pts]
                file.mux(packet)
        if audio:
            write_sound(file, audio, sound)
    return path


def write_sound(file, stream, seconds):
    wave = np.sin(np.arange(48000 * seconds, dtype=np.float32) / 10)[None] / 2
    frame = av.AudioFrame.from_ndarray(wave, format="fltp", layout="mono")
    frame.sample_rate, frame.pts = 48000, 0
    file.mux([*stream.encode(frame), *stream.encode()])


def plain(colour):
    return np.full((32, 48, 3), colour, np.uint8)


@pytest.fixture
def film():
    """Writes a video of plain colours, from (colour, seconds) pairs. `rates` are each scene's frames a second."""

    def make(path, scenes, rates=None, **options):
        frames, start = [], 0
        for (name, seconds), rate in zip(scenes, rates or [10] * len(scenes), strict=True):
            times = np.linspace(start, start + seconds, round(seconds * rate) + 1)
            frames += [(a, b, plain(COLOURS[name])) for a, b in pairwise(times)]
            start += seconds
        return write_video(path, frames, **options)

    make.frames, make.sound = write_video, write_sound
    make.colour = lambda image: min(COLOURS, key=lambda name: np.abs(image.mean((0, 1)) - COLOURS[name]).sum())
    return make


def build_encoder(folder, steps):
    """A tiny CLIP, trained for so many steps to match each colour with its name."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import CLIPConfig, CLIPImageProcessorPil, CLIPModel, CLIPProcessor, PreTrainedTokenizerFast

    words = ["<pad>", "<unk>", "a", "<end>", "scene", *COLOURS]
    splitter = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
    splitter.pre_tokenizer = pre_tokenizers.Whitespace()
    splitter.post_processor = processors.TemplateProcessing("$A <end>", special_tokens=[("<end>", 3)])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="<pad>", unk_token="<unk>")
    processor = CLIPProcessor(CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=16), tokenizer)
    size = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"vocab_size": len(words), "max_position_embeddings": 8, "eos_token_id": 3, "bos_token_id": 0}
    vision = {"image_size": 16, "patch_size": 8}
    torch.manual_seed(0)
    model = CLIPModel(CLIPConfig(text_config=size | text, vision_config=size | vision, projection_dim=16))
    images = [plain(x) for x in COLOURS.values()]
    batch = processor(text=[f"a {x} scene" for x in COLOURS], images=images, return_tensors="pt")
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(steps):
        output = model(input_ids=batch["input_ids"], pixel_values=batch["pixel_values"])
        (output.text_embeds @ output.image_embeds.T - torch.eye(4)).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return build_encoder(tmp_path_factory.mktemp("encoder"), 150)


@pytest.fixture(scope="session")
def other_encoder(tmp_path_factory):
    return build_encoder(tmp_path_factory.mktemp("other"), 0)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VMR_ZOO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("VMR_ZOO_TOKEN", raising=False)


@pytest.fixture(scope="session")
def loaded(encoder):
    from vmr_zoo.video import Encoder

    return Encoder(encoder)


@pytest.fixture
def served(loaded, tmp_path):
    """Makes a client of `videos`. It calls the application in this process, through no socket."""
    from starlette.testclient import TestClient

    from vmr_zoo.video import Searcher
    from vmr_zoo.video.search.access import Token
    from vmr_zoo.video.search.api import Site
    from vmr_zoo.video.search.labels import Labels
    from vmr_zoo.video.search.server import application

    sites = []

    def make(labels="labels.jsonl"):
        sites.append(site := Site(Searcher(encoder=loaded), tmp_path / "videos", Labels(tmp_path / labels)))
        app, headers = application(site, Token("secret")), {"Authorization": "Bearer secret"}
        client = TestClient(app, "http://127.0.0.1:8000", headers=headers)
        client.site = site
        client.videos = lambda: {x["video"]: x for x in client.get("/api/videos").json()["videos"]}
        client.labels = lambda: client.get("/api/labels").json()["labels"]
        return client

    yield make
    for site in sites:
        site.watcher.stop()


@pytest.fixture
def server_process(encoder, tmp_path):
    """Starts `vmr-zoo serve videos` on a free port."""
    processes = []

    def start(*flags, env=None):
        command = [sys.executable, "-m", "vmr_zoo", "serve", "videos", "--port=0", f"--encoder={encoder}", *flags]
        processes.append(process := subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True))
        origin, _, token = process.stdout.readline().strip().partition("/?token=")
        return SimpleNamespace(process=process, origin=origin, token=token)

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def until():
    """Waits for a condition. The limit only keeps a failing test from hanging."""

    def wait(condition):
        deadline = monotonic() + 60
        while not (result := condition()):
            assert monotonic() < deadline, "It never happened."
            sleep(0.02)
        return result

    return wait


@pytest.fixture
def search(vmr_zoo):
    def run(*arguments):
        result = vmr_zoo("search", *arguments, "--json")
        assert result.status == 0, result.err
        return json.loads(result.out)

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A captured log may name a file that is not UTF-8, which xdist cannot send."""
    report = yield
    report.sections = [(name, text.encode(errors="backslashreplace").decode()) for name, text in report.sections]
    return report
