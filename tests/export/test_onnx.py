import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import InferenceSession

from vmr_zoo import CGDETR, CPL, QDDETR, TRDETR, DDCNet, FixedSpan, InputError, Similarity
from vmr_zoo.components import Mamba
from vmr_zoo.data.samples import Preprocessing
from vmr_zoo.export import to_onnx, to_program
from vmr_zoo.export.conversion import largest_difference
from vmr_zoo.export.retrieval import Retrieval
from vmr_zoo.export.tracing import probe
from vmr_zoo.export.translations import TRANSLATIONS
from vmr_zoo.models.convert import convert
from vmr_zoo.models.ddcnet import GridRanker
from vmr_zoo.tokens import word_keys
from vmr_zoo.types import Annotation

SENTENCE = "A dog, herself unseen, jumps over the tall gate after the other dog"  # With words that no case knows.


def assert_same_answers(model, session, clips):
    """The lengths are neither those of the trace nor those of the export's own check."""
    query = probe(model, clips, tokens=min(clips, 13), words=1, seed=7)
    if query.sentence and clips > 1:
        query = query._replace(sentence=SENTENCE, text=query.text if model.text_dim else SENTENCE)
    moments, *highlights = session.run(None, query.inputs)
    wanted = np.array(model.retrieve(**query._asdict()))
    if clips == 1 and isinstance(model, DDCNet) and isinstance(model.ranker, GridRanker):
        moments, wanted = moments[:1, 2:], wanted[:1, 2:]  # Its spans of one length tie.
    elif clips == 1 and isinstance(model, QDDETR | TRDETR | CGDETR | CPL):  # All spans read the one clip, and tie.
        moments, wanted = (x[x[:, :2].sum(1).argsort()] for x in (moments, wanted))
    np.testing.assert_allclose(moments, wanted, atol=0.01)
    if highlights:
        np.testing.assert_allclose(highlights[0], model.highlights(**query._asdict()), atol=1e-3)
    return wanted


@pytest.mark.slow
def test_onnx_runtime_gives_a_models_answers_at_other_lengths(any_model, tmp_path):
    to_onnx(any_model, path := tmp_path / "model.onnx")
    onnx.checker.check_model(path)
    session = InferenceSession(path)
    for clips in (1, 4, 22, 23, 97):
        assert len(assert_same_answers(any_model, session, clips)) > (clips == 97)
    has_highlights = bool(any_model.video_dim) and not isinstance(any_model, CPL)
    assert ("highlights" in [x.name for x in session.get_outputs()]) == has_highlights


@pytest.mark.slow
def test_the_command_writes_a_converted_model_that_runs_without_torch(original, vmr_zoo, tmp_path, repository):
    model = convert(original(), ["slowfast=4", "clip=6"])
    model.postprocessor.top_k = model.hparams["postprocessor"]["init_args"]["top_k"] = 2
    model.save_pretrained("saved")
    done = vmr_zoo("export", "saved", "--out", "new/model.onnx")
    assert done.status == 0 and "new/model.onnx holds a UniVTG" in done.out and len(done.err.splitlines()) == 1
    (path,) = (tmp_path / "new").iterdir()
    assert str(repository).encode() not in path.read_bytes()

    session, query = InferenceSession(path), probe(model, 9, 3, 0)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["vmr_zoo"])
    assert (metadata["format_version"], metadata["model"], metadata["clip_seconds"]) == (1, "UniVTG", 2)
    assert metadata["video_streams"] == [{"name": "slowfast", "width": 4}, {"name": "clip", "width": 6}]
    shapes = {x.name: x.shape for x in session.get_inputs()}
    assert shapes == {"video": ["clips", 10], "text": ["tokens", 6], "duration": []}

    np.savez("query.npz", **query.inputs)
    program = (
        "import sys; sys.modules['torch'] = sys.modules['vmr_zoo'] = sys.modules['onnx'] = None\n"
        "import numpy as np, onnxruntime\n"
        "print(onnxruntime.InferenceSession('new/model.onnx').run(['moments'], {**np.load('query.npz')})[0].tolist())"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout
    np.testing.assert_allclose(json.loads(printed), model.retrieve(**query._asdict()), atol=0.01)

    for change, message in [
        ({"duration": np.array(-1.0)}, "duration must be positive"),
        ({"duration": np.array(60.0)}, "clips of 2 s do not cover its duration"),
        ({"video": query.video * np.float32("nan")}, "video is empty, or holds NaN"),
        ({"text": query.text[:0]}, "text is empty"),
    ]:
        with pytest.raises(Exception, match=message):
            session.run(None, query.inputs | change)


@pytest.mark.slow
def test_a_program_of_torch_export_takes_any_length(model_named):
    model = model_named("DDCNet-plus")
    for module in model.modules():
        if isinstance(module, Mamba):
            module.backend = "reference"
    program = to_program(model).module()
    for clips in (2, 70):
        query = probe(model, clips, clips, clips)
        inputs = {name: torch.from_numpy(x) for name, x in query.inputs.items() if name != "words"}
        found = program(**inputs, words=word_keys([query.sentence])[0])["moments"]
        np.testing.assert_allclose(found.detach(), model.retrieve(**query._asdict()), atol=0.01)
    assert {x.backend for x in model.modules() if isinstance(x, Mamba)} == {"reference"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("bidirectional", [False, True])
def test_mamba_in_onnx_skips_masked_steps_wherever_they_lie(bidirectional):
    class BothWays(Mamba):
        def forward(self, x, mask):
            return super().forward(x, mask), super().forward(x, mask, reverse=True)

    layer, x, mask = BothWays(4, bidirectional=bidirectional).eval(), torch.randn(3, 9, 4), torch.rand(3, 9) < 0.6
    x[~mask] = torch.nan
    with torch.no_grad():
        program = torch.onnx.export(layer, (x, mask), custom_translation_table=TRANSLATIONS, verbose=False)
        layer.backend = "reference"
        torch.testing.assert_close(tuple(program(x, mask)), layer(x, mask))


@pytest.mark.slow
def test_a_graph_that_differs_or_cannot_be_traced_is_not_written(model_named, tmp_path, monkeypatch, capfd):
    model = model_named("FixedSpan")
    forward = model.forward

    def branching(self, batch):
        return forward(batch) if batch.duration.item() > 5 else None

    def shifted(self, batch):
        return replace(found := forward(batch), spans=found.spans - 0.02 * torch.compiler.is_compiling())

    for broken, message in [(branching, "data-dependent"), (shifted, "different answers")]:
        monkeypatch.setattr(FixedSpan, "forward", broken)
        with pytest.raises(InputError, match=f"^Cannot export this FixedSpan: .*{message}.*$"):
            to_onnx(model, tmp_path / "model.onnx")
        assert not [*tmp_path.iterdir()] and capfd.readouterr() == ("", "")


def test_mistakes_are_named_before_any_tracing(original, vmr_zoo, tmp_path, monkeypatch):
    FixedSpan().save_pretrained("unfitted")
    convert(original()).save_pretrained("unknown_widths")
    (tmp_path / "taken.onnx").write_text("mine")
    for model, out, message in [
        ("missing.ckpt", "new.onnx", "missing.ckpt"),
        ("unfitted", "taken.onnx", "taken.onnx exists already"),
        ("unfitted", "taken.onnx/new.onnx", "Cannot create the folder taken.onnx"),
        ("unfitted", "new.onnx", "not fitted yet"),
        ("unknown_widths", "new.onnx", "--streams"),
    ]:
        done = vmr_zoo("export", model, "--out", out)
        assert done.status == 1 and re.search(f"^error: .*{message}", done.err, re.MULTILINE), done.err
    monkeypatch.setitem(sys.modules, "onnx_ir", None)
    assert "needs onnx_ir. Install vmr-zoo with its export extra" in vmr_zoo("export", "unfitted", "--out=new.onnx").err
    assert [x.read_text() for x in tmp_path.glob("*.onnx")] == ["mine"]


def test_the_graph_prepares_clips_as_retrieve_does():
    """Untraced, so that many settings are cheap to try."""
    rng, model, batches = np.random.default_rng(0), Similarity(6, 6, top_k=1), []
    model.register_forward_pre_hook(lambda _, arguments: batches.append(arguments[0]))
    for _ in range(60):
        seconds, most, limit = ([None, x][rng.integers(2)] for x in (0.7, int(rng.integers(1, 12)), 8))
        model.preprocessing = Preprocessing((2, 4), seconds, most, clip_limit=limit)
        video, text = torch.randn(rng.integers(4, 13), 6), torch.randn(3, 6)
        duration = 0.7 * (len(video) + rng.uniform(-3.5, 3.5))
        arguments = torch.tensor(duration, dtype=torch.float64), video, text
        try:
            wanted = model.preprocessing(Annotation(0, "a", "", duration), video, text)
        except InputError:
            with pytest.raises(InputError, match="do not cover"):
                Retrieval(model)(*arguments)
        else:
            Retrieval(model)(*arguments)
            batch = batches.pop()
            torch.testing.assert_close(batch.video[batch.video_mask], wanted.video)
            assert torch.equal(batch.clip_spans[batch.video_mask], wanted.clip_spans)


def test_only_a_tie_excuses_another_moment():
    moments = np.array([[0, 4, 0.9], [4, 8, 0.5], [2, 3, 0.5]])
    assert largest_difference(moments + np.array([0.004, 0, 0]), moments) == pytest.approx(0.004)
    assert largest_difference(moments[[0, 2, 1]], moments, ties=True) == 0
    assert largest_difference(moments[[0, 2, 1]], moments) is None
    for wrong in (moments[[1, 0, 2]], moments[:2], moments * np.nan):
        assert largest_difference(wrong, moments, ties=True) is None


@pytest.mark.slow
def test_a_graph_refuses_a_video_that_would_be_read_in_chunks(model_named, tmp_path):
    (model := model_named("TRDETR")).longest_video = 20
    to_onnx(model, path := tmp_path / "model.onnx")
    assert_same_answers(model, session := InferenceSession(path), 12)
    with pytest.raises(Exception, match="reads up to 24 s"):
        session.run(None, probe(model, 13, 3, 0).inputs)
