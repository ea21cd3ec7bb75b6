"""DETR's loss on a set of spans, each ground-truth window of which is matched to one of them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmr_zoo.spans import from_centre_width, generalized_iou, to_centre_width


class HungarianMatcher(nn.Module):
    """The cheapest one-to-one assignment of windows to spans (Moment-DETR's eqs. 1 and 2).

    The arguments weigh the costs: the L1 distance of centres and widths, the generalised IoU, and a span's own
    probability of being a moment.
    """

    def __init__(self, l1: float = 10.0, iou: float = 1.0, foreground: float = 4.0) -> None:
        super().__init__()
        self.l1, self.iou, self.foreground = l1, iou, foreground

    @torch.no_grad()
    def forward(self, logits: Tensor, centre_width: Tensor, windows: Tensor, window_mask: Tensor) -> Tensor:
        """(layers, batch, queries): each span's window, or -1. `SetLoss` explains the arguments."""
        spans, windows = centre_width[..., None, :], windows[:, None]
        cost = (
            self.l1 * (spans - to_centre_width(windows)).abs().sum(-1)
            - self.iou * generalized_iou(from_centre_width(spans), windows)
            - self.foreground * logits.softmax(-1)[..., :1]
        )
        # A run that has diverged is reported from its loss.
        return torch.ops.vmr_zoo.assign.default(cost.nan_to_num(), window_mask)


def _assign(cost: Tensor, window_mask: Tensor) -> Tensor:
    from scipy.optimize import linear_sum_assignment

    costs, matches = cost.cpu().numpy(), torch.full(cost.shape[:-1], -1).numpy()
    for sample, valid in enumerate(window_mask.cpu().numpy()):
        (own,) = valid.nonzero()
        for layer in range(len(costs)):
            queries, chosen = linear_sum_assignment(costs[layer, sample][:, own])
            matches[layer, sample, queries] = own[chosen]
    return torch.from_numpy(matches).to(cost.device)


# As an operator it does not break a compiled graph, and its tag has CUDA graphs leave it to the host.
torch.library.define(
    "vmr_zoo::assign", "(Tensor cost, Tensor window_mask) -> Tensor", tags=[torch.Tag.cudagraph_unsafe]
)
torch.library.impl("vmr_zoo::assign", "default", _assign)
torch.library.register_fake("vmr_zoo::assign", lambda cost, _: cost.new_empty(cost.shape[:-1], dtype=torch.long))


class SetTerms(NamedTuple):
    """Each is summed over the decoder's layers."""

    span_l1: Tensor
    span_iou: Tensor
    foreground: Tensor


class SetLoss(nn.Module):
    """Moment-DETR's eqs. 3 and 4: matched spans move to their windows, and all spans learn whether they were matched.

    Args:
        background_weight: The weight of an unmatched span in the cross-entropy.
        focal: Take a focal loss (Lin et al., 2017) on each of the two logits instead, as TR-DETR does.
        matcher: By default a `HungarianMatcher`.
    """

    def __init__(self, background_weight: float = 0.1, focal: bool = False, matcher: nn.Module | None = None) -> None:
        super().__init__()
        self.background_weight, self.focal, self.matcher = background_weight, focal, matcher or HungarianMatcher()

    def forward(self, logits: Tensor, centre_width: Tensor, windows: Tensor, window_mask: Tensor) -> SetTerms:
        """The first two are a decoder's `SpanSet`. `windows` are (batch, windows, 2), in normalised coordinates."""
        matches = self.matcher(logits, centre_width, windows, window_mask)
        matched = matches >= 0
        targets = windows[None].take_along_dim(matches.clamp(min=0)[..., None], dim=2)
        l1 = (centre_width - to_centre_width(targets)).abs().mean(-1)
        iou = 1 - generalized_iou(from_centre_width(centre_width), targets)
        pairs = matched[0].sum().clamp(min=1)
        classes = self._class_losses(logits, matched).flatten(1).mean(1).sum()
        return SetTerms((l1 * matched).sum() / pairs, (iou * matched).sum() / pairs, classes)

    def _class_losses(self, logits: Tensor, matched: Tensor) -> Tensor:
        truth = torch.stack([matched, ~matched], dim=-1)
        if self.focal:
            log_right = F.logsigmoid(torch.where(truth, logits, -logits))
            return -torch.where(truth, 0.25, 0.75) * log_right.expm1().square() * log_right
        return -(logits.log_softmax(-1) * truth).sum(-1) * torch.where(matched, 1.0, self.background_weight)
