"""Geometry sources: cameras and depth for a capture's frames."""

from msd_geometry.sources.interface import GeometrySource, Observation, Placement
from msd_geometry.sources.reconstruction import Reconstruction, SourceName, choose_source, follow, reconstruct
from msd_geometry.sources.selection import select_views

__all__ = [
    "GeometrySource",
    "Observation",
    "Placement",
    "Reconstruction",
    "SourceName",
    "choose_source",
    "follow",
    "reconstruct",
    "select_views",
]
