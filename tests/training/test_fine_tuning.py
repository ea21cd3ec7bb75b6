"""What a run takes from `--init_from`, compared tensor by tensor with the file that it came from."""

import json
import re
import sys
from pathlib import Path
from shutil import copytree

import pytest
import torch
import yaml
from lightning import Trainer
from torch.testing import assert_close

from vmr_zoo import InputError, create_model, load
from vmr_zoo.components import WordEmbedding
from vmr_zoo.data import MomentDataModule
from vmr_zoo.data.matcher import Matcher
from vmr_zoo.data.samples import Preprocessing
from vmr_zoo.data.synthetic import write_synthetic_data
from vmr_zoo.training.cli import RecipeCLI
from vmr_zoo.types import Annotation

OWN_CLASSES = """
from torch import nn
from vmr_zoo import DRNet

class Probed(DRNet):
    def __init__(self, video_dim, text_dim=0, hidden_dim=1024, **kwargs):
        super().__init__(video_dim, text_dim, hidden_dim, **kwargs)
        self.probe = nn.Linear(hidden_dim, 3)

class Adding(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.linear = nn.Linear(dim, dim)

class Gating(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.linear = nn.Linear(dim, dim)

class Normed(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.norm = nn.BatchNorm1d(dim)

    def forward(self, x, mask):
        return x + self.norm(x.mT).mT
"""
OLD_WORDS = [Annotation(0, "v", "a zebra grazes, a dog naps", 9, ((0, 3),))]


@pytest.fixture
def own_classes(tmp_path, monkeypatch):
    (tmp_path / "tuned.py").write_text(OWN_CLASSES)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("tuned")
    del sys.modules["tuned"]


@pytest.fixture
def saved(tmp_path):
    """Saves a recipe's model with weights that no initialisation gives, and returns those."""

    def save(recipe="drnet_small", widths=(12, 8), model=None, **settings):
        model = model or create_model(recipe, *widths, hidden_dim=16, **settings)
        model.prepare(OLD_WORDS)
        for x in model.parameters():
            x.data += 0.01 * torch.randn_like(x)
        model.save_pretrained(tmp_path / "saved")
        return model.state_dict()

    return save


@pytest.fixture
def opened(data_folder, tmp_path, caplog):
    """The model with which `fit --init_from saved` would start."""
    caplog.set_level("INFO", "vmr_zoo")

    def open_(*flags, recipe="drnet_small"):
        start = f"--config={recipe}", f"--data.root={data_folder}", f"--init_from={tmp_path / 'saved'}"
        (cli := RecipeCLI("fit", [*start, *flags])).open()
        return cli.model

    return open_


def unequal(model, theirs):
    return [name for name, x in model.state_dict().items() if name not in theirs or not x.equal(theirs[name])]


def modules(names):
    return {name.rpartition(".")[0] for name in names}


def all_within(names, *prefixes):
    return bool(names) and all(name.startswith(prefixes) for name in names)


def fit(model, data, **options):
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    Trainer(accelerator="cpu", max_epochs=1, limit_val_batches=0, **quiet, **options).fit(model, data)
    return model


def stored(version, recipe="drnet_small"):
    return torch.load(f"runs/{recipe}/version_{version}/last.ckpt")["state_dict"]


# What fits


def test_a_subclass_takes_its_parents_weights_and_sizes(saved, opened, own_classes, caplog):
    theirs = saved()
    model = opened("--model=tuned.Probed")
    assert unequal(model, theirs) == ["probe.weight", "probe.bias"]
    share = 51 / sum(x.numel() for x in model.parameters())
    assert f"Loaded {1 - share:.1%} of the model's parameters: network" in caplog.text
    assert f"New are {share:.1%} of the model's parameters: probe." in caplog.text


def test_a_parent_takes_its_subclasss_weights(saved, opened, own_classes, caplog):
    theirs = saved(model=own_classes.Probed(12, 8, 16, feedback_layers=0))
    model = opened("--model=DRNet")
    assert type(model).__name__ == "DRNet" and not unequal(model, theirs)
    assert re.search(r"Left out are .*% of the checkpoint's parameters: probe\.", caplog.text)


def test_a_related_model_keeps_its_recipe_and_takes_the_blocks_that_both_have(saved, opened):
    theirs = saved("qd_detr_small", dropout=0.3)
    model = opened("--model.hidden_dim=16", recipe="tr_detr_small")
    new = {name.split(".")[1] for name in unequal(model, theirs)}
    assert new == {"fusion", "saliency_head", "moment_reader"} and model.hparams["dropout"] != 0.3


@pytest.mark.parametrize(
    ("recipe", "settings", "flag", "new"),
    [
        ("vms_small", {}, "--config=denoise", "denoiser."),
        ("vms_small", {"denoiser": "vmr_zoo.models.NoiseMask"}, "--model.denoiser=null", None),
        ("drnet_small", {}, "--config=denoise", "denoiser."),
        ("drnet_small", {}, "--model.decoder_layers=3", "network.decoder.layers.2."),
        ("drnet_small", {}, "--model.decoder_layers=1", None),
        ("drnet_small", {}, "--model.head=vmr_zoo.models.drnet.TemporalMapHead", "network.head.map."),
    ],
)
def test_a_module_may_come_or_go(recipe, settings, flag, new, saved, opened):
    theirs = saved(recipe, **settings)
    found = unequal(opened(flag, recipe=recipe), theirs)
    assert all_within(found, new) if new else not found


def test_another_width_renews_whole_layers_and_forgets_the_old_features(saved, opened, data_folder):
    old = create_model("drnet_small", 5000, 7, hidden_dim=16)  # That projection outweighs all the rest.
    old.preprocessing = Preprocessing((5000,), 2.0, encoder="old", token_features=True, clip_limit=75, scale_text=False)
    old.matcher = Matcher(torch.ones(5001, 2), torch.ones(8, 2), torch.tensor(1.0))
    theirs = saved(model=old)
    new = unequal(model := opened(), theirs)
    layers = [f"network.embedding.{x}.features.{n}" for x in ("video", "text") for n in (0, 2)]
    assert new == [f"{x}.{name}" for x in layers for name in ("weight", "bias")]
    assert model.matcher is None and model.preprocessing == Preprocessing() and not model.preprocessing.encoder


def test_words_give_way_to_text_features_only_when_asked(saved, opened, tmp_path):
    (tmp_path / "glove.txt").write_text("dog 1 2\n")
    theirs = saved(widths=(12, 0), glove=str(tmp_path / "glove.txt"), word_dim=2)
    assert not unequal(opened(), theirs)
    model = opened("--data.text_features=true")
    assert not model.word_embeddings and all_within(unequal(model, theirs), "network.embedding.text.features")


def test_text_features_give_way_to_words(saved, opened, caplog):
    theirs = saved()
    new = unequal(opened("--data.text_features=false"), theirs)
    assert modules(new) == {
        f"network.embedding.{x}" for x in ("words", "words.table", "text.features.0", "text.features.2")
    }
    assert re.search(r"Loaded [5-9]\d\.\d% .*word tables aside", caplog.text)  # The table has 2.4 million.


def test_equal_names_and_shapes_in_another_class_are_no_fit(saved, opened, own_classes):
    theirs = saved(layer=own_classes.Adding)
    new = unequal(opened("--model.layer=tuned.Gating"), theirs)
    assert new and new == [name for name in theirs if re.search(r"layers\.\d\.linear", name)]


@pytest.mark.parametrize(
    ("theirs", "ours", "flags", "cause"),
    [
        ("drnet_plus_small", "drnet_plus_small", ["--model.hidden_dim=32"], r"hidden_dim=16 \(here 32\)"),
        ("qd_detr_small", "tr_detr_small", ["--model.hidden_dim=32"], r"QDDETR.*hidden_dim=16 \(here 32\)"),
        ("drnet_small", "univtg_small", ["--model.hidden_dim=16"], "holds a DRNet, and this is a UniVTG"),
    ],
)
def test_almost_nothing_is_refused_though_the_word_table_fits(theirs, ours, flags, cause, saved, opened):
    saved(theirs, (12, 0))
    with pytest.raises(InputError, match=f"Almost nothing .*{cause}"):
        opened(*flags, recipe=ours)


@pytest.mark.slow
def test_a_run_on_other_widths_knows_its_earlier_videos_and_repeats_from_its_config(tiny, vmr_zoo, data_folder):
    tiny("fit")
    write_synthetic_data("wider", videos=(4, 2, 2), video_dim=20, text_dim=6, seed=1)
    start = "--init_from=runs/drnet_small/version_0/last.ckpt", "--data.root=wider"
    tiny("fit", *start, "--model.decoder_layers=3", "--model.lr=0.01", "--freeze=[network.denoiser]")
    model = load("runs/drnet_small/version_1/last.ckpt")
    first = MomentDataModule(data_folder).annotations("train")
    assert model.trained_on.seen(first) == [*first] and model.preprocessing.stream_dims == (20,)
    tiny("test", "--data.root=wider")
    assert vmr_zoo("fit", "--config=runs/drnet_small/version_1/config.yaml").status == 0
    assert_close(stored(3), stored(1), atol=0, rtol=0)


# The vocabulary


def test_new_words_take_the_free_rows_and_the_rest_are_counted(tmp_path, caplog):
    caplog.set_level("WARNING", "vmr_zoo")
    (tmp_path / "glove.txt").write_text("dog 1 2\ncat 3 4\n")
    words = WordEmbedding(4, 2, str(tmp_path / "glove.txt"))
    words.build(["the dog"])
    before = words.table.weight.data.add_(1).clone()
    words.grow(["the cat", "cat dog owl owl", "an emu"])
    assert words.vocabulary == {"dog": 1, "the": 2, "cat": 3, "owl": 4}
    assert words.table.weight[:3].equal(before[:3]) and words(["cat"]).vectors.tolist() == [[[3, 4]]]
    assert re.search("2 of the 8 tokens .* --model.vocabulary_size 6", caplog.text)


def test_a_stored_glove_file_may_be_gone_but_a_named_one_may_not(saved, opened, data_folder, tmp_path, caplog):
    (glove := tmp_path / "glove.txt").write_text("dog 1 2\n")
    saved(widths=(12, 0), glove=str(glove), word_dim=2)
    glove.unlink()
    model = fit(opened(), MomentDataModule(data_folder))
    assert "chef" in model.network.embedding.words.vocabulary and "glove.txt is gone" in caplog.text
    with pytest.raises(InputError, match="no GloVe file at typo"):
        opened("--model.glove=typo.txt")


@pytest.mark.parametrize("recipe", ["ddcnet_small", "cpl_small"])
def test_a_larger_vocabulary_keeps_each_words_rows(recipe, saved, opened):
    theirs = saved(recipe, vocabulary_size=5)
    ours = opened("--model.vocabulary_size=40", recipe=recipe).state_dict()
    assert sum(len(x) == 41 for x in ours.values()) == 3
    assert_close({name: x[: len(theirs[name])] for name, x in ours.items()}, dict(theirs), atol=0, rtol=0)
    with pytest.raises(InputError, match="knows 5 words"):
        opened("--model.vocabulary_size=4", recipe=recipe)


def test_a_new_vocabulary_takes_no_output_layer_of_the_old(saved, opened):
    theirs = saved("cpl_small")
    assert "network.word_head" in modules(unequal(opened("--model.word_dim=7", recipe="cpl_small"), theirs))


@pytest.mark.parametrize("bare", [False, True])
def test_a_loaded_model_learns_new_words_under_a_plain_trainer(bare, saved, data_folder, tmp_path):
    theirs = saved("query_only", lr=0.0)
    known = {*(model := load(tmp_path / "saved")).words.vocabulary.items()}
    data = MomentDataModule(data_folder)
    fit(model, data.train_dataloader() if bare else data)
    assert known < {*model.words.vocabulary.items()} and unequal(model, theirs) == ["words._extra_state"]
    assert model.words([x.query for x in data.annotations("train")]).ids.all() and model.training


@pytest.mark.slow
def test_resuming_and_scoring_keep_the_vocabulary(tiny, data_folder):
    tiny("fit", recipe="query_only")
    train = data_folder / "train.jsonl"
    train.write_text(train.read_text().replace('"a ', '"one '))
    last = "runs/query_only/version_0/last.ckpt"
    tiny("fit", f"--ckpt_path={last}", "--trainer.max_epochs=2", recipe="query_only")
    tiny("fit", f"--init_from={last}", recipe="query_only")
    assert "Vocabulary" not in tiny("test", f"--ckpt_path={last}", recipe="query_only").err
    first, resumed, tuned = ([*load(f"runs/query_only/version_{n}/last.ckpt").words.vocabulary] for n in range(3))
    assert resumed == first and tuned == [*first, "one"]


# What is fitted at a glance


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["drnet_clip_small", "similarity_plus", "fixed_span"])
def test_fine_tuning_fits_what_a_fresh_run_would_and_resuming_does_not(recipe, vmr_zoo, clip_folder):
    root = clip_folder()
    fewer = copytree(root, "fewer")
    rows = [json.loads(x) for x in (root / "train.jsonl").read_text().splitlines()]
    Path(fewer, "train.jsonl").write_text("".join(json.dumps(x) + "\n" for x in rows[1::3]))

    def fitted(data, *flags):
        options = f"--config={recipe}", f"--data.root={data}", "--trainer.max_epochs=1", "--trainer.accelerator=cpu"
        options += ("--data.video_features=[clip]",) * (recipe != "fixed_span")
        assert (result := vmr_zoo("fit", *options, *flags)).status == 0, result.err
        weights = stored(len([*Path("runs", recipe).iterdir()]) - 1, recipe)
        return torch.cat([x for name, x in weights.items() if name.startswith(("centring", "relative_spans"))])

    first, fresh, last = fitted(root), fitted(fewer), f"runs/{recipe}/version_0/last.ckpt"
    assert not first.equal(fresh) and fitted(fewer, f"--init_from={last}").equal(fresh)
    assert fitted(fewer, f"--ckpt_path={last}", "--trainer.max_epochs=2").equal(first)
    if recipe == "drnet_clip_small":
        assert fitted(fewer, f"--init_from={last}", "--freeze=[centring, presence]").equal(first)
        assert stored(4, recipe)["presence.sums"].equal(stored(0, recipe)["presence.sums"])


# Freezing


def test_mistakes_in_freezing_are_refused(saved, opened):
    saved(widths=(20, 8))
    for names, message in {
        "[decoder]": "Choose among .*network.decoder",
        "[network.embedding.vidoe]": "Choose among network.embedding.video,",
        "[network]": "nothing is left to train",
        "[network.embedding]": "network.embedding.video.features, which would be frozen at random",
    }.items():
        with pytest.raises(InputError, match=message):
            opened(f"--freeze={names}")


def test_frozen_words_and_running_statistics_stay(saved, own_classes, data_folder, tmp_path, caplog):
    theirs = saved(widths=(12, 0), layer=own_classes.Normed)
    (model := load(tmp_path / "saved")).freeze_parts("network.embedding", "network.decoder")
    changed = unequal(fit(model, MomentDataModule(data_folder)), theirs)
    assert all_within(changed, "network.denoiser", "network.feedback", "network.head", "network.global_head")
    assert any("running_mean" in x for x in changed) and "The word vectors are frozen" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "names", "flags"),
    [
        ("drnet_small", ["network.denoiser", "network.embedding"], ["--model.schedule=constant"]),
        ("qd_detr_small", ["inputs", "network.encoder"], ["--optimizer=SGD", "--optimizer.weight_decay=0.1"]),
        ("ddcnet_small", ["network.proposer"], ["--model.schedule=constant"]),
        ("ddcnet_small", ["network.inputs", "network.reconstructor"], ["--model.schedule=constant"]),
    ],
)
def test_frozen_weights_stay_and_a_resumed_run_equals_the_whole(recipe, names, flags, saved, tiny):
    theirs = saved(recipe)
    start = "--init_from=saved", f"--freeze={json.dumps(names)}", *flags
    tiny("fit", *start, "--trainer.max_epochs=2", recipe=recipe)
    tiny("fit", *start, recipe=recipe)
    resume = f"--ckpt_path=runs/{recipe}/version_1/last.ckpt", "--trainer.max_epochs=2", *flags
    tiny("fit", *resume, recipe=recipe)
    assert_close(stored(2, recipe), stored(0, recipe), atol=0, rtol=0)
    changed = unequal(load(f"runs/{recipe}/version_2/last.ckpt"), theirs)
    assert len(changed) > 10 and not any(x.startswith(tuple(names)) for x in changed)
    assert yaml.safe_load(Path(f"runs/{recipe}/version_2/config.yaml").read_text())["freeze"] == names
    assert "a resumed run keeps" in tiny("fit", *resume, "--freeze=[]", recipe=recipe, status=1).err
