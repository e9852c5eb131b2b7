"""Camera paths: presets, keyframe files, and other tools' camera files."""

from msd_geometry.paths.moves import PRESETS
from msd_geometry.paths.planning import Anchor, Plan, Request, Route, open_route, plan_path
from msd_geometry.paths.stage import Stage, survey

__all__ = ["PRESETS", "Anchor", "Plan", "Request", "Route", "Stage", "open_route", "plan_path", "survey"]
