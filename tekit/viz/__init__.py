"""Pictures of schedules and programs. Each function here shows itself in a notebook; `explore` puts sliders on them."""

import importlib
from typing import Any

# Each loads on first use, so that showing some IR does not wait for matplotlib: name -> its module.
_MEMBERS = {
    "Html": "markup",
    "Scene": "scene",
    "View": "views",
    "alone": "explorer",
    "assembly_html": "sources",
    "axis_relations": "graphs",
    "compare_html": "runs",
    "dataflow": "graphs",
    "diff_html": "diff",
    "gpu_html": "gpu",
    "hot_loop": "assembly",
    "kept": "copying",
    "match_html": "matching.view",
    "matcher": "matching.view",
    "measure": "measuring",
    "measure_roof": "measuring",
    "memory_html": "memory",
    "passes_html": "passes",
    "roofline": "plots",
    "scaling": "plots",
    "schedule_code": "script",
    "schedule_tree": "graphs",
    "svg": "graphs",
    "timeline": "pipelines",
    "timeline_html": "pipelines",
    "explore": "explorer",
    "ir_html": "code",
    "nest_html": "nest",
    "register_view": "views",
    "source_html": "code",
}
__all__ = sorted(_MEMBERS)


def __getattr__(name: str) -> Any:
    if name not in _MEMBERS:
        raise AttributeError(f"module 'tekit.viz' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tekit.viz.{_MEMBERS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
