import pytest
import torch

from vmr_zoo import VMS, DDCNet, DRNet, InputError, QueryOnly, Similarity, load
from vmr_zoo.annotations import read_predictions
from vmr_zoo.postprocessing import NMS, Candidates, Voting
from vmr_zoo.types import Annotation

MODELS = {
    "dense": lambda **x: DRNet(6, 6, 8, **x),
    "2D map": lambda **x: DRNet(6, 6, 8, span_map_weight=1, **x),
    "VMS": lambda **x: VMS(6, 6, 8, layers=1, **x),
    "DDCNet": lambda **x: DDCNet(6, 6, 8, layers=1, **x),
    "Similarity": lambda **x: Similarity(6, 6, **x),
    "QueryOnly": QueryOnly,
}


def test_nms_clips_rounds_and_suppresses_on_paper():
    # Clipped and rounded: [0, 4] twice, [8, 10], the padding, and one that lies past the end.
    spans = torch.tensor([[[-1, 4.2], [0.4, 3.6], [7.4, 30], [2, 6], [12, 14]]])
    logits = torch.tensor([[1, 2, 0, -torch.inf, 9]])
    ranked = NMS(0.7, top_k=4, round_to=2)(Candidates(spans, logits, 10 * logits), duration=torch.tensor([10.0]))
    assert ranked.spans[ranked.mask].tolist() == [[0, 4], [8, 10]] and ranked.scores[ranked.mask].tolist() == [20, 0]


@pytest.mark.parametrize("exactness", [0, 0.5])
def test_a_votes_moments_and_scores_have_the_gradients_of_finite_differences(exactness):
    def vote(spans, logits):
        ranked = Voting(3, exactness=exactness)(Candidates(spans, logits, logits), duration=torch.tensor([100.0]))
        return torch.cat([ranked.spans, ranked.scores[..., None]], dim=-1)

    generator = torch.Generator().manual_seed(0)
    spans = (1 + 10 * torch.rand(1, 8, 2, generator=generator)).cumsum(-1)
    logits = torch.randn(1, 8, generator=generator)
    assert torch.autograd.gradcheck(vote, [x.double().requires_grad_() for x in (spans, logits)])


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("part", ["NMS", "Voting"])
def test_every_model_takes_a_post_processor_and_stores_it(name, part, tmp_path):
    arguments = {"top_k": 2, "round_to": 5}
    model = MODELS[name](postprocessor={"class_path": f"vmr_zoo.postprocessing.{part}", "init_args": arguments})
    model.prepare([Annotation(0, "v", "a dog", 1)])
    model.save_pretrained(tmp_path)
    moments = load(tmp_path).retrieve(torch.randn(20, 6), torch.randn(2, 6), 40, "a dog")
    assert 1 <= len(moments) <= 2 and all(start % 5 == end % 5 == 0 for start, end, _ in moments)
    with pytest.raises(InputError, match="must be a PostProcessor"):
        MODELS[name](postprocessor="torch.nn.Identity")


def test_a_checkpoint_is_scored_with_another_post_processor(vmr_zoo, data_folder):
    options = ["--config=query_only", f"--data.root={data_folder}", "--trainer.max_epochs=1"]
    vmr_zoo("fit", *options)
    part = ["--model.postprocessor.class_path=vmr_zoo.postprocessing.Voting", "--model.postprocessor.top_k=3"]
    assert (result := vmr_zoo("test", *options, *part)).status == 0, result.err
    assert {len(x.moments) for x in read_predictions("runs/query_only/version_1/predictions.jsonl")} == {3}
