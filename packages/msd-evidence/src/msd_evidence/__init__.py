"""From a warp: per-token knownness, trust regions, and which tokens see the same place."""

from msd_evidence.covisibility import TokenGeometry, same_place, token_sight
from msd_evidence.knownness import FREE_MAGNIFICATION, PixelEvidence, pixel_knownness, weigh_pixels
from msd_evidence.regions import Evidence, trust_regions, weigh_evidence

__all__ = [
    "FREE_MAGNIFICATION",
    "Evidence",
    "PixelEvidence",
    "TokenGeometry",
    "pixel_knownness",
    "same_place",
    "token_sight",
    "trust_regions",
    "weigh_evidence",
    "weigh_pixels",
]
