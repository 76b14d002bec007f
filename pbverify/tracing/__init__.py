"""Optimiser code, from optax or written in JAX, read through its jaxpr into a `Rule`."""

# The JAX primitives that only call an inner jaxpr.
CALLS = {
    "jit",
    "pjit",
    "closed_call",
    "checkpoint",
    "remat2",
    "custom_jvp_call",
    "custom_vjp_call",
}
