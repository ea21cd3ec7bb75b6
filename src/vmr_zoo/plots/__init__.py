"""Pictures of results. Each function returns a matplotlib `Figure`, and draws into axes of yours if given `ax=`."""

from vmr_zoo.plots.answers import plot_attention, plot_clip_scores, plot_masks, plot_timeline
from vmr_zoo.plots.comparisons import plot_qualitative, plot_recall

__all__ = ["plot_attention", "plot_clip_scores", "plot_masks", "plot_qualitative", "plot_recall", "plot_timeline"]
