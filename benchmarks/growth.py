"""How time and memory grow with steps, rows and weights. Each point has a process of its own."""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np

from benchmarks.contenders import certified, least_seconds, make_setup, unit_rows

ROWS = 6000
# For each series, its points: the model, the rule, the rows, the batch size and the steps.
SERIES = {
    "steps": {
        "softmax, one product": [("linear", "gd", ROWS, 200, k) for k in (1800, 5700, 18_000)],
        "network, heavy ball": [("mlp:64", "heavy_ball", ROWS, 200, k) for k in (300, 950, 3000)],
    },
    "rows": {
        "softmax, one product": [("linear", "gd", m, 200, m // 20) for m in (6000, 19_000, 60_000)],
    },
    "weights": {
        "network, round trip and solve": [
            (f"mlp:{width}", "gd", ROWS, 200, 16) for width in (64, 640, 1280)
        ],
        "network, heavy ball": [
            (f"mlp:{width}", "heavy_ball", ROWS, 200, 64) for width in (64, 640, 1280)
        ],
    },
}


def measure(rows, model, rule, batch_size, steps):
    with jax.enable_x64(True):
        setup = make_setup(rows, model, rule, batch_size)
        seconds = steps * least_seconds({"run": certified(setup, steps)}, rounds=2)["run"]
    sizes = {"steps": steps, "rows": setup.task.rows, "weights": setup.task.dimension}
    return sizes | {"seconds": seconds, "memory": _peak_memory()}


def _peak_memory():
    """In MiB. On Linux, `getrusage` would count the parent's peak as well."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 2**10


def main(folder, figure):
    images, found = unit_rows(folder), {}
    fresh = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, fresh, max_tasks_per_child=1) as pool:
        for axis, series in SERIES.items():
            for label, points in series.items():
                print(f"{label}, by {axis}")
                for model, rule, count, batch_size, steps in points:
                    rows = tuple(part[:count] for part in images)
                    point = pool.submit(measure, rows, model, rule, batch_size, steps).result()
                    found.setdefault(axis, {}).setdefault(label, []).append(point)
                    print(
                        f"  {point[axis]:>10,}{point['seconds']:9.3f} s{point['memory']:8.0f} MiB",
                        flush=True,
                    )
    if figure:
        plot(found, figure)


def plot(found, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 4.6), dpi=90, layout="constrained")
    grid = figure.subplots(2, len(found), sharex="col", sharey="row", height_ratios=(3, 2))
    labels = dict.fromkeys(label for series in found.values() for label in series)
    colours, lines = {label: f"C{index}" for index, label in enumerate(labels)}, {}
    for (time, memory), (axis, series) in zip(grid.T, found.items(), strict=True):
        for label, points in series.items():
            x, seconds, peak = np.array([[p[axis], p["seconds"], p["memory"]] for p in points]).T
            (lines[label],) = time.loglog(x, seconds, "o-", color=colours[label])
            (lines["proportional"],) = time.plot(x, seconds[0] * x / x[0], ":", color="0.3")
            memory.plot(x, peak, "o-", color=colours[label])
        memory.set_xlabel(axis)
        memory.tick_params(labelbottom=False, which="minor")
    grid[0, 0].set_ylabel("time of the run (s)")
    grid[1, 0].set(ylabel="peak memory (MiB)", ylim=(0, None))
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path)
