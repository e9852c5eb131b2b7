"""Scores of a model on held-out scenes and captures, beside the baselines and any variants of it."""

from msd.evaluation.command import evaluate

__all__ = ["evaluate"]
