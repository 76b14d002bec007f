"""The time of a certified step, beside a plain jitted step and beside its peers."""

from benchmarks.contenders import certified, dense, lanczos, least_seconds, make_setup, plain

ROUNDS = 4
LINEAR_STEPS, NETWORK_STEPS = 1800, 64


def report(title, setup, times, unit):
    print(f"{title}, {setup.task.dimension:,} weights, batches of {setup.task.batch_size:,}")
    for label, seconds in times.items():
        print(f"  {label:<42}{seconds * 1e3:10.3f} ms{seconds / times[unit]:8.2f} x", flush=True)


def beside_plain(title, setup, rule_name, steps, contenders):
    loops = {by_output: plain(setup, rule_name, steps, by_output) for by_output in (False, True)}
    times = least_seconds(loops | contenders, ROUNDS)
    report(title, setup, {"plain": min(times.pop(False), times.pop(True))} | times, "plain")


def hessian_free(images):
    for rule_name in ("heavy_ball", "adam"):
        setup, steps = make_setup(images, "mlp:64", rule_name), 8 * NETWORK_STEPS
        contenders = {
            "formula": certified(setup, steps),
            "the same, with format 1's weaker guard": certified(
                setup, steps, disturbance="scaling"
            ),
        }
        beside_plain(f"network, {rule_name}", setup, rule_name, steps, contenders)


def linear(images):
    setup = make_setup(images, "linear", "gd")
    contenders = {
        "trace, with the proof": certified(setup, LINEAR_STEPS, "trace"),
        "one product, with the proof": certified(setup, LINEAR_STEPS, "probe"),
    }
    beside_plain("softmax, gd", setup, "gd", LINEAR_STEPS, contenders)


def whitened(images):
    setup, steps = make_setup(images, "linear", "preconditioned_gd", 1000), 600
    contenders = {
        "trace, with the proof": certified(setup, steps, "trace"),
        "one product, with the proof": certified(setup, steps, "probe"),
    }
    beside_plain("softmax, preconditioned_gd", setup, "gd", steps, contenders)


def network(images):
    setup, steps = make_setup(images, "mlp:64", "gd"), NETWORK_STEPS
    contenders = {
        "round trip and solve": certified(setup, steps),
        "the same, not using the first layer": certified(setup, steps, factored=None),
        "matfree, Lanczos of depth 5": lanczos(setup, steps, 5),
        "matfree, Lanczos of depth 10": lanczos(setup, steps, 10),
    }
    beside_plain("network, gd", setup, "gd", steps, contenders)


def exact(title, rows, model, rule_name, steps, rounds=ROUNDS):
    setup = make_setup(rows, model, rule_name)
    contenders = {
        "exact": certified(setup, steps, "exact"),
        "jacfwd and slogdet": dense(setup, rule_name),
    }
    report(title, setup, least_seconds(contenders, rounds), "exact")


def from_rest(digits):
    setup = make_setup(digits, "linear", "heavy_ball", None, start="rest", assume_injective=True)
    contenders = {
        "proved": certified(setup, 4, watch_folds=False),
        "with the tests for a fold": certified(setup, 4, watch_folds=True),
        "with a Hessian product for each column": certified(
            setup, 4, hessian=None, watch_folds=False
        ),
    }
    report("digits, softmax, from rest", setup, least_seconds(contenders, 2), "proved")


def main(images, digits):
    for case in (hessian_free, linear, whitened, network):
        case(images)
    exact("softmax, gd", images, "linear", "gd", 2, rounds=1)
    exact("digits, softmax, gd", digits, "linear", "gd", 16)
    exact("digits, network, rmsprop", digits, "mlp:16", "rmsprop", 4)
    from_rest(digits)
