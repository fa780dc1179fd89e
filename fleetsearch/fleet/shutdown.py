"""Leaving Ray without being ended by it."""

import gc

import ray


def shut_down() -> None:
    """Ray exits the process if any thread frees one of its references while it is shutting down.

    The garbage collector could, in the thread that writes the study, so it is paused.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if collecting:
            gc.enable()
