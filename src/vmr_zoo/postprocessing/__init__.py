"""From a network's candidate spans to ranked moments."""

from vmr_zoo.postprocessing.chunks import Chunking
from vmr_zoo.postprocessing.ranking import NMS, Candidates, PostProcessor, Sorting, Voting

__all__ = ["NMS", "Candidates", "Chunking", "PostProcessor", "Sorting", "Voting"]
