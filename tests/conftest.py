import json
import os
import re
from argparse import Namespace
from itertools import cycle, islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from vmr_zoo.cli import main
from vmr_zoo.data.samples import Preprocessing, collate
from vmr_zoo.data.synthetic import write_synthetic_data
from vmr_zoo.types import Annotation


def pytest_collection_modifyitems(items):
    """The longest test goes first, so that no process idles while it ends."""
    items.sort(key=lambda item: "from_a_wheel" not in item.name)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parents[1]


@pytest.fixture(scope="session")
def real_data():
    if "VMR_ZOO_DATA" not in os.environ:
        pytest.skip("VMR_ZOO_DATA is not set")
    return Path(os.environ["VMR_ZOO_DATA"])


@pytest.fixture
def data_folder(tmp_path):
    write_synthetic_data(tmp_path / "data", videos=(6, 2, 3), video_dim=12, text_dim=8)
    return tmp_path / "data"


@pytest.fixture(scope="session")
def demo_folder(tmp_path_factory):
    """The data of `vmr-zoo demo`. Tests share it, and must not change it."""
    folder = tmp_path_factory.mktemp("demo") / "data"
    write_synthetic_data(folder)
    return folder


@pytest.fixture(scope="session")
def examples(repository):
    """The Python files that a page of the docs lists, by their names."""
    listing = re.compile(r'```python title="(.+?)"\n(.*?)```', re.DOTALL)
    return lambda page: dict(listing.findall((repository / f"docs/{page}.md").read_text()))


@pytest.fixture
def write_jsonl(tmp_path):
    def write(name, rows):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write


@pytest.fixture
def highlight_root(tmp_path, write_jsonl):
    """Writes two domains of "youtube_highlight" or "tvsum" in Lighthouse's form. Features show what is a highlight."""

    def write(name="youtube_highlight", surplus_clips=0):
        rng, root = np.random.default_rng(0), tmp_path / name
        for folder in ("clip", "slowfast", "clip_text"):
            (root / folder).mkdir(parents=True)
        for split, counts in {"train": (8, 8), "val": (3, 1)}.items():
            rows = []
            for domain, count in zip(["BK", "VT"] if name == "tvsum" else ["dog", "skiing"], counts, strict=True):
                for number in range(count):
                    vid, clips = f"-{domain}_{split}{number}", 12 + 3 * number
                    good = rng.permutation(clips) < 4
                    label, duration = good[:, None].astype(int), 1.67 * clips
                    if name == "tvsum":  # Its published duration counts clips.
                        label, duration = 3 * label + rng.integers(1, 3, (clips, 20)), clips
                    rows.append({"qid": vid, "vid": vid, "query": domain, "duration": duration, "domain": domain})
                    rows[-1] |= {"relevant_windows": None, "relevant_clip_ids": None, "label": label.tolist()}
                    for stream in ("clip", "slowfast"):
                        features = rng.normal(size=(clips + surplus_clips, 6))
                        features[:clips, 0] += np.where(good, 4, -4)
                        np.savez(root / f"{stream}/{vid}.npz", features=features)
                    np.savez(root / f"clip_text/{vid}.npz", token=np.ones((3, 8)))
            write_jsonl(f"{name}/{name}_{split}_release.jsonl", rows)
        return root

    return write


@pytest.fixture
def vmr_zoo(capsys, tmp_path, monkeypatch):
    """Runs the command line in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def original(tmp_path, repository):
    """Writes a checkpoint as showlab/UniVTG does, with any other options. Its first layers are cut or repeated to fit.

    The weights are random, at width 8. `answers.jsonl` beside them is what that code gave at 32659ac, query by query.
    """
    stored = load_file(repository / "tests/models/univtg_original/tensors.safetensors")
    usual = {"model_id": "univtg", "dset_type": "mr", "dset_name": "qvhighlights", "device": torch.device("cpu")}
    usual |= {"hidden_dim": 8, "nheads": 2, "dim_feedforward": 12, "enc_layers": 2, "n_input_proj": 2}
    usual |= {"v_feat_dim": 12, "t_feat_dim": 6, "ctx_mode": "video_tef", "clip_length": 2.0, "max_v_l": 75}
    usual |= {"v_feat_dirs": ["data/vid_slowfast", "data/vid_clip"], "t_feat_dir": "data/txt_clip"}
    usual |= {"eval_mode": "add", "round_multiple": -1, "nms_thd": 0.7}

    def write(without=(), **changes):
        options = {name: x for name, x in (usual | changes).items() if name not in without}
        weights = {name: x for name, x in stored.items() if name.startswith("module.")}
        for kind, width in {
            "vid": options["v_feat_dim"] + options.get("a_feat_dim", 0),
            "txt": options["t_feat_dim"],
        }.items():
            for name in ("LayerNorm.weight", "LayerNorm.bias", "net.1.weight"):
                x = weights[key := f"module.input_{kind}_proj.0.{name}"]
                weights[key] = x[..., torch.arange(width) % x.shape[-1]]
        torch.save({"model": weights, "opt": Namespace(**options), "epoch": 1}, tmp_path / "model_best.ckpt")
        return tmp_path / "model_best.ckpt"

    write.features = {name: x for name, x in stored.items() if "/" in name}
    return write


@pytest.fixture
def make_batch():
    """A batch from (clips, words, windows) triples. A triple always gives the same features; a clip is 2 s."""

    def make(*shapes, video_dim=12, text_dim=12):
        samples = []
        for clips, words, windows in shapes:
            generator = torch.Generator().manual_seed(1000 * clips + words)
            video = torch.randn(clips, video_dim, generator=generator)
            text = torch.randn(words, text_dim, generator=generator)
            sentence = " ".join(islice(cycle(["dog", "jumps", "over", "the", "gate"]), clips, clips + words))
            annotation = Annotation(len(samples), f"video{clips}", sentence, 2.0 * clips, tuple(windows))
            samples.append(Preprocessing()(annotation, video, text))
        return collate(samples)

    return make


@pytest.fixture
def clip_folder(tmp_path, write_jsonl):
    """Writes a data folder as CLIP's downloads are: `pooler_output` is in the space of `clip`, and the words are noise.

    A video has three scenes of 6 s among 12 kinds, and a query for each. The stream `motion` is noise too.
    """

    def write(videos=(8, 2, 6), noise=0.1, sentence=lambda kind: np.eye(12)[kind]):
        rng, root, qid = np.random.default_rng(0), tmp_path / "clip_data", 0
        for folder in ("clip", "motion", "text"):
            (root / folder).mkdir(parents=True)
        for split, count in zip(("train", "val", "test"), videos, strict=True):
            rows = []
            for vid in (f"{split}{number}" for number in range(count)):
                kinds = rng.choice(12, 3, replace=False)
                np.save(root / f"clip/{vid}.npy", rng.normal(np.eye(12)[kinds.repeat(6)], noise))
                np.save(root / f"motion/{vid}.npy", rng.normal(size=(18, 5)))
                for place, kind in enumerate(kinds):
                    arrays = {"last_hidden_state": rng.normal(size=(4, 12)), "pooler_output": 7 * sentence(kind)}
                    np.savez(root / f"text/qid{qid}.npz", **arrays)
                    window = [6 * place, 6 * place + 6]
                    rows.append({"qid": qid, "vid": vid, "query": f"kind {kind}", "duration": 18})
                    rows[-1]["relevant_windows"], qid = [window], qid + 1
            write_jsonl(f"clip_data/{split}.jsonl", rows)
        return root

    return write
