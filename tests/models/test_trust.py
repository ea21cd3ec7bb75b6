"""A stored model imports only what the user trusts. Each module here leaves a file behind if it is imported."""

import json
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path
from threading import Thread

import huggingface_hub
import pytest
import torch
import yaml
from jsonargparse import set_parsing_settings
from lightning import Trainer

from vmr_zoo import DRNet, InputError, UniVTG, load
from vmr_zoo.imports import _LIBRARIES
from vmr_zoo.models import NoiseMask
from vmr_zoo.video import Encoder, Searcher

LAYER = """
from pathlib import Path
from torch import nn

Path("imported").touch()

class Layer(nn.Identity):
    def forward(self, x, mask):
        return x
"""
MODEL = """
from vmr_zoo import UniVTG

class Colleagues(UniVTG):
    pass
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
    forget()


def forget():
    """As in a new process."""
    for name in [x for x in sys.modules if x.partition(".")[0] in ("own", "saved")]:
        del sys.modules[name]
    Path("imported").unlink(missing_ok=True)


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
def test_a_module_that_is_not_trusted_never_runs(form, layer, module, score, vmr_zoo):
    module("own.py")
    store(layer=layer)
    for opening in (lambda: load(form), lambda: UniVTG.load_from_checkpoint("model.ckpt"), lambda: Searcher(form)):
        with pytest.raises(InputError, match="--trust own,"):
            opening()
    Path("a.mp4").touch()
    assert "--trust own," in score(form).err
    for command in (["search", "a.mp4", "a dog", "--model", form], ["export", form, "--out=model.onnx"]):
        assert "--trust own," in vmr_zoo(*command).err
    assert not Path("imported").exists()


def test_a_files_name_in_a_flag_trusts_no_module(module, score):
    module("own.py")
    store(layer="own.ckpt")
    Path("model.ckpt").rename("own.ckpt")
    assert score("own.ckpt").status == 1 and not Path("imported").exists()


def test_a_module_is_trusted_by_its_name_its_package_a_flag_that_names_it_or_an_import(module, score, vmr_zoo):
    module("own/layers.py")
    store(layer="own.layers.Layer")
    for trust in (["own.layers"], ["own"], "own"):
        assert type(load("saved", trust=trust).network.encoder.layers[0]).__module__ == "own.layers"
        forget()
    for flag in ("--trust=own", "--model.layer=own.layers.Layer"):
        assert score("saved", flag).status == 0 and Path("imported").exists()
        forget()
    Path("a.mp4").touch()
    for command in (["search", "a.mp4", "a dog", "--model=saved"], ["export", "saved", "--out=a.mp4"]):
        assert "--trust" not in vmr_zoo(*command, "--trust=own").err and Path("imported").exists()
        forget()

    import_module("own")
    with pytest.raises(InputError, match=r"--trust own\.layers,"):  # An import of a package is not one of its modules.
        load("saved")
    import_module("own.layers")
    load("saved")
    with pytest.raises(InputError, match="strict mode refuses"):
        load("saved", strict=True)
    assert "strict mode refuses" in score("saved", "--strict").err


@pytest.mark.parametrize(("name", "message"), [("own.py", "Cannot import own.py"), ("./own", "by its name")])
def test_trust_takes_a_modules_name(name, message):
    store()
    with pytest.raises(InputError, match=message):
        load("saved", trust=[name])


def test_a_colleague_scores_a_subclass_with_the_recipe_of_its_base(module, score):
    module("own/model.py", MODEL)
    store(UniVTG(12, 8, hidden_dim=8, layers=1))
    config = json.loads(Path("saved/config.json").read_text())
    config["vmr_zoo"] |= {"model": "Colleagues", "module": "own.model"}  # A class outlives its module's import.
    Path("saved/config.json").write_text(json.dumps(config))
    assert "--trust own.model," in score("saved").err
    assert score("saved", "--trust=own").status == 0
    assert "own.model.Colleagues" in Path("runs/univtg_small/version_0/config.yaml").read_text()


def test_a_model_opens_as_the_class_of_its_own_module(caplog):
    first, second = (type("Twin", (UniVTG,), {"__module__": name}) for name in ("one", "two"))
    for number, cls in enumerate([first, second]):
        cls(12, 8, hidden_dim=8, layers=1).save_pretrained(f"saved{number}")
    assert [type(load(f"saved{number}")) for number in (0, 1)] == [first, second] and not caplog.messages


@pytest.mark.parametrize(
    "name",
    [
        *("os.getcwd", "pathlib.Path", "this.Layer", "vmr_zoo.files.json.tool.Layer", "vmr_zoo.files.read_json"),
        *("torchmetrics.MeanMetric", "torch.nn.DataParallel", "vmr_zoo.parts.nn.DataParallel", "numpy.f2py.Layer"),
    ],
)
def test_nothing_else_of_what_the_zoo_imports_may_be_named(name):
    store(layer=name)
    with pytest.raises(InputError, match=f"A stored model names {name}"):
        load("saved")
    assert not {"this", "json.tool"} & set(sys.modules)


@pytest.mark.slow
def test_the_list_of_libraries_has_each_that_brings_a_module():
    script = """
import torch, vmr_zoo.export.conversion, vmr_zoo.training.cli, vmr_zoo.video.search.searcher
from transformers import CLIPModel, SiglipModel
below = lambda cls: [z for x in cls.__subclasses__() for z in (x, *below(x))]
print(*{x.__module__.partition(".")[0] for x in below(torch.nn.Module)})
"""
    packages = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert {*packages.split()} - {*_LIBRARIES} == {"vmr_zoo"}


@pytest.mark.parametrize(
    "change",
    [
        {"model": {"class_path": "own.Layer"}},
        {"model": {"class_path": "vmr_zoo.UniVTG", "init_args": {"layer": "own.Layer"}}},
        {"data": {"class_path": "own.Layer"}},
        {"trainer": {"callbacks": ["own.Layer"]}},
        {"trainer": {"callbacks": [{"class_path": "LambdaCallback", "init_args": {"setup": "own.Layer"}}]}},
    ],
)
def test_a_runs_config_is_a_stored_model_too(change, module, vmr_zoo, data_folder):
    module("own.py")
    module("run/run.json", '{"format_version": 2}')
    config = {"model": "vmr_zoo.UniVTG", "data": {"class_path": "MomentDataModule", "init_args": {"root": "data"}}}
    module("run/config.yaml", yaml.safe_dump(config | change))
    assert "--trust own," in vmr_zoo("fit", "--config=run/config.yaml").err
    module("run/config.yaml", yaml.safe_dump(config | change | {"trust": ["own"]}))
    assert "cannot give trust" in vmr_zoo("fit", "--config=run/config.yaml").err
    assert not Path("imported").exists()


def test_a_run_repeats_and_is_costed_only_with_trust(module, score, vmr_zoo):
    module("own.py")
    store(layer="own.Layer")
    callback = "--trainer.callbacks=lightning.pytorch.callbacks.ModelSummary"
    assert score("saved", "--trust=own", callback).status == 0
    for command in (["test", "--config=runs/univtg_small/version_0/config.yaml"], ["report", "runs", "--cost"]):
        forget()
        assert "--trust own," in vmr_zoo(*command).err and not Path("imported").exists()
        result = vmr_zoo(*command, "--trust", "own")
        assert result.status == 0 and "--trust" not in result.err


def test_a_frozen_mask_needs_its_sources_front_but_not_its_loss(module, vmr_zoo, data_folder):
    module("own.py")
    model = DRNet(12, 8, 8, loss={"mask_weight": 3})
    store(model, loss=model.hparams.loss | {"class_path": "own.Loss"})
    mask = NoiseMask(12, 8, "saved")
    torch.testing.assert_close(mask.denoiser.state_dict(), model.network.denoiser.state_dict())
    assert mask.settings["mask_weight"] == 3
    flags = "--config=univtg_small", "--config=denoise", f"--data.root={data_folder}", "--trainer.max_steps=1"
    assert vmr_zoo("fit", *flags, "--model.denoiser.checkpoint=model.ckpt").status == 0

    model.hparams["layer"] = "own.Layer"
    model.save_pretrained("other")
    with pytest.raises(InputError, match="--trust own,"):
        NoiseMask(12, 8, "other")
    assert not Path("imported").exists()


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
        load(form, trust=["own"])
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
