"""Camera paths: presets, keyframe files, and other tools' camera files."""

from msd_geometry.paths.moves import PRESETS, Key, KeyframePath, Move, Offsets, ease, key_for, move_cameras
from msd_geometry.paths.planning import Anchor, PathSpec, PlannedPath, Request, open_route, plan_path
from msd_geometry.paths.surveying import SceneSurvey, survey
from msd_geometry.quaternions import interpolate_poses
from msd_geometry.rigid import make_poses

__all__ = [
    "PRESETS",
    "Anchor",
    "Key",
    "KeyframePath",
    "Move",
    "Offsets",
    "PathSpec",
    "PlannedPath",
    "Request",
    "SceneSurvey",
    "ease",
    "interpolate_poses",
    "key_for",
    "make_poses",
    "move_cameras",
    "open_route",
    "plan_path",
    "survey",
]
