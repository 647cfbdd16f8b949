"""Knobs for templates, and searches for their best values. The names are those of TVM's autotvm."""

from tekit.tune import space, task, tophub
from tekit.tune.config import Config
from tekit.tune.dispatch import config_for, get_config, starting_config, template
from tekit.tune.entities import AnnotateEntity, InstantiationError, OtherOptionEntity, ReorderEntity, SplitEntity
from tekit.tune.flop import count_flop
from tekit.tune.knobs import Knob
from tekit.tune.space import ConfigSpace
from tekit.tune.task import Task

__all__ = [
    "AnnotateEntity",
    "Config",
    "ConfigSpace",
    "InstantiationError",
    "Knob",
    "OtherOptionEntity",
    "ReorderEntity",
    "SplitEntity",
    "Task",
    "config_for",
    "count_flop",
    "get_config",
    "space",
    "starting_config",
    "task",
    "template",
    "tophub",
]
