"""How the harness and a contender talk: an order in its argument, an answer on standard output."""

import gc
import json
import sys
import time
from collections.abc import Callable
from types import SimpleNamespace


def read_order() -> SimpleNamespace:
    return SimpleNamespace(**json.loads(sys.argv[1]))


def answer(work: Callable[[], dict[str, object] | None]) -> None:
    """Times the work, which includes connecting. The imports are over by now."""
    gc.freeze()  # as app.py does after its imports; every contender gets both
    gc.set_threshold(50_000)
    began = time.perf_counter()
    facts = work()
    print(json.dumps({"seconds": time.perf_counter() - began, **(facts or {})}))
