"""Sparse feature matches between views, and how well cameras explain them."""

from msd_geometry.features.epipolar import fit_matches
from msd_geometry.features.matching import gray_bytes, match_views
from msd_geometry.features.observation import Observation

__all__ = ["Observation", "fit_matches", "gray_bytes", "match_views"]
