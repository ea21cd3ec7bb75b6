"""Pictures of results. Each is a matplotlib `Figure`: call its `savefig`, or see it under `%matplotlib inline`."""

from vmr_zoo.plots.clip_scores import plot_clip_scores
from vmr_zoo.plots.reconstruction import plot_attention, plot_masks
from vmr_zoo.plots.timeline import plot_timeline

__all__ = ["plot_attention", "plot_clip_scores", "plot_masks", "plot_timeline"]
