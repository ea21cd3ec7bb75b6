"""Pin a release: `python tests/released/pin.py tests/released/NAME`, in a checkout of that release.

It stores what users store, made from synthetic data, with the answers that the release gives and the examples that its
docs show. Files that are pinned are never written again.
"""

import argparse
import inspect
import json
import os
import pkgutil
import re
import runpy
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, redirect_stdout, suppress
from functools import wraps
from importlib import import_module
from io import StringIO
from pathlib import Path
from unittest.mock import patch
from urllib.error import URLError
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import torch
from lightning import Callback, Trainer

import vmr_zoo
from vmr_zoo.annotations import read_annotations
from vmr_zoo.cli import main
from vmr_zoo.data import MomentDataModule, write_synthetic_data

WORKSHOP = Path("/tmp/vmr-zoo-release")  # Runs record absolute paths, and this one is nobody's.
STREAMS = ("slowfast", "clip")


def model(**settings):
    return " ".join(shlex.quote(f"--model.{name}={json.dumps(x).strip(chr(34))}") for name, x in settings.items())


def part(path, **arguments):
    return {"class_path": f"vmr_zoo.{path}", "init_args": arguments}


# With a high learning rate, three steps take every weight away from its first value, so that it shows in the answers.
SMALL = model(hidden_dim=8, lr=0.03, warmup_steps=4)
TINY = f"{SMALL} {model(word_dim=4, vocabulary_size=12)}"
DRNET = f"{TINY} {model(kernels=4, denoiser_layers=1, decoder_layers=1)}"
DETR = f"{TINY} {model(feedforward_dim=8, heads=2, encoder_layers=1, decoder_layers=1, queries=4)}"
DENOISE = f"{TINY} {model(layers=1)} --config=denoise"
WORDS = "--data.text_features=false"
TWO_STREAMS = f"--data.root=streams --data.video_features=[{','.join(STREAMS)}]"
NO_RECIPE = "--data=MomentDataModule --model"
RUNS = {
    "drnet": f"--config=drnet_small {DRNET}",
    "drnet_plus": f"--config=drnet_plus_small {DRNET} {model(alignment_dim=4, evidence_weight=3, top_k=4)} {WORDS}",
    # Each part replaces the settings that follow it, and `similarity_input` is off, since the widths differ.
    "drnet_parts": f"--config=drnet_small {DRNET} {TWO_STREAMS} "
    + model(postprocessor=part("postprocessing.NMS", threshold=0.4, top_k=6), top_k=3, round_to=2)
    + " "
    + model(intra_loss=part("losses.IntraVideoContrastiveLoss"), temperature=0.5)
    + " "
    + model(noise_loss="vmr_zoo.losses.DMILoss", noise_weight=0.5, feedback_layers=0),
    "drnet_own_layer": f"--config=drnet_small --config=drnet_own_layer {DRNET} {model(noise_threshold=None)}",
    "drnet_clip": f"--config=drnet_clip_small {SMALL} {model(kernels=4, feature_input=True)} {TWO_STREAMS}",
    "ddcnet_defaults": f"{NO_RECIPE}=vmr_zoo.DDCNet {model(hidden_dim=8, layers=1, word_dim=4, vocabulary_size=12)}",
    "ddcnet_own_recipe": "--config=my_ddcnet.yaml",
    "ddcnet": f"--config=ddcnet_small {TINY}",
    "ddcnet_plus": f"--config=ddcnet_plus_small {TINY} {model(alignment_dim=4)}",
    "ddcnet_joint": f"--config=ddcnet_small --config=ddcnet_paper_method {TINY} {model(alternate=False)} {WORDS}",
    "moment_detr": f"--config=moment_detr_small {DETR} {model(decoder_layers=2)} --optimizer=SGD --optimizer.lr=0.05 "
    f"--optimizer.momentum=0.9 {model(matcher=part('losses.HungarianMatcher', l1=0.1, iou=0.1, foreground=20))}",
    "qd_detr": f"--config=qd_detr_small {DETR} {model(max_words=2, round_to=2, nms_threshold=0.9)} "
    "--lr_scheduler=StepLR --lr_scheduler.step_size=2 --lr_scheduler.gamma=0.5",
    "tr_detr": f"--config=tr_detr_small {DETR} {WORDS}",
    "cg_detr": f"--config=cg_detr_small {DETR} {model(dummies=2, prompts=3)}",
    "univtg": f"--config=univtg_small {DENOISE} --model.denoiser.checkpoint=runs/drnet/version_0/best.ckpt",
    "univtg_published": f"--config=univtg_small {TINY} {model(layers=1, centre_video=False, similarity_input=False)} "
    + model(network=part("models.univtg.PublishedNetwork", heads=2, feedforward_dim=8, highlights="foreground")),
    "vms": f"--config=vms_small {DENOISE} --model.denoiser.denoiser_layers=1 --model.denoiser.kernels=4 "
    + model(round_to=2, temperature=0.2),
    "similarity_plus": f"--config=similarity_plus {model(length=6, top_k=5)} {TWO_STREAMS}",
    "similarity": "--config=similarity",
    "query_only": f"--config=query_only {model(hidden_dim=4, steps=8, vocabulary_size=12)}",
    "fixed_span": "--config=fixed_span",
    "pointer": f"{NO_RECIPE}=my_model.Pointer {model(dim=4)}",
    "denoised_pointer": f"{NO_RECIPE}=my_denoised_model.DenoisedPointer "
    + model(dim=4, mask={"hidden_dim": 8, "denoiser_layers": 1, "kernels": 4}),
}
OWN_RECIPE = """\
# A user's copy of a recipe. It leaves the generator, sigmas and denoise_weight at the class's defaults.
format_version: 1
recipe: my_ddcnet
monitor: val/R1@0.5
model:
  class_path: vmr_zoo.DDCNet
  init_args:
    hidden_dim: 8
    layers: 1
    proposals: 3
    max_width: 0.45
    word_dim: 4
    vocabulary_size: 12
    lr: 3.0e-2
data:
  class_path: vmr_zoo.data.MomentDataModule
  init_args:
    text_features: false
    max_clips: 200
    batch_size: 32
trainer:
  default_root_dir: runs/my_ddcnet
  max_epochs: 30
"""

# The pages that speak of every model, and the words that there stand for something other than a model's argument.
GENERAL_PAGES = ("data", "extending", "get_started", "own_data", "shared_space", "training")
OTHER_MEANINGS = {"dropout", "heads", "queries"}
MODEL_PAGES = {
    "DRNet": ["drnet"],
    "DRNetCLIP": ["drnet_clip"],
    "DDCNet": ["ddcnet"],
    "MomentDETR": ["moment_detr", "detr", "converting"],
    "QDDETR": ["qd_detr", "detr", "converting"],
    "TRDETR": ["tr_detr", "detr", "converting"],
    "CGDETR": ["cg_detr", "detr", "converting"],
    "UniVTG": ["univtg"],
    "VMS": ["vms", "univtg"],
    "SimilarityPlus": ["similarity"],
    "Similarity": ["similarity"],
    "FixedSpan": ["blind"],
    "QueryOnly": ["blind"],
}
SIZES = {"video_dim": 6, "text_dim": 6, "hidden_dim": 16}
# Values for the arguments whose default leaves them off. Any other argument is given its default.
VALUES = {
    "alignment_dim": 4,
    "alignment_loss": "vmr_zoo.losses.VideoSentenceContrastiveLoss",
    "alignment_weight": 1.0,
    "denoiser": "vmr_zoo.models.NoiseMask",
    "glove": "glove.txt",
    "guidance_weight": 10.0,
    "inter_loss": "vmr_zoo.losses.RankWeightedContrastiveLoss",
    "intra_loss": "vmr_zoo.losses.IntraVideoContrastiveLoss",
    "DDCNet.intra_loss": "vmr_zoo.losses.IntraVideoRankingLoss",
    "layer": "vmr_zoo.components.TransformerLayer",
    "max_words": 8,
    "network": "vmr_zoo.models.univtg.PublishedNetwork",
    "noise_loss": "vmr_zoo.losses.DMILoss",
    "postprocessor": "vmr_zoo.postprocessing.Voting",
    "rank_by": "similarity",
    "round_to": 2.0,
    "schedule": "cosine",
    "sentence_dim": 6,
    "similarity_level": 0.1,
    "span_map_weight": 3.0,
    "top_k": 3,
    "vocabulary_size": 12,
    "warmup_steps": 4,
    "word_dim": 4,
}
# What an argument needs beside it to have an effect.
NEEDS = {
    "DRNet.alignment_dim": {"span_map_weight": 3.0},
    "DRNet.evidence_weight": {"span_map_weight": 3.0, "alignment_dim": 4},
    "DRNet.voting": {"span_map_weight": 3.0},
    "DDCNet.alignment_loss": {"alignment_weight": 1.0},
    "DDCNet.alignment_window": {"alignment_weight": 1.0},
    "glove": {"text_dim": 0, "word_dim": 4},
    "kinship": {"rank_by": "similarity"},
    "similarity_level": {"rank_by": "similarity"},
    "vocabulary_size": {"text_dim": 0},
    "DDCNet.voting": {"rank_by": "similarity"},
    "word_dim": {"text_dim": 0},
}


def run(line):
    assert main(shlex.split(line)) == 0, line


def write_json(name, content):
    rows = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
    Path(name).write_text("{\n" + ",\n".join(rows) + "\n}\n")


@contextmanager
def watched_by(callback):
    """In here, every `fit` and `test` also has this callback, whatever its command says."""

    def attach(method):
        @wraps(method)
        def call(trainer, *arguments, **options):
            trainer.callbacks.append(callback)
            return method(trainer, *arguments, **options)

        return call

    with patch.object(Trainer, "fit", attach(Trainer.fit)), patch.object(Trainer, "test", attach(Trainer.test)):
        yield callback


class Optimisation(Callback):
    """The names of each optimiser's parameters, in the order of its stored state, and each step's learning rate."""

    def on_train_start(self, trainer, module):
        names = {x: name for name, x in module.named_parameters()}
        self.parameters = [[names[x] for g in each.param_groups for x in g["params"]] for each in trainer.optimizers]
        self.rates = []

    def on_train_batch_start(self, trainer, *_):
        self.rates.append(max((g["lr"] for each in trainer.optimizers for g in each.param_groups), default=0))


class Losses(Callback):
    """The losses of the first test batch. There is no dropout, and a term that draws random numbers is left out."""

    def on_test_batch_start(self, trainer, module, batch, batch_idx, dataloader_idx=0):
        if batch_idx == 0:
            first, *others = (module.losses(batch) for _ in range(8))
            self.terms = {name: float(x) for name, x in first.items() if all(x == y[name] for y in others)}


def queries(root):
    """For each test query of a data folder, the arguments of `retrieve()`."""
    for record in read_annotations(root / "test.jsonl"):
        streams = ["video"] if (root / "video").exists() else STREAMS
        video = np.hstack([np.load(root / f"{x}/{record.vid}.npz")["features"] for x in streams])
        yield video, dict(np.load(root / f"text/qid{record.qid}.npz")), record


def retrieve(model, root):
    """The moments of each test query, through `retrieve()`."""
    for video, arrays, record in queries(root):
        text = arrays["last_hidden_state"] if model.text_dim else record.query
        is_shared = "pooler_output" in arrays and isinstance(model, vmr_zoo.SimilarityPlus | vmr_zoo.DRNetCLIP)
        vector = {"sentence_vector": arrays["pooler_output"]} if is_shared else {}
        yield model.retrieve(video, text, record.duration, record.query, **vector)


def pin_data():
    """`data` has one stream, as wide as the words. `streams` has two, and a sentence vector as CLIP's downloads do."""
    write_synthetic_data("data", videos=(4, 1, 2), video_dim=6, text_dim=6)
    write_synthetic_data("streams", videos=(4, 1, 2), video_dim=6, text_dim=6, seed=1)
    rng = np.random.default_rng(0)
    Path("streams/video").rename("streams/clip")
    Path("streams/slowfast").mkdir()
    for file in sorted(Path("streams/clip").iterdir()):
        clips = len(np.load(file)["features"])
        np.savez(f"streams/slowfast/{file.name}", features=rng.normal(size=(clips, 4)).astype(np.float16))
    for file in sorted(Path("streams/text").iterdir()):
        np.savez(file, **dict(np.load(file)), pooler_output=rng.normal(size=6).astype(np.float16))


def pin_resuming(folder):
    """What the optimisers hold and do when the run goes on for two more epochs."""
    with watched_by(Optimisation()) as seen:
        run(
            f"fit --config={folder}/version_0/config.yaml --ckpt_path={folder}/version_0/best.ckpt "
            "--trainer.max_epochs=3"
        )
    shutil.rmtree(folder / "version_2")
    write_json(folder / "resumed.json", {"parameters": seen.parameters, "rates": seen.rates})


def pin_runs():
    """Each model's `fit` and `test`, a saved folder, and a report on all of them."""
    Path("my_ddcnet.yaml").write_text(OWN_RECIPE)
    for name, options in RUNS.items():
        folder = Path("runs", name)
        run(
            f"fit {options} {'' if '--data.root' in options else '--data.root=data'} --data.batch_size=3 "
            f"--trainer.max_epochs=1 --trainer.default_root_dir={folder} --trainer.accelerator=cpu"
        )
        with watched_by(Losses()) as seen:
            run(f"test --config={folder}/version_0/config.yaml")
        write_json(folder / "losses.json", seen.terms)
        pin_resuming(folder)
        (folder / "version_0/last.ckpt").unlink()
        vmr_zoo.load(folder / "version_0/best.ckpt").save_pretrained(f"saved/{name}")
    with redirect_stdout(StringIO()) as table:
        run("report runs --format=csv")
    Path("report.csv").write_text(table.getvalue())


def pin_other_models(checkout):
    """Models that come from no run: a plain `Trainer`'s checkpoint, a converted one, and an ONNX file."""
    import onnxruntime

    data = MomentDataModule("streams", video_features=list(STREAMS), batch_size=3)
    sizes = {"denoiser_layers": 1, "feedback_layers": 0, "decoder_layers": 0, "kernels": 4}
    trainer = Trainer(max_epochs=1, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(vmr_zoo.DRNet(data.video_dim, data.text_dim, 8, lr=0.03, **sizes), data)
    trainer.save_checkpoint("plain.ckpt")

    original = runpy.run_path(f"{checkout}/tests/conftest.py")["original"].__wrapped__(WORKSHOP, checkout)()
    run(f"convert {original.name} --out=saved/converted --streams slowfast=4 clip=6")
    original.unlink()
    paths = ("plain.ckpt", "saved/converted")
    write_json("answers.json", {x: list(retrieve(vmr_zoo.load(x), Path("streams"))) for x in paths})

    run("export saved/drnet --out=drnet.onnx")
    write_json("onnx.json", {"moments": list(ask_onnx(onnxruntime.InferenceSession("drnet.onnx"), Path("data")))})


def ask_onnx(session, root):
    for video, arrays, record in queries(root):
        inputs = {"video": video.astype(np.float32), "text": arrays["last_hidden_state"].astype(np.float32)}
        yield session.run(["moments"], inputs | {"duration": np.array(record.duration, np.float64)})[0].tolist()


def pin_videos(helpers):
    """A folder from `extract`, a model that was trained on it, and what `search` finds with that."""
    from vmr_zoo.video import Searcher

    helpers["build_encoder"](Path("encoder"), 150)
    colours, rows = list(helpers["COLOURS"].items()), ["vid,query,start,end"]
    for number in range(3):
        scenes = colours[number:] + colours[:number]
        frames = [(2 * n, 2 * n + 2, helpers["plain"](colour)) for n, (_, colour) in enumerate(scenes)]
        helpers["write_video"](Path(f"videos/{number}.mp4"), frames)
        rows.append(f"{number},a {scenes[1][0]} scene,2,4")
    Path("labels.csv").write_text("\n".join(rows) + "\n")
    run("extract videos --annotations=labels.csv --out=extracted --encoder=encoder")
    run(f"fit --config=drnet_clip_small {SMALL} --model.kernels=4 --data.root=extracted --trainer.default_root_dir=tmp")
    vmr_zoo.load("tmp/version_0/last.ckpt").save_pretrained("saved/on_videos")
    shutil.rmtree("tmp")
    write_json("hits.json", {"hits": Searcher("saved/on_videos").search("videos", "a blue scene")})


def pin_labels():
    """The `labels.jsonl` that the search page saves, through the API of a server that is started here."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, token = free.getsockname()[1], secrets.token_hex()

    def ask(path, body=None):
        request = Request(f"http://127.0.0.1:{port}/api/{path}", body and json.dumps(body).encode())
        request.add_header("Content-Type", "application/json")
        request.add_header("Authorization", f"Bearer {token}")
        with build_opener(ProxyHandler({})).open(request) as reply:
            return json.load(reply)

    server = subprocess.Popen(
        [sys.executable, "-m", "vmr_zoo", "serve", "videos", "--encoder=encoder", f"--port={port}"],
        env=os.environ | {"VMR_ZOO_TOKEN": token},
    )
    try:
        ids = {}
        while not ids:
            assert server.poll() is None, "The server has stopped."
            time.sleep(1)
            with suppress(URLError):
                ids = {x["video"]: x["id"] for x in ask("search?q=a+blue+scene&top_k=100")["hits"]}
        for video, query, start, end in [
            ("0.mp4", "a blue scene", 4, 6),
            ("1.mp4", "a blue scene", 2.25, 4),
            ("2.mp4", 'a "scène" in blue or green', 0, 2),
            ("2.mp4", 'a "scène" in blue or green', 6, 8),
        ]:
            ask("labels", {"id": ids[video], "query": query, "start": start, "end": end})
    finally:
        server.terminate()
        server.wait()


def pin_own_code(checkout, docs):
    """The files that `docs/extending.md` has a user write, made importable."""
    Path("own").mkdir()
    for _, _, title, code in docs["BLOCK"].findall((checkout / "docs/extending.md").read_text()):
        if title.endswith(".py"):
            Path("own", title).write_text(code)
    sys.path.insert(0, str(WORKSHOP / "own"))


def code_of_page(page, docs):
    """The blocks of a page that run or write a file. `docs` is what `tests/test_docs.py` defines."""
    blocks = []
    for mark, language, title, code in docs["BLOCK"].findall(page.read_text()):
        if title or language in ("bash", "python"):
            mark = "<!-- not run: as in the docs -->\n" if mark or page.stem in docs["MEASUREMENTS"] else ""
            title = title and f' title="{title}"'
            code = re.sub(r"(?m)^.*python -m benchmarks.*\n", "", code)  # They are no part of the package.
            blocks += [f"{mark}```{language}{title}\n{code}```\n"] if code else []
    return "\n".join(blocks)


def code_of_notebook(path):
    return ["".join(cell["source"]) for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "code"]


def pin_examples(checkout, docs):
    Path("examples").mkdir()
    for page in docs["PAGES"]:
        if code := code_of_page(page, docs):
            Path("examples", page.name).write_text(code)
    for path in checkout.glob("notebooks/*.ipynb"):
        Path("examples", f"{path.stem}.json").write_text(json.dumps(code_of_notebook(path), indent=0) + "\n")


def pin_names():
    """The names in each `__all__`. A back end is left out, since it is reached by its name alone."""
    found = [x.name for x in pkgutil.walk_packages(vmr_zoo.__path__, "vmr_zoo.") if x.ispkg or x.name.count(".") == 1]
    modules = [import_module(x) for x in ["vmr_zoo", *found] if not x.startswith(("vmr_zoo.ops.", "vmr_zoo.__"))]
    write_json("names.json", {x.__name__: x.__all__ for x in modules if getattr(x, "__all__", [])})


def defaults_of(cls):
    """A constructor's arguments, with those that it hands on to its base class."""
    own = inspect.signature(cls).parameters.values()
    handed_on = defaults_of(cls.__base__) if any(x.kind is x.VAR_KEYWORD for x in own) else {}
    return handed_on | {x.name: x.default for x in own if x.kind is not x.VAR_KEYWORD}


def pin_arguments(checkout):
    """For each model's argument that a page or a notebook names, the keywords of a call that gives it."""

    def named(pages):
        text = "".join((checkout / f"docs/{page}.md").read_text() for page in pages)
        return set(re.findall(r"(?:`|--model\.)(\w+)(?=[`=. ])", text))

    Path("glove.txt").write_text("dog 0.1 0.2 0.3 0.4\nruns 0.4 0.3 0.2 0.1\n")
    cells = "\n".join(cell for path in checkout.glob("notebooks/*.ipynb") for cell in code_of_notebook(path))
    calls = {}
    for name, pages in MODEL_PAGES.items():
        cls = getattr(vmr_zoo, name)
        shown = named(pages) | (named(GENERAL_PAGES) - OTHER_MEANINGS) | set(SIZES)
        shown |= {x for call in re.findall(rf"\b{name}\(([^)]*)", cells) for x in re.findall(r"(\w+)=", call)}
        defaults = defaults_of(cls)
        for argument in sorted(shown & defaults.keys()):
            key, default = f"{name}.{argument}", defaults[argument]
            value = VALUES.get(key, VALUES.get(argument, not default if isinstance(default, bool) else default))
            keywords = {argument: value} | SIZES | NEEDS.get(key, NEEDS.get(argument, {}))
            calls[key] = {x: keywords[x] for x in keywords if x in defaults}
            cls(**calls[key])
    write_json("arguments.json", calls)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out, checkout = parser.parse_args().out.resolve(), Path.cwd()
    if out.exists():
        sys.exit(f"{out} exists already.")
    WORKSHOP.mkdir()
    os.chdir(WORKSHOP)
    os.environ["VMR_ZOO_CACHE"] = str(WORKSHOP / "cache")
    sys.dont_write_bytecode = True
    torch.manual_seed(0)
    docs = runpy.run_path(f"{checkout}/tests/test_docs.py")
    pin_own_code(checkout, docs)
    pin_data()
    pin_runs()
    pin_other_models(checkout)
    pin_videos(runpy.run_path(f"{checkout}/tests/video/conftest.py"))
    pin_labels()
    pin_examples(checkout, docs)
    pin_names()
    pin_arguments(checkout)
    shutil.rmtree("cache")
    shutil.move(WORKSHOP, out)
