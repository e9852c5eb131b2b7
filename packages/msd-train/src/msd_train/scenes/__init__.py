"""Procedural rooms and open-air scenes, ray-cast in torch. Every scene is a function of its seed."""

from msd_train.scenes.damage import damage_views
from msd_train.scenes.faults import Fault, with_fault
from msd_train.scenes.raycast import render
from msd_train.scenes.scene import ProceduralScene, make_scene, scene_seed

__all__ = ["Fault", "ProceduralScene", "damage_views", "make_scene", "render", "scene_seed", "with_fault"]
