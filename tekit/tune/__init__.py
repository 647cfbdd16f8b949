"""Knobs for templates, and searches for their best values. The names are those of TVM's autotvm, plus `search`."""

from tekit.tune import callback, record, space, task, tophub, tuner
from tekit.tune.config import Config
from tekit.tune.definitions import logged_config
from tekit.tune.dispatch import config_for, get_config, starting_config, template
from tekit.tune.entities import AnnotateEntity, InstantiationError, OtherOptionEntity, ReorderEntity, SplitEntity
from tekit.tune.flop import count_flop
from tekit.tune.history import ApplyHistoryBest, apply_history_best
from tekit.tune.knobs import DeclaredKnob
from tekit.tune.options import LocalBuilder, LocalRunner, measure_option
from tekit.tune.results import MeasureErrorNo, MeasureInput, MeasureResult
from tekit.tune.simple import Interrupted, Search, search
from tekit.tune.space import ConfigSpace
from tekit.tune.task import Task

__all__ = [
    "AnnotateEntity",
    "ApplyHistoryBest",
    "Config",
    "ConfigSpace",
    "DeclaredKnob",
    "InstantiationError",
    "Interrupted",
    "LocalBuilder",
    "LocalRunner",
    "MeasureErrorNo",
    "MeasureInput",
    "MeasureResult",
    "OtherOptionEntity",
    "ReorderEntity",
    "Search",
    "SplitEntity",
    "Task",
    "apply_history_best",
    "callback",
    "config_for",
    "count_flop",
    "get_config",
    "logged_config",
    "measure_option",
    "record",
    "search",
    "space",
    "starting_config",
    "task",
    "template",
    "tophub",
    "tuner",
]
