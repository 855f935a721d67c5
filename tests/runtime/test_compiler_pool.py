"""CompilerPool: compilation in child processes, as on NVIDIA's driver."""

import os
import subprocess
import sys
import tempfile
from unittest.mock import Mock

import pytest

import clselect as cs
from clselect_runtime.devices import open_device
from clselect_runtime.driver import compiler_pool
from clselect_runtime.errors import BuildError

SOURCE = "kernel void k(global int *y) { y[0] = VALUE; }"


@pytest.fixture
def count_local_builds(monkeypatch, tmp_path):
    """Return a function that builds six valid programs and an invalid one, and counts the in-process builds."""
    monkeypatch.setenv("CLSELECT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(compiler_pool, "MIN_PROGRAM_COUNT", 6)
    device = open_device().with_info(cs.device_info())
    device.programs._driver_builds_serially = True
    build_from_source = Mock(wraps=device.programs._build_from_source)
    device.programs._build_from_source = build_from_source
    processes, popen = [], subprocess.Popen

    def start_process(*args, **kwargs):
        processes.append(popen(*args, **kwargs))
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", start_process)

    def build():
        invalid_launch, *launches = (
            cs.Launch(source=SOURCE, entry="k", args=("y",), global_size=(1,), build_options=[f"-DVALUE={value}"])
            for value in ("undeclared", *range(6))
        )
        processes.clear()
        device.programs.precompile([invalid_launch, *launches])
        assert all(process.returncode is not None for process in processes)
        build_count = build_from_source.call_count
        y = cs.empty((1,), "int32", device=device)
        for value, launch in enumerate(launches):
            device.make_command_list([launch]).run({"y": y})
            assert y.numpy() == value
        with pytest.raises(BuildError, match="undeclared"):
            device.make_command_list([invalid_launch])
        return build_count

    return build


def test_pool_compiles_valid_programs_and_leaves_no_temporary_files(count_local_builds, monkeypatch, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", None)
    assert count_local_builds() == 1
    assert not list(temporary.iterdir())


def test_second_pool_starts_no_processes(count_local_builds, device):
    with compiler_pool.CompilerPool(device, 6):
        assert count_local_builds() == 7


def test_pool_runs_with_unwritable_cache(count_local_builds, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CLSELECT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert count_local_builds() == 1


EXEC_PYTHON = f'exec "{sys.executable}" "$@"'


@pytest.mark.parametrize(
    ("script", "timeout_seconds", "expected_counts"),
    [
        pytest.param(None, 60, {7}, id="missing_interpreter"),
        pytest.param("exit 1", 60, {7}, id="all_exit"),
        pytest.param("exec sleep 600", 1, {7}, id="timeout"),
        pytest.param(f"echo hello; {EXEC_PYTHON}", 60, {7}, id="invalid_response"),
        # The request that fails may be the one for the invalid program.
        pytest.param(f'mkdir "$0.first" && exit 1; {EXEC_PYTHON}', 60, {1, 2}, id="one_exits"),
    ],
)
def test_process_failure_falls_back_to_in_process_build(
    count_local_builds, monkeypatch, tmp_path, script, timeout_seconds, expected_counts
):
    executable = tmp_path / "python"
    if script:
        executable.write_text(f"#!/bin/sh\n{script}\n")
        executable.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(executable))
    monkeypatch.setattr(compiler_pool, "TIMEOUT_SECONDS", timeout_seconds)
    assert count_local_builds() in expected_counts


# A compiler process that crashes on each program that is built with -DCRASH.
CRASHING_COMPILER = """
import os, runpy, signal, sys
from clselect_runtime.driver.program_cache import ProgramCache

def compile_or_crash(self, text, ptx_target, options, compile_binary=ProgramCache.compile_binary):
    if "-DCRASH" in options:
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)  # The driver installs its own handler.
        os.kill(os.getpid(), signal.SIGSEGV)
    return compile_binary(self, text, ptx_target, options)

ProgramCache.compile_binary = compile_or_crash
sys.argv = sys.argv[-2:]
runpy.run_module(sys.argv[0], run_name="__main__")
"""


def test_compiler_crash_raises_build_error(monkeypatch, tmp_path):
    """More programs crash than the pool has processes, and one more is built after the pool has closed."""
    executable = tmp_path / "python"
    executable.write_text(f"#!{sys.executable}\n{CRASHING_COMPILER}")
    executable.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(executable))
    monkeypatch.setenv("CLSELECT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(compiler_pool, "MIN_PROGRAM_COUNT", 6)
    device = open_device().with_info(cs.device_info())
    device.programs._driver_builds_serially = True
    launches = [
        cs.Launch(source=SOURCE, entry="k", args=("y",), global_size=(1,), build_options=[f"-DVALUE={value}", option])
        for value, option in enumerate(["-DCRASH"] * 4 + ["-DVALID"] * 3)
    ]
    device.programs.precompile(launches[1:])
    for launch in launches[:4]:
        with pytest.raises(BuildError, match="k did not build: the driver's compiler crashed with SIGSEGV"):
            device.make_command_list([launch])
    y = cs.empty((1,), "int32", device=device)
    device.make_command_list([launches[6]]).run({"y": y})
    assert y.numpy() == 6
