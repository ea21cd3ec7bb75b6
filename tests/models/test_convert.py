import json
import os
import shutil
import sys
import tarfile
from argparse import Namespace
from itertools import product
from pickle import UnpicklingError
from types import ModuleType

import numpy as np
import pytest
import torch
from torch import nn

from vmr_zoo import InputError, UniVTG, load
from vmr_zoo.data import CharadesSTA, QVHighlights, glove_features
from vmr_zoo.data.streams import CLIP_ENCODER
from vmr_zoo.io.original_inputs import metadata, with_time_last
from vmr_zoo.io.originals import Original, load_renamed, read_original
from vmr_zoo.models.callbacks import check_data
from vmr_zoo.models.convert import convert

QUICK = ["--config", "univtg_qvh", "--data.root", "data"]
CLIP_FIRST = ["features/clip", "features/slowfast"]


@pytest.fixture
def answers(repository):
    return [json.loads(x) for x in (repository / "tests/models/univtg_original/answers.jsonl").read_text().splitlines()]


@pytest.fixture
def root(original, answers, tmp_path, write_jsonl):
    """The stored queries, in UniVTG's layout. The train split asks other sentences of the same features."""
    labels = [{name: x[name] for name in ("qid", "vid", "query", "duration", "relevant_windows")} for x in answers]
    write_jsonl("data/qvhighlights_val.jsonl", labels)
    train = [x | {"qid": x["qid"] + 10, "vid": f"train_{x['vid']}", "query": "other"} for x in labels]
    write_jsonl("data/qvhighlights_train.jsonl", train)
    for name, x in original.features.items():
        folder, _, key = name.partition("/")
        (tmp_path / "data" / folder).mkdir(exist_ok=True)
        for stem in [key, int(key) + 10] if folder == "txt_clip" else [key, f"train_{key}"]:
            np.save(tmp_path / "data" / folder / f"{stem}.npy", x.numpy())
    return tmp_path / "data"


def validated(vmr_zoo, tmp_path, *flags):
    result = vmr_zoo("validate", *QUICK, "--ckpt_path", "saved", *flags)
    assert result.status == 0, result.err
    *_, newest = sorted(tmp_path.glob("runs/*/*/val_predictions.jsonl"))
    return [json.loads(x) for x in newest.read_text().splitlines()], result.err


def retrieved(model, original, row, streams=("vid_slowfast", "vid_clip")):
    video = torch.cat([original.features[f"{name}/{row['vid']}"] for name in streams], dim=1)
    return np.array(model.retrieve(video, original.features[f"txt_clip/{row['qid']}"], row["duration"]))


def test_a_converted_univtg_gives_its_originals_answers_in_a_padded_batch(original, root, answers, vmr_zoo, tmp_path):
    result = vmr_zoo("convert", original(), "--out", "saved")
    assert "UniVTG, which reads slowfast + clip in clips of 2 s" in result.out and "txt_position_embed" in result.err
    found, messages = validated(vmr_zoo, tmp_path, "--strict")
    assert "trained" not in messages
    for ours, theirs in zip(found, answers, strict=True):
        np.testing.assert_allclose(ours["pred_relevant_windows"], theirs["pred_relevant_windows"], atol=2e-4)
        np.testing.assert_allclose(ours["pred_saliency_scores"], theirs["pred_saliency_scores"], atol=1e-3)
    assert "not empty" in vmr_zoo("convert", original(), "--out", "saved").err


def test_retrieve_needs_the_streams_widths(original, answers):
    with pytest.raises(InputError, match="--streams slowfast=WIDTH clip=WIDTH"):
        retrieved(convert(original()), original, answers[0])
    model = convert(original(), ["slowfast=4", "clip=6"])
    np.testing.assert_allclose(retrieved(model, original, answers[0]), answers[0]["pred_relevant_windows"], atol=2e-4)


@pytest.mark.parametrize("options", [{}, {"no_norm_tfeat": True}])
def test_a_run_takes_the_checkpoints_order_and_scaling(options, original, root, answers, vmr_zoo, tmp_path):
    path = original(v_feat_dirs=CLIP_FIRST, **options)
    assert vmr_zoo("convert", path, "--out", "saved").status == 0
    found, messages = validated(vmr_zoo, tmp_path)
    assert "video_features=[clip, slowfast]" in messages and "trained" not in messages
    model = convert(path, ["clip=6", "slowfast=4"])
    assert model.preprocessing.text(torch.tensor([[2.0]])) == (2 if options else 1)
    for ours, row in zip(found, answers, strict=True):
        wanted = retrieved(model, original, row, ("vid_clip", "vid_slowfast"))
        np.testing.assert_allclose(ours["pred_relevant_windows"], wanted, atol=2e-4)
    for streams in ("[slowfast, clip]", "[vid_slowfast, vid_clip]"):
        refused = vmr_zoo("validate", *QUICK, "--ckpt_path", "saved", "--data.video_features", streams)
        assert refused.status == 1 and "another order" in refused.err


@pytest.mark.parametrize(
    ("options", "streams", "warning"),
    [
        ({"clip_length": 0.5}, [], "trained on clips of 0.5 s, but video v0 lasts 24 s"),
        ({"t_feat_dir": "features/bert"}, [], "the text features bert"),
        ({}, ["--streams", "i3d=4", "vgg=6"], "the video streams [i3d, vgg], but reads [slowfast, clip]"),
    ],
)
def test_other_data_than_the_originals_is_named(options, streams, warning, original, root, vmr_zoo, tmp_path):
    assert vmr_zoo("convert", original(**options), "--out", "saved", *streams).status == 0
    assert warning in validated(vmr_zoo, tmp_path)[1]


def test_streams_of_other_widths_than_the_originals_are_refused(original, root):
    data = QVHighlights(root)
    with pytest.raises(InputError, match=r"widths \[5, 5\], but this data has \[4, 6\]"):
        check_data(convert(original(), ["slowfast=5", "clip=5"]), data, "validate")


def test_a_val_split_that_the_original_may_have_trained_on_is_named(original, root, answers, write_jsonl, caplog):
    rows = [answers[0] | {"qid": number, "vid": f"v{number}"} for number in range(40)]
    for split in ("train", "test"):
        write_jsonl(f"data/charades_{split}.jsonl", rows)
    for number, (folder, name) in product(range(40), [("vid_slowfast", "v"), ("vid_clip", "v"), ("txt_clip", "")]):
        np.save(root / f"{folder}/{name}{number}.npy", original.features[f"{folder}/{name}0"].numpy())
    for options, stage, warned in [
        ({}, "validate", True),
        ({}, "fine-tune", True),
        ({}, "test", False),
        ({"val_labels": "charades_test.jsonl"}, "validate", False),
    ]:
        caplog.clear()
        check_data(convert(original()), CharadesSTA(root, **options), stage)
        assert ("scores are too high" in caplog.text) == warned


@pytest.mark.parametrize("surplus", [1, 2])
def test_an_extractors_surplus_clips_are_cut_as_the_original_does(surplus, original, root, answers, vmr_zoo, tmp_path):
    path, row = original(max_v_l=12, without=["model_id"]), answers[0]
    model = convert(path, ["slowfast=4", "clip=6"])
    model.save_pretrained(tmp_path / "saved")
    wanted = retrieved(model, original, row)
    for name in ("vid_slowfast/v0", "vid_clip/v0"):
        x = original.features[name]
        original.features[name] = torch.cat([x, x[:surplus]])
        np.save(root / f"{name}.npy", original.features[name].numpy())
    np.testing.assert_allclose(retrieved(model, original, row), wanted)
    np.testing.assert_allclose(validated(vmr_zoo, tmp_path)[0][0]["pred_relevant_windows"], wanted, atol=2e-4)
    for clips, duration in [(15, 30), (14, 31)]:  # These are longer videos.
        assert len(model.highlights(torch.randn(clips, 10), torch.randn(3, 6), duration)) == clips


def test_a_video_past_the_originals_limit_is_read_to_its_end(original, root, answers, vmr_zoo, tmp_path):
    model, row = convert(original(max_v_l=6, without=["model_id"]), ["slowfast=4", "clip=6"]), answers[0]
    model.save_pretrained(tmp_path / "saved")
    video = torch.cat([original.features[f"{name}/v0"] for name in ("vid_slowfast", "vid_clip")], dim=1)
    text, lengths = original.features[f"txt_clip/{row['qid']}"], set()
    model.network.register_forward_pre_hook(lambda _, x: lengths.add(x[0].video.shape[1]))
    moments = model.retrieve(video, text, 24.0)
    assert lengths == {6}
    np.testing.assert_allclose(validated(vmr_zoo, tmp_path)[0][0]["pred_relevant_windows"], moments, atol=3e-4)
    assert model.retrieve(torch.cat([video[:6], -video[6:]]), text, 24.0) != moments


def test_fine_tuning_keeps_the_order_and_learns_the_widths(original, root, vmr_zoo, tmp_path):
    assert vmr_zoo("convert", original(v_feat_dirs=CLIP_FIRST), "--out", "saved").status == 0
    result = vmr_zoo("fit", *QUICK, "--init_from", "saved", "--trainer.max_epochs", 1, "--trainer.accelerator=cpu")
    assert result.status == 0 and "trained on" not in result.err, result.err
    before, after = load("saved"), load("runs/univtg_qvh/version_0/best.ckpt")
    assert after.preprocessing.stream_dims == (6, 4) and after.preprocessing.token_features
    for name, x in after.state_dict().items():
        assert 0 < (x - before.state_dict()[name]).abs().max() < 1e-3, name
    validated(vmr_zoo, tmp_path)
    report = vmr_zoo("report", "runs", "--format=csv").out
    assert "checkpoint=saved" in report and "verbose" not in report


@pytest.mark.parametrize(
    ("folders", "width", "names", "widths"),
    [
        (["../features/slowfast_features/", "../features/clip_features"], 2816, ["slowfast", "clip"], (2304, 512)),
        (["features/tacos/clip", "features/tacos/slowfast"], 2816, ["clip", "slowfast"], (512, 2304)),
        (["features/umt_clip_features"], 512, ["clip"], (512,)),
        (["vid_clip"], 768, ["clip"], (768,)),
        (["mine", "vid_clip"], 600, ["mine", "clip"], None),
    ],
)
def test_streams_are_told_by_their_folders(folders, width, names, widths, original):
    model = convert(original(v_feat_dirs=folders, v_feat_dim=width + 2, t_feat_dim=512))
    assert [x.name for x in model.trained_on.video] == names and model.preprocessing.stream_dims == widths
    assert model.preprocessing.encoder == (CLIP_ENCODER if widths == (512,) else None)


@pytest.mark.parametrize(
    ("options", "longest", "scaled"),
    [
        ({"dset_name": "hl", "max_v_l": 40}, 80, True),
        ({"dset_name": "tacos", "max_v_l": -1}, 1403, True),
        ({"dset_name": "youtube_highlight", "max_v_l": 600}, 1000, False),
        ({"dset_name": "tvsum", "max_v_l": 10, "model_id": "univtg"}, 150, True),
    ],
)
def test_lengths_and_scaling_follow_the_code_base(options, longest, scaled, tmp_path):
    found = metadata(Original(tmp_path, options | {"clip_length": 2, "v_feat_dirs": ["clip"]}, {}), "Model", 4, 4)
    assert (found.longest_video, found.preprocessing.scale_text, found.preprocessing.max_clips) == (
        longest,
        scaled,
        None,
    )


def test_youtube_highlights_nominal_clip_length_is_not_believed(original, highlight_root, vmr_zoo):
    options = {"dset_name": "youtube_highlight", "clip_length": 1, "max_v_l": 1000, "v_feat_dirs": ["clip"]}
    path = original(**options, v_feat_dim=8, t_feat_dim=8, without=["model_id"])
    assert "spread evenly" in vmr_zoo("convert", path, "--out", "saved").out
    data = "--data=YouTubeHighlights", f"--data.root={highlight_root()}", "--data.domain=dog"
    result = vmr_zoo("test", *QUICK, *data, "--ckpt_path=saved")
    assert "YouTube-mAP" in result.out and "trained on" not in result.err, result.err
    assert load("saved").highlights(torch.randn(12, 6), torch.randn(3, 8), 24)[-1][:2] == (22, 24)


def test_lighthouses_audio_becomes_a_stream_before_the_time(original):
    def first_layer(checkpoint, *parts):
        x, weights = torch.cat(parts), {k.partition("vid_proj.0.")[2]: v for k, v in checkpoint.weights.items()}
        return weights["net.1.weight"] @ nn.functional.layer_norm(
            x, x.shape, weights["LayerNorm.weight"], weights["LayerNorm.bias"]
        )

    path = original(ctx_mode="video_audio_tef", a_feat_dim=3, a_feat_dirs=["features/pann"])
    theirs, (video, time, audio) = read_original(path), torch.randn(15).split([10, 2, 3])
    ours = with_time_last(theirs)
    torch.testing.assert_close(first_layer(ours, video, audio, time), first_layer(theirs, video, time, audio))
    assert [x.name for x in convert(path).trained_on.video] == ["slowfast", "clip", "pann"]


def test_audio_past_a_videos_end_is_cut_for_a_converted_model_alone(original, root, answers, vmr_zoo, tmp_path):
    path = original(ctx_mode="video_audio_tef", a_feat_dim=3, a_feat_dirs=["features/pann"], without=["model_id"])
    model, audio = convert(path, ["slowfast=4", "clip=6", "pann=3"]), torch.randn(75, 3)
    model.save_pretrained(tmp_path / "saved")
    (pann := root / "features/QVHighlight/pann").mkdir(parents=True)
    for row in answers:
        clips = len(original.features[f"vid_clip/{row['vid']}"])
        original.features[f"pann/{row['vid']}"] = audio[:clips]
        for vid in (row["vid"], f"train_{row['vid']}"):
            np.save(pann / f"{vid}.npy", audio.numpy())
    for ours, row in zip(validated(vmr_zoo, tmp_path)[0], answers, strict=True):
        wanted = retrieved(model, original, row, ("vid_slowfast", "vid_clip", "pann"))
        np.testing.assert_allclose(ours["pred_relevant_windows"], wanted, atol=2e-4)
    fit = "fit", *QUICK, "--trainer.max_epochs=1", "--trainer.accelerator=cpu"
    assert vmr_zoo(*fit, "--init_from=saved").status == 0
    assert vmr_zoo("validate", *QUICK).status == 0

    own = vmr_zoo(*fit, "--data.video_features=[slowfast, clip, pann]", "--model.hidden_dim=8")
    assert own.status == 1 and "Streams must have the same clips" in own.err
    np.save(pann / "v0.npy", audio[:5].numpy())
    assert "v0.npy has 5" in vmr_zoo("validate", *QUICK, "--ckpt_path=saved").err


GLOVE = "a 1 2 3 4 5 6\ndog -3 0 1 0 2 9\nruns 7 1 -1 2 0 0\n. 1 1 1 1 1 2\n"
SENTENCE, VECTORS = " A  DOG zzz runs.", [[1, 2, 3, 4, 5, 6], [-3, 0, 1, 0, 2, 9], [0] * 6, [0] * 6]


def test_a_glove_model_is_scored_from_a_glove_file(original, root, answers, vmr_zoo, tmp_path, write_jsonl):
    path = original(t_feat_dir="features/qvhighlight/glove", without=["model_id"])
    assert "glove.6B.300d.txt" in vmr_zoo("convert", path, "--out=saved", "--streams", "slowfast=4", "clip=6").err
    row = {name: answers[0][name] for name in ("qid", "vid", "duration", "relevant_windows")} | {"query": SENTENCE}
    for split in ("val", "test"):
        write_jsonl(f"data/qvhighlights_{split}.jsonl", [row])
    assert "nlp.stanford.edu" in vmr_zoo("validate", *QUICK, "--ckpt_path=saved").err

    (file := root / "glove.6B.300d.txt").write_text(GLOVE)
    assert glove_features(file, [SENTENCE, "runs"])[0].tolist() == VECTORS
    assert glove_features(file, ["zzz"])[0].tolist() == [[0] * 6]
    original.features[f"txt_clip/{row['qid']}"] = torch.tensor(VECTORS)
    model = load("saved")
    assert model.preprocessing.text(torch.tensor(VECTORS)).tolist() == VECTORS
    wanted, (found, messages) = retrieved(model, original, row), validated(vmr_zoo, tmp_path)
    np.testing.assert_allclose(found[0]["pred_relevant_windows"], wanted, atol=2e-4)
    assert "trained" not in messages and "test/mAP" in vmr_zoo("test", *QUICK, "--ckpt_path=saved").out

    file = file.rename(tmp_path / file.name)
    again, messages = validated(vmr_zoo, tmp_path, f"--data.text_features={file}")
    assert again == found and "trained" not in messages
    other = f"--data.text_features={file.rename(tmp_path / 'glove.840B.300d.txt')}"
    refused = vmr_zoo("validate", *QUICK, "--ckpt_path=saved", other)
    assert refused.status == 1 and "trained on glove.6B.300d.txt, not on" in refused.err
    file.write_text("qqq 1 2 3 4 5 6")
    assert (
        "no word of the queries" in vmr_zoo("validate", *QUICK, "--ckpt_path=saved", f"--data.text_features={file}").err
    )


@pytest.mark.parametrize(
    ("text", "sentences", "cause"),
    [
        ("400000 6\n" + GLOVE, ["a dog"], "not a GloVe text file"),
        (GLOVE[:-20], ["dog runs"], "line 3: the vector has"),
        (GLOVE, "a dog", "a list of sentences"),
    ],
)
def test_mistakes_with_a_glove_file(text, sentences, cause, tmp_path):
    (tmp_path / "glove.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        glove_features(tmp_path / "glove.txt", sentences)


def test_cg_detrs_folders_for_vgg_and_tvsum_are_understood(original):
    options = {"v_feat_dirs": ["../features/charades/vgg_features/rgb_features"], "t_feat_dir": "clip_text_features/"}
    model = convert(original(**options, t_feat_dim=300, clip_length=0.166666, max_v_l=-1, without=["model_id"]))
    assert (model.trained_on.video[0].name, model.trained_on.text.name) == ("vgg", "glove")
    assert model.retrieve(torch.randn(184, 10), torch.randn(3, 300), 30)
    options = {"v_feat_dirs": ["../features/tvsum/video_features"], "t_feat_dir": "../features/tvsum/query_features/"}
    trained = convert(original(**options, dset_name="tvsum")).trained_on
    assert (trained.video[0].name, trained.text.name) == ("i3d", None)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"no_norm_vfeat": True}, "no_norm_vfeat=True"),
        ({"ctx_mode": "video"}, "ctx_mode='video'"),
        ({"ctx_mode": "audio_tef"}, "ctx_mode='audio_tef'"),
        ({"a_feat_dir": "pann"}, "a_feat_dir='pann'"),
        ({"span_loss_type": "ce"}, "span_loss_type='ce'"),
        ({"use_txt_pos": True}, "use_txt_pos=True"),
        ({"model_id": "univtg_qfvs"}, "univtg_qfvs"),
        ({"v_feat_dirs": [".../", ".../"]}, "--streams slowfast clip"),
        ({"without": ["nheads"]}, "lack nheads"),
        ({"hidden_dim": "wide"}, "hidden_dim='wide'"),
        ({"nms_thd": "high"}, "No model can be built"),
        ({"clip_length": 0}, "clip_length=0"),
        ({"enc_layers": 1}, "no place for transformer.encoder.layers.1."),
        ({"enc_layers": 3}, "nothing for network.layers.2."),
        ({"dim_feedforward": 16}, "has the shape (12,), not (16,)"),
    ],
)
def test_options_that_cannot_be_honoured_are_named(options, cause, original, vmr_zoo, tmp_path):
    result = vmr_zoo("convert", original(**options), "--out", "saved")
    assert result.status == 1 and cause in result.err and not (tmp_path / "saved").exists()


@pytest.mark.parametrize(
    ("streams", "cause"), [(["a=4", "b"], "a width"), (["a=4", "b=4"], "sum to 8"), (["a", "a"], "name of its own")]
)
def test_wrong_streams_are_refused(streams, cause, original):
    with pytest.raises(InputError, match=cause):
        convert(original(), streams)


def test_an_easydict_is_read_without_its_package_and_no_later_load_allows_it(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "easydict", package := ModuleType("easydict"))
        package.EasyDict = type("EasyDict", (dict,), {"__module__": "easydict"})
        options = package.EasyDict(model_name="uvcom")
        options.model_name = "uvcom"
        torch.save({"model": {"module.w": torch.ones(1)}, "opt": options}, path := tmp_path / "best.ckpt")
    assert read_original(path) == (path, {"model_name": "uvcom"}, {"w": torch.ones(1)})
    with pytest.raises(UnpicklingError):
        torch.load(path, weights_only=True)
    with pytest.raises(InputError, match="holds the model 'uvcom'"):
        convert(path)


def test_options_may_lie_beside_the_file(original, tmp_path):
    checkpoint = torch.load(path := original(without=["device"]), weights_only=False)
    torch.save({"model": checkpoint["model"]}, path, _use_new_zipfile_serialization=False)
    with pytest.raises(InputError, match=r"opt\.json is missing"):
        convert(path)
    (tmp_path / "opt.json").write_text(json.dumps(vars(checkpoint["opt"]) | {"v_feat_dim": 10}))
    assert convert(path).video_dim == 10


def test_other_files_are_refused_and_run_nothing(original, tmp_path, repository):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    whole, path = original().read_bytes(), tmp_path / "other.ckpt"
    cases = [
        (whole[: len(whole) // 2], "truncated"),
        (b"", "truncated"),
        (b"<html>Quota exceeded</html>", "not a checkpoint"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ((repository / "tests/released/d35ab9f/runs/univtg/version_0/best.ckpt").read_bytes(), "vmr-zoo's own"),
        ([1], "not a checkpoint of Lighthouse"),
        (nn.Linear(1, 1).state_dict(), "no weights under"),
        ({"model": {"w": torch.tensor(torch.nan)}}, "not finite"),
        ({"model": {"w": torch.ones(1)}, "opt": Namespace(x=Hostile())}, r"asks for \w+\.mkdir"),
    ]
    for content, cause in cases:
        path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
        with pytest.raises(InputError, match=cause):
            convert(path)
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_that_was_not_converted_is_sent_to_convert(original, tmp_path):
    torch.save({"model": read_original(original()).weights}, bare := tmp_path / "bare.ckpt")
    for path in (original(), bare):
        with pytest.raises(InputError, match="first run `vmr-zoo convert`"):
            load(path)


def test_two_weights_may_not_take_one_name(tmp_path):
    weights = {"a": torch.ones(1, 1), "b": torch.ones(1, 1)}
    with pytest.raises(InputError, match="a and b are both its weight"):
        load_renamed(nn.Linear(1, 1, bias=False), Original(tmp_path, {}, weights), {"^[ab]$": "weight"}, {})


def test_the_published_network_refuses_settings_that_it_would_ignore():
    with pytest.raises(InputError, match="centre_video"):
        UniVTG(4, 4, 8, network="vmr_zoo.models.univtg.PublishedNetwork", centre_video=True)


@pytest.mark.realdata
def test_a_checkpoint_that_lighthouse_wrote_is_read(real_data, tmp_path):
    with tarfile.open(real_data / "originals.tar.gz") as archive, (tmp_path / "best.ckpt").open("wb") as file:
        (name,) = [x for x in archive.getnames() if x.endswith("qd_detr/best.ckpt")]
        shutil.copyfileobj(archive.extractfile(name), file)
    found = metadata(with_time_last(read_original(tmp_path / "best.ckpt")), "QDDETR", 64, 48)
    assert [x.name for x in found.trained_on.video] == ["clip", "slowfast"] and found.trained_on.text.name is None
    assert (found.longest_video, found.preprocessing.clip_seconds, found.preprocessing.stream_dims) == (150, 2, None)
