"""A missing, corrupt or outdated cache never causes a failure or a stale program."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import clselect as cs
from clselect_runtime import disk_cache
from clselect_runtime.devices import open_device
from clselect_runtime.driver import program_cache
from helpers import run_python

CONV_SCRIPT = """
import numpy as np, clselect as cs
print(cs.conv(np.ones((1, 2, 3, 3)), np.ones((1, 2, 3, 3))).item())
"""


def run_conv(home_directory):
    """Return the output of CONV_SCRIPT, with the caches of clselect, pyopencl and the drivers in `home_directory`."""
    unset = dict.fromkeys(("CLSELECT_CACHE_DIR", "PYOPENCL_NO_CACHE"))
    return run_python(CONV_SCRIPT, XDG_CACHE_HOME=home_directory, HOME=home_directory, **unset).stdout


@pytest.fixture(scope="module")
def populated_home_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("home")
    assert run_conv(directory) == "18.0\n"
    assert list(directory.rglob("*.sqlite"))
    return directory


@pytest.mark.parametrize(
    "corrupt", [lambda data: data[: len(data) // 2], lambda data: b"junk" * 500], ids=["truncated", "overwritten"]
)
def test_conv_runs_with_corrupt_caches(populated_home_directory, tmp_path, corrupt):
    shutil.copytree(populated_home_directory, tmp_path, dirs_exist_ok=True)
    for path in tmp_path.rglob("*"):
        if path.is_file():
            path.write_bytes(corrupt(path.read_bytes()))
    assert run_conv(tmp_path) == "18.0\n"


def test_conv_runs_with_unwritable_caches(tmp_path):
    (tmp_path / "file").touch()  # Unlike directory permissions, this also stops root.
    assert run_conv(tmp_path / "file" / "home") == "18.0\n"


def test_disk_cache_survives_killed_concurrent_writer(tmp_path):
    kill_during_write = """
import os, signal
def truncate_and_kill(temporary_path, path):
    os.truncate(temporary_path, os.path.getsize(temporary_path) // 2)
    os.kill(os.getpid(), signal.SIGKILL)
os.replace = truncate_and_kill
"""
    with ThreadPoolExecutor(3) as pool:
        killed_writer = pool.submit(
            run_python, kill_during_write + CONV_SCRIPT.replace("1, 2,", "1, 5,"), False, CLSELECT_CACHE_DIR=tmp_path
        )
        others = [pool.submit(run_python, CONV_SCRIPT, CLSELECT_CACHE_DIR=tmp_path) for _ in range(2)]
    assert killed_writer.result().returncode == -signal.SIGKILL
    assert [other.result().stdout for other in others] == ["18.0\n"] * 2
    assert run_python(CONV_SCRIPT.replace("1, 2,", "1, 5,"), CLSELECT_CACHE_DIR=tmp_path).stdout == "45.0\n"


def test_cache_key_depends_on_driver_version(monkeypatch):
    device, requested_keys = open_device(), []
    monkeypatch.setattr(disk_cache, "load_entry", requested_keys.append)
    launch = cs.Launch(source="kernel void k() {}", entry="k", args=(), global_size=(1,))
    for driver in ("1", "1", "2"):
        info = device.info.model_copy(update={"driver": driver})
        program_cache.ProgramCache(device.queue, info).create_kernel(launch)
    assert requested_keys[0] == requested_keys[1] != requested_keys[2]


def test_disk_cache_size_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("CLSELECT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 64_000)
    for index in range(300):
        disk_cache.store_entry(str(index), bytes(1000))
    assert 0 < sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) <= 64_000


def test_changed_header_rebuilds_program(tmp_path):
    directory = tmp_path / 'a "directory"'
    directory.mkdir()
    (directory / "k.cl").write_text(
        '#include "value.h"\nkernel void k(global int *y) { y[0] = VALUE; }', encoding="utf-8-sig"
    )
    device, y = open_device(), cs.empty((1,), "int32")
    launch = cs.Launch(source=directory / "k.cl", entry="k", args=("y",), global_size=(1,))
    for value in (1, 22):
        (directory / "value.h").write_text(f"#define VALUE {value}\r\n")
        device.make_command_list([launch]).run({"y": y})
        assert y.numpy() == value


def test_program_cache_size_is_bounded(monkeypatch):
    monkeypatch.setattr(program_cache, "MAX_PROGRAMS", 2)
    device = open_device()
    cache = program_cache.ProgramCache(device.queue, device.info)
    for index in range(4):
        cache.create_kernel(
            cs.Launch(source=f"kernel void k() {{ /* {index} */ }}", entry="k", args=(), global_size=(1,))
        )
    assert len(cache._programs) == 2


def test_program_release_is_safe_during_other_builds():
    """Without deferred release, this hangs or crashes Intel's compiler."""
    code = """
        import time
        from concurrent.futures import ThreadPoolExecutor
        from dataclasses import replace
        import clselect as cs
        from clselect.selection import ranking
        from clselect.selection.context import capture_context
        from clselect_runtime.devices import open_device
        from clselect_runtime.driver import deferred_release, program_cache

        device, builder = open_device(), ThreadPoolExecutor(1)
        layer = cs.Conv(input=(1, 64, 14, 14), weights=(64, 64, 3, 3), padding=1)
        launch = ranking.find_winner(layer, capture_context(device.info), None).schedule.get_buildable_launches()[-1]

        def build(**defines):
            cache = program_cache.ProgramCache(device.queue, device.info)
            return cache.create_kernel(replace(launch, defines={**launch.defines, **defines}))

        kernels = builder.submit(lambda: [build() for _ in range(300)]).result()
        builds = [builder.submit(lambda: build(SALT=time.time_ns())) for _ in range(3)]
        while kernels:
            kernels.pop()
            time.sleep(0.0005)
        print([future.result().function_name for future in builds] == [launch.entry] * 3)
        for _ in range(2):
            build()
            device.finish()
        print(len(deferred_release._retired) <= 2)
    """
    if "Intel" not in cs.device_info().platform:
        pytest.skip("only Intel's runtime needs deferred release")
    assert run_python(code).stdout.split() == ["True", "True"]


def test_build_rejects_offset_for_pointer_parameter_of_cached_source(device):
    if not device.is_cpu:
        pytest.skip("argument kinds are checked only on CPUs")
    source = "kernel void k(global int *y, long y_offset) { y[y_offset] = 1; }"
    open_device().make_command_list([cs.Launch(source=source, entry="k", args=("y", "y_offset"), global_size=(1,))])
    with pytest.raises(cs.DeviceError, match=r"takes the pointer y, but args\[0\] is 'y_offset'"):
        open_device().make_command_list([cs.Launch(source=source, entry="k", args=("y_offset", "y"), global_size=(1,))])
