"""Procedural scenes, the clip cache, training and scores."""

from msd_train.clips import ClipSettings
from msd_train.codec_training import train_codec
from msd_train.decoder_tuning import tune_decoder
from msd_train.experiments import EXPERIMENTS, Experiment, ExperimentName
from msd_train.loop import Budget
from msd_train.trainer import Recipe, Trainer, new_model, train_model

__all__ = [
    "EXPERIMENTS",
    "Budget",
    "ClipSettings",
    "Experiment",
    "ExperimentName",
    "Recipe",
    "Trainer",
    "new_model",
    "train_codec",
    "train_model",
    "tune_decoder",
]
