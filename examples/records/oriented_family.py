"""Every network of oriented.py that a record may use, fixed before any saw the training files.

The records of networks pay for these and for all of family.py: `candidates` is what this prints.
"""

from math import log, prod
from pathlib import Path
from runpy import run_path

EARLIER = run_path(str(Path(__file__).with_name("family.py")))
LAYERS = 3  # each takes a width from family.py's WIDTHS

OPTIONS = {
    "channels": (12, 16, 24, 32, 48, 64),
    "scales": (
        *((scale,) for scale in (0.5, 0.7, 1, 1.3, 1.7, 2.2)),
        *((0.5, 1), (0.7, 1.5), (1, 2), (1.3, 2.2)),
    ),
    "order": (2, 3, 4),
    "decay": (0.25, 0.5, 1, 2),
    "flat": (0, 0.1, 0.3, 1),
    "stride": (1, 2),
    "even": (False, True),
    "sharpness": (1, 2, 3),
    "cells": (4, 5, 6, 7, 9, 11),
    "window": (0.35, 0.45, 0.6),
    "power": (0.3, 0.5, 0.75, 1),
    "contrast": (0, 0.5, 1),
    "balance": (0, 0.5, 1),
    "across": (0.5, 0.8, 1),
    "within": (0.5, 0.75, 1),
    "gamma": (0.3, 0.5, 1),
    "deskew": (0, 1),
    "stretch": (0, 0.5, 1),
    "second": (0, 16, 32, 64),
    "mix": (0.35, 0.5, 1),
}


def size() -> int:
    networks = prod(map(len, OPTIONS.values())) * len(EARLIER["WIDTHS"]) ** LAYERS
    return EARLIER["size"]() + networks


if __name__ == "__main__":
    print(f"candidates = {size()}  # {log(size()):.1f} nats")
