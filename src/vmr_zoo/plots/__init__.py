"""Pictures of results. Each function returns a matplotlib `Figure`, and draws into axes of yours if given `ax=`."""

from vmr_zoo.plots.clip_scores import plot_clip_scores
from vmr_zoo.plots.qualitative import plot_qualitative
from vmr_zoo.plots.recall import plot_recall
from vmr_zoo.plots.reconstruction import plot_attention, plot_masks
from vmr_zoo.plots.timeline import plot_timeline

__all__ = ["plot_attention", "plot_clip_scores", "plot_masks", "plot_qualitative", "plot_recall", "plot_timeline"]
