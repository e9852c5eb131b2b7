"""From a warp: per-token knownness, trust regions, and which tokens see the same place."""

from msd_evidence.covisibility import Sight, same_place, token_sight
from msd_evidence.knownness import pixel_knownness
from msd_evidence.regions import Evidence, trust_regions, weigh_evidence

__all__ = ["Evidence", "Sight", "pixel_knownness", "same_place", "token_sight", "trust_regions", "weigh_evidence"]
