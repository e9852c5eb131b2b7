"""Geometry sources: cameras and depth for a capture's frames."""

from msd_geometry.sources.bare_frames import depth_of_frames, source_for_bare_frames
from msd_geometry.sources.interface import GeometrySource, Observation, Placement
from msd_geometry.sources.reconstruction import Located, Reconstruction, SourceName, choose_source, follow, reconstruct
from msd_geometry.sources.reuse import reconstruct_once
from msd_geometry.sources.selection import select_views

__all__ = [
    "GeometrySource",
    "Located",
    "Observation",
    "Placement",
    "Reconstruction",
    "SourceName",
    "choose_source",
    "depth_of_frames",
    "follow",
    "reconstruct",
    "reconstruct_once",
    "select_views",
    "source_for_bare_frames",
]
