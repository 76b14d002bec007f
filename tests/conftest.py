import os
from importlib.metadata import version

from hypothesis import HealthCheck, settings

# The command would otherwise keep compiled code in the user's cache folder.
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
# The tests' programs are small, so optimising their machine code takes longer than running it.
os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_backend_optimization_level=0"
# The older code generator takes a third off the time. XLA aborts on a flag that it does not know.
if version("jaxlib").startswith("0.10."):
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"

# Seeded, so that a run here is the run everywhere; no deadlines, since compiling takes time.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
