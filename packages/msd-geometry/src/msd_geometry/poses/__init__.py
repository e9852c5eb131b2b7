"""Finding cameras for frames that have none, and checking those that are given."""

from msd_geometry.poses.interface import POSE_SOURCES, Placement, PoseSource
from msd_geometry.poses.placing import placed_frame

__all__ = ["POSE_SOURCES", "Placement", "PoseSource", "placed_frame"]
