"""Several devices, two hosts on loopback, and compiled code that outlives a command."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import pbverify as pb
from pbverify.cli import machines, main
from pbverify.cli.progress import progress_bar
from pbverify.numeric import devices

# Neither the rows nor a batch divide among the devices, and the seeds leave a lane empty.
RUN = ["--model", "linear", "--set", "eta=0.5", "--sigma", "1", "--steps", "2,3", "--json"]
SEARCH = [*RUN, "--volume", "probe", "--batch-size", "25", "--seed", "1,2,3,4,5"]
QUICK = {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "OMP_NUM_THREADS": "1"}
# JAX's CPU transport would listen on the address of the host's name, which need not be loopback.
COMMAND = """
import functools, sys
from jaxlib import _jax
from pbverify.cli import main
_jax.make_gloo_tcp_collectives = functools.partial(
    _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
)
sys.exit(main())
"""


@pytest.fixture
def data(tmp_path):
    x = np.random.default_rng(0).normal(size=(203, 3))
    np.savez(tmp_path / "rows.npz", X=x, y=(x[:, 0] > 0).astype(int))
    return ["--data", str(tmp_path / "rows.npz")]


def start(words, device_count):
    return subprocess.Popen(
        [sys.executable, "-c", COMMAND, "certify", *words],
        env=os.environ | QUICK | {"JAX_NUM_CPU_DEVICES": str(device_count)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(*processes):
    try:
        return [(*p.communicate(timeout=240), p.returncode) for p in processes]
    finally:
        for process in processes:
            process.kill()


def free_address():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{free.getsockname()[1]}"


def two_hosts(words, device_count):
    place = ["--coordinator", free_address(), "--host"]
    return finish(*(start([*words, *place, host], device_count) for host in ("1/2", "2/2")))


def assert_as_on_one_device(results, words, capsys):
    assert main(["certify", *words]) == 0
    alone = json.loads(capsys.readouterr().out)
    for out, err, status in results:
        assert status == 0, err
        shared = json.loads(out)
        assert (shared["seed"], shared["settings"]) == (alone["seed"], alone["settings"])
        for key in ("bound", "empirical_risk", "terms"):
            assert shared[key] == pytest.approx(alone[key], rel=1e-10)


def test_two_hosts_of_two_devices_search_as_one_device_does(data, capsys, tmp_path):
    words, out = [*data, *SEARCH], ["--out", str(tmp_path / "run")]
    results = two_hosts(words + out, 2)
    assert_as_on_one_device(results, words, capsys)
    assert pb.load(out[1]).bound == json.loads(results[1][0])["bound"]


@pytest.mark.skipif(os.name != "posix", reason="uses signals")
def test_kill_stops_a_host():
    program = f"""
import argparse, os, signal
from pbverify.cli.machines import joined
with joined(argparse.Namespace(host="1/1", coordinator="{free_address()}")):
    os.kill(os.getpid(), signal.SIGTERM)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=240)
    assert done.returncode == -signal.SIGTERM, done.stderr


@pytest.mark.parametrize("change", [["--delta", "0.1"], ["--intercept"], ["--rule", "sign_sgd"]])
def test_a_host_that_was_given_other_settings_stops(change, data, capsys, monkeypatch):
    sent = []

    def gather(fingerprint):
        """The other host sends what this one did in the first call."""
        sent.append(fingerprint)
        return np.stack([sent[0], fingerprint])

    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(devices.multihost_utils, "broadcast_one_to_all", lambda content: content)
    monkeypatch.setattr(devices.multihost_utils, "process_allgather", gather)
    words = ["certify", *data, *RUN, "--seed", "1"]
    assert [main(words), main(words), main(words + change)] == [0, 0, 2]
    assert "the hosts were given different" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("host", "coordinator", "message"),
    [
        ("1/2", None, "go together"),
        ("0/2", "127.0.0.1:7700", "from 1 to N"),
        ("3/2", "127.0.0.1:7700", "from 1 to N"),
        ("1/2", "127.0.0.1", "and a port"),
        ("1/2", "0.0.0.0:7700", "the address at which"),
        ("1/2", "[::]:7700", "the address at which"),
    ],
)
def test_a_bad_placement_is_bad_input(host, coordinator, message, capsys, monkeypatch):
    monkeypatch.delattr(jax.distributed, "initialize")  # so that no socket can be opened
    words = ["--host", host, *(["--coordinator", coordinator] if coordinator else [])]
    assert main(["certify", *words]) == 2
    assert message in capsys.readouterr().err


def test_an_exact_route_that_would_not_fit_is_refused(data, capsys, monkeypatch):
    monkeypatch.setattr(devices, "memory", lambda: 1000.0)
    assert main(["certify", *data, *RUN, "--volume", "exact"]) == 1
    assert "GiB of memory" in json.loads(capsys.readouterr().out)["reason"]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    enabled = jax.config.jax_enable_compilation_cache
    jax.config.update("jax_enable_compilation_cache", True)
    yield tmp_path / "pbverify"
    jax.config.update("jax_enable_compilation_cache", enabled)


def test_compiled_code_is_stored_once_and_the_settings_are_put_back(cache):
    before, stored = dict(jax.config.values), []
    for _ in range(2):
        with machines.reused_compilations():
            assert jax.jit(lambda x: x * 7 + 1)(np.float32(2)) == 15
        stored.append({path: path.stat().st_mtime_ns for path in cache.glob("*-cache")})
    assert stored[0] == stored[1] != {}
    assert jax.config.values == before


@pytest.mark.filterwarnings("error")
def test_a_damaged_entry_is_passed_over_in_silence(cache):
    for _ in range(2):
        with machines.reused_compilations():
            assert jax.jit(lambda x: x * 5 + 1)(np.float32(2)) == 11
        for path in cache.glob("*-cache"):
            path.write_bytes(b"cut short")


def test_a_failed_write_is_reported_once(cache, capsys):
    with machines.reused_compilations(), progress_bar():
        assert jax.jit(lambda x: x * 2 + 1)(np.float32(2)) == 5
        shutil.rmtree(cache)
        for factor in (3, 4):
            assert jax.jit(lambda x, a=factor: x * a + 1)(np.float32(1)) == factor + 1
    assert capsys.readouterr().err.count("could not be stored") == 1


def test_a_folder_that_others_can_write_is_not_used(cache):
    cache.mkdir()
    cache.chmod(0o777)
    with machines.reused_compilations():
        assert jax.config.jax_compilation_cache_dir is None


def test_stray_entries_stop_no_write_and_the_oldest_make_room(cache, monkeypatch):
    monkeypatch.setattr(machines, "_CACHE_BYTES", 2_500_000)
    cache.mkdir(mode=0o700)
    for age in range(4):  # none has the companion file in which JAX would keep its time of use
        (cache / f"{age}-cache").write_bytes(bytes(1_000_000))
        os.utime(cache / f"{age}-cache", (1000 - age, 1000 - age))
    with machines.reused_compilations():
        assert jax.jit(lambda x: x * 9 + 1)(np.float32(2)) == 19
    assert sorted(path.name[:3] for path in cache.glob("*-cache")) == ["0-c", "1-c", "jit"]
