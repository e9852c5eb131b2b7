"""Procedural rooms and open-air scenes, ray-cast in torch. Every scene is a function of its seed."""

from msd_train.scenes.damage import damage_views
from msd_train.scenes.raycast import render
from msd_train.scenes.scene import Scene, make_scene

__all__ = ["Scene", "damage_views", "make_scene", "render"]
