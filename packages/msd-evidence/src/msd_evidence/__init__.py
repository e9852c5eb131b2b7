"""Per-token knownness and trust regions from a warp."""

from msd_evidence.knownness import pixel_knownness
from msd_evidence.regions import Evidence, trust_regions, weigh_evidence

__all__ = ["Evidence", "pixel_knownness", "trust_regions", "weigh_evidence"]
