"""What Chalice and Lambda load: `app`, and each function that the template names."""

import gc
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).with_name("chalicelib")))

gc.disable()  # imports make no garbage, and looking for it slows a cold start
from cronlease.aws.runtime.lambdas import entry_point  # noqa: E402

gc.freeze()
gc.set_threshold(50_000)  # a run holds thousands of items, and they form no cycles
gc.enable()


def __getattr__(name: str) -> object:
    """Each name is made when it is asked for, so a job's Lambda never imports Chalice."""
    if name == "app":
        from cronlease.aws.runtime.chalice_app import build_app

        return build_app()
    if name == "cronlease_events":
        from cronlease.aws.runtime.provider_events import receive

        return receive
    return entry_point(name)
