"""The staged start on Fashion-MNIST: python -m benchmarks.staged FOLDER [PART ...]

The parts are bounds, tuned, time, memory and rules. Pin it to one core to measure CPU time.
"""

import resource
import sys

import jax
import numpy as np
import optax

import pbverify as pb
from benchmarks.clock import now
from pbverify.loading import builtin_names

BATCH, STEPS = 200, 1200


def classifier(params, logits):
    return pb.Model(
        params,
        lambda p, x, y: optax.softmax_cross_entropy_with_integer_labels(logits(p, x), y),
        lambda p, x, y: logits(p, x).argmax() != y,
    )


def relu_network(width=64):
    params = {"hidden": np.zeros((784, width), "f"), "output": np.zeros((width, 10), "f")}
    return classifier(params, lambda p, x: jax.nn.relu(x @ p["hidden"]) @ p["output"] / width**0.5)


def flax_network():
    import flax.linen as nn

    network = nn.Sequential([nn.Dense(128), nn.relu, nn.Dense(10)])
    return classifier(network.init(jax.random.key(0), np.zeros(784, "f")), network.apply)


def torch_network():
    from torch import nn

    return nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))


def unit_rows(pixels):
    rows = np.sqrt(pixels[0])
    rows -= rows.mean(axis=1, keepdims=True)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True), pixels[1]


def show(name, *arguments, **settings):
    began = now()
    cert = pb.certify(*arguments, start="staged", **settings)
    found = cert.reason
    if cert.bound is not None:
        chosen = {key: cert.settings.get(key) for key in ("hyper", "steps", "horizon", "sigma")}
        terms = ", ".join(f"{term} {nats:.0f}" for term, nats in cert.terms.items())
        found = f"bound {cert.bound:.4f}, error {cert.empirical_risk:.4f}, {terms}, {chosen}"
    print(f"{name}: {found} ({now() - began:.0f} s)", flush=True)


def bounds(pixels):
    model, data = relu_network(), unit_rows(pixels)
    momentum = optax.sgd(0.6, momentum=0.9)
    for name, rule, settings in [
        ("momentum", momentum, {"sigma": 1.7}),
        ("momentum, quick", momentum, {"sigma": 1.7, "stages": "quick"}),
        ("AdamW", optax.adamw(0.002, weight_decay=0.1), {"sigma": 1.8}),
        ("signSGD", "sign_sgd", {"sigma": 2.0, "hyper": {"eta": 0.002}}),
    ]:
        show(name, rule, model, data, steps=STEPS, batch_size=BATCH, **settings)


def tuned(pixels):
    import torch

    show("Flax, momentum", "optax:sgd(momentum=0.9)", flax_network(), pixels)
    model = pb.Model.from_torch(torch_network())
    show("PyTorch, Adam", lambda params: torch.optim.Adam(params, lr=1e-3), model, pixels)


def time(pixels):
    """Whole calls, compilation included, against a plain loop on batches that are ready."""
    import torch

    optimiser, model, steps = optax.sgd(0.6, momentum=0.9), relu_network(), 3 * STEPS
    data = unit_rows(pixels)
    x, y = (part.reshape(-1, BATCH, *part.shape[1:]) for part in (data[0].astype("f"), data[1]))

    def in_jax():
        def mean(params, x, y):
            return jax.vmap(model.objective, (None, 0, 0))(params, x, y).mean()

        @jax.jit
        def run(params, x, y):
            def step(k, carry):
                gradient = jax.grad(mean)(carry[0], x[k % len(x)], y[k % len(x)])
                change, state = optimiser.update(gradient, carry[1])
                return optax.apply_updates(carry[0], change), state

            return jax.lax.fori_loop(0, steps, step, (params, optimiser.init(params)))

        draw = np.random.default_rng(0).standard_normal
        jax.block_until_ready(run(jax.tree.map(lambda w: draw(w.shape, "f"), model.params), x, y))

    def adam(params):
        return torch.optim.Adam(params, lr=1e-3)

    def in_torch():
        net, inputs, labels = torch_network(), torch.from_numpy(x), torch.from_numpy(y)
        descent = adam(net.parameters())
        for k in range(steps):
            descent.zero_grad()
            outputs = net(inputs[k % len(x)])
            torch.nn.functional.cross_entropy(outputs, labels[k % len(x)]).backward()
            descent.step()

    adam(torch_network().parameters())  # its first call imports much of PyTorch
    for name, plain, rule, certified in [
        ("JAX", in_jax, optimiser, model),
        ("PyTorch", in_torch, adam, pb.Model.from_torch(torch_network())),
    ]:
        base = seconds(plain)
        for stages in (None, "quick"):
            settings = {"steps": steps, "sigma": 1.0, "start": "staged", "stages": stages}
            ratio = seconds(pb.certify, rule, certified, data, **settings) / base
            print(f"{name}, stages={stages}: {ratio:.2f} times a plain {base:.1f} s", flush=True)


def seconds(function, *arguments, **settings):
    began = now()
    function(*arguments, **settings)
    return now() - began


def memory(pixels):
    """Run it alone, since the peak is the whole process's."""
    data = unit_rows((pixels[0][:2000], pixels[1][:2000]))
    for width in (3150, 12600):
        settings = {"steps": 256, "sigma": 1.0, "batch_size": 2, "stages": {"survey": False}}
        show(f"{794 * width:,} weights", optax.adam(1e-4), relu_network(width), data, **settings)
        print(f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB", flush=True)


def rules(_):
    for name in builtin_names():
        show(name, name, "linear", "digits")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (bounds, tuned, time, memory, rules)}
    images, labels = pb.load_data(sys.argv[1])[0]
    for chosen in sys.argv[2:] or parts:
        print(f"== {chosen}", flush=True)
        parts[chosen]((images.reshape(len(images), -1), labels))
