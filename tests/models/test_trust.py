"""Code that comes with a model never runs. Each module here leaves a file behind if it is imported."""

import json
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import huggingface_hub
import pytest
import torch
from jsonargparse import set_parsing_settings
from lightning import Trainer

from vmr_zoo import DRNet, InputError, UniVTG, load
from vmr_zoo.parts import part_class
from vmr_zoo.video import Encoder

LAYER = """
from pathlib import Path
from torch import nn

Path("imported").touch()

class Layer(nn.Identity):
    def forward(self, x, mask):
        return x
"""
FORMS = ["saved", "model.ckpt"]


@pytest.fixture(autouse=True)
def module(tmp_path, monkeypatch):
    """Writes a module below the current folder, which is on the path, as under `python -m` or in a notebook."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def write(name, text=LAYER):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)

    yield write
    for name in [x for x in sys.modules if x.partition(".")[0] in ("own", "saved", "linked")]:
        del sys.modules[name]


def store(model=None, **settings):
    """In both forms, with settings that the model was not built from."""
    model = model or UniVTG(12, 8, hidden_dim=8, layers=1, layer="torch.nn.Identity")
    model.hparams.update(settings)
    model.save_pretrained("saved")
    trainer = Trainer(accelerator="cpu", logger=False)
    trainer.strategy.connect(model)
    trainer.save_checkpoint("model.ckpt")


@pytest.fixture
def score(vmr_zoo, data_folder):
    options = "--config=univtg_small", f"--data.root={data_folder}", "--trainer.enable_progress_bar=false"
    return lambda form, *flags: vmr_zoo("test", *options, f"--ckpt_path={form}", *flags)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("layer", ["own.Layer", {"class_path": "own:Layer", "init_args": {}}])
def test_your_own_layer_loads_and_is_named_but_not_in_strict_mode(form, layer, module, score, vmr_zoo, caplog):
    module("own.py")
    store(layer=layer)
    with pytest.raises(InputError, match="strict mode refuses"):
        load(form, strict=True)
    assert "strict mode refuses" in score(form, "--strict").err
    Path("a.mp4").touch()
    assert "strict mode refuses" in vmr_zoo("search", "a.mp4", "a dog", "--model", form, "--strict").err
    assert not Path("imported").exists()

    result = score(form)
    assert result.status == 0 and f"Importing own from {Path('own.py').absolute()}" in result.err
    assert type(load(form).network.encoder.layers[0]).__module__ == "own"
    with pytest.raises(InputError, match="strict mode refuses"):
        load(form, strict=True)


@pytest.mark.parametrize("name", ["saved.code.Layer", "own.Layer", "linked.Layer"])
def test_nothing_is_imported_from_a_saved_folder(name, module, score, monkeypatch):
    store(layer={"class_path": name})
    for file in ("saved/code.py", "saved/more/own.py"):
        module(file)
    monkeypatch.syspath_prepend("saved/more")
    Path("linked.py").symlink_to("saved/code.py")
    for form in FORMS:
        with pytest.raises(InputError, match="came with the model"):
            load(form)
        assert "came with the model" in score(form).err
    module("saved/__init__.py")
    sys.modules.pop("saved", None)
    with pytest.raises(InputError, match="came with the model"):
        UniVTG.load_from_checkpoint("model.ckpt")
    assert not Path("imported").exists()


def test_nothing_is_imported_from_a_download(module, monkeypatch):
    module("models--owner--name/snapshots/abc/own.py")
    monkeypatch.syspath_prepend("models--owner--name/snapshots/abc")
    with pytest.raises(InputError, match="came with the model"):
        part_class("own.Layer")
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("this.Layer", "standard library"),
        ("vmr_zoo.files.json.tool.Layer", "standard library"),
        ("os.getcwd", "standard library"),
        ("__hello__.Layer", "standard library"),
        ("own.__main__.Layer", "a program"),
        ("own.script.Other", "has no Other"),
        ("own", "full path"),
    ],
)
def test_what_could_not_hold_a_part_is_not_imported(name, message, module):
    for file in ("own/__main__.py", "own/script.py"):
        module(file)
    with pytest.raises(InputError, match=message):
        part_class(name)
    assert not Path("imported").exists() and not {"this", "__hello__"} & set(sys.modules)


def test_a_class_may_come_through_a_star_or_from_the_running_script(module, monkeypatch):
    module("own/layers.py")
    module("own/all.py", "from own.layers import *")
    monkeypatch.setattr(sys.modules["__main__"], "Layer", part_class("own.all.Layer"), raising=False)
    assert part_class("__main__.Layer").__module__ == "own.layers"


@pytest.mark.parametrize("name", ["torch.nn.Identity", "vmr_zoo.parts.nn.Identity"])
def test_strict_mode_allows_no_class_that_the_zoo_merely_imports(name):
    store(layer=name)
    load("saved")
    with pytest.raises(InputError, match="strict mode refuses"):
        load("saved", strict=True)


def test_strict_mode_opens_all_that_was_released(repository):
    of_users = "pointer", "denoised_pointer", "drnet_own_layer"
    folders = [x for x in repository.glob("tests/released/*/saved/*") if x.name not in of_users]
    assert folders and all(load(folder, strict=True) for folder in folders)


def test_strict_mode_holds_for_the_model_and_for_one_that_a_part_opens():
    class Mine(DRNet):
        pass

    Mine(12, 8, 8).save_pretrained("mine")
    store(denoiser={"class_path": "vmr_zoo.models.NoiseMask", "init_args": {"checkpoint": "mine"}}, layer=None)
    for path in ("mine", "saved"):
        with pytest.raises(InputError, match="Strict mode allows no other"):
            load(path, strict=True)
    assert type(load("mine")) is Mine


def test_neither_lightning_nor_the_parser_imports_what_the_arguments_name(module, score):
    module("own.py", LAYER.replace('"imported"', '"harmless"'))
    nested = {"class_path": "own.Layer", "init_args": {"part": {"class_path": "saved.code.Layer"}}}
    store(_instantiator="lightning.pytorch.cli.instantiate_module", layer=nested)
    module("saved/code.py")
    for form in FORMS:
        set_parsing_settings(instantiate_subclass_spec_in_any=True)  # Until a command turns it off.
        load(form)
        assert score(form).status == 0
    assert not Path("imported").exists()


@pytest.fixture
def url(tmp_path):
    """The current folder on a plain web server, which cannot send a part of a file."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_checkpoint_at_a_url_is_read_as_weights_alone(url):
    class Touches:
        def __reduce__(self):
            return Path.touch, (Path("imported"),)

    store(model := UniVTG(12, 8, hidden_dim=512, layers=1))  # It is larger than one block of a remote file.
    torch.testing.assert_close(UniVTG.load_from_checkpoint(f"{url}/model.ckpt", "cpu").state_dict(), model.state_dict())
    torch.save(torch.load("model.ckpt") | {"extra": Touches()}, "other.ckpt")
    for name, message in {"other": "more than tensors and plain values", "missing": "no checkpoint file at"}.items():
        with pytest.raises(InputError, match=message):
            UniVTG.load_from_checkpoint(f"{url}/{name}.ckpt")
    assert not Path("imported").exists()


@pytest.mark.parametrize("form", FORMS)
def test_an_argument_of_a_later_release_is_refused(form, score):
    store(sharpness=2)
    with pytest.raises(InputError, match="trained with sharpness, which this UniVTG does not take"):
        load(form)
    assert "trained with sharpness" in score(form).err


def test_the_arguments_that_a_subclass_fixes_are_not_unknown():
    class Narrow(UniVTG):
        def __init__(self, video_dim, text_dim):
            super().__init__(video_dim, text_dim, hidden_dim=8, layers=1)

    store(Narrow(12, 8))
    assert "hidden_dim" in json.loads(Path("saved/config.json").read_text())["settings"]
    assert [type(load(form)) for form in FORMS] == [Narrow, Narrow]


def test_a_hub_id_takes_a_revision(monkeypatch):
    store()
    asked = []

    def download(repository, revision, allow_patterns):
        asked.append((repository, revision))
        assert allow_patterns == ["config.json", "model.safetensors"]
        return "saved"

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    load("owner/name"), load("owner/name", revision="v1.0"), load("owner/name@refs/pr/1")
    for path in ("saved", "owner/name@v2"):
        with pytest.raises(InputError, match="A revision goes with a Hub id"):
            load(path, revision="v1")
    assert asked == [("owner/name", x) for x in (None, "v1.0", "refs/pr/1")]


@pytest.mark.slow
def test_an_encoders_hub_id_takes_a_revision(repository, monkeypatch):
    from transformers import AutoModel, AutoProcessor

    folder, asked = repository / "tests/released/d35ab9f/encoder", []
    for cls in (AutoModel, AutoProcessor):

        def download(name, revision, real=cls.from_pretrained, **options):
            asked.append((name, revision, options["trust_remote_code"]))
            return real(folder, **options)

        monkeypatch.setattr(cls, "from_pretrained", download)
    assert Encoder("owner/name@abc", "cpu").name == "owner/name@abc"
    assert asked == 2 * [("owner/name", "abc", False)]
