"""Tests of the disk cache of compiled code, and of its fallback when Numba's private API changes."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core import caching, dispatcher

from cbow_gpu.runtime import jit_cache

from helpers import write_file

# Prints a result, the number of cache hits, and whether reference counting is disabled.
SCRIPT = """
import numpy as np
from cbow_gpu.runtime.row_sums import add_rows

table = np.ones((1, 1))
add_rows(table, np.array([0, 0]), np.ones(2), np.ones((2, 1)))
print(table[0, 0], len(add_rows.stats.cache_hits), add_rows.targetoptions.get("_nrt") is False)
"""
# Numba needs its own modules, so these imports fail only in the cache module.
REMOVE_PRIVATE_IMPORTS = """
import builtins

def import_public_module(name, scope=None, *args, original_import=builtins.__import__, **kwargs):
    if name.startswith("numba.") and scope and scope.get("__name__") == "cbow_gpu.runtime.jit_cache":
        raise ImportError(name)
    return original_import(name, scope, *args, **kwargs)

builtins.__import__ = import_public_module
"""
REMOVE_NRT_OPTION = """
from numba.core.cpu import CPUTargetOptions

del next(base for base in CPUTargetOptions.__mro__ if "_nrt" in vars(base))._nrt
"""


def run_script(preamble=""):
    """Return the output of `preamble` and SCRIPT in a new process, whose cache is in the working directory."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(Path("cache").resolve())}
    command = [sys.executable, "-c", preamble + SCRIPT]
    return subprocess.check_output(command, env=environment, text=True, timeout=120).strip()


def test_second_process_loads_cached_code_unless_private_imports_fail():
    assert run_script() == "3.0 0 True"
    assert run_script() == "3.0 1 True"
    assert run_script(REMOVE_PRIVATE_IMPORTS) == "3.0 0 True"


def test_jit_compiles_without_nrt_option():
    assert run_script(REMOVE_NRT_OPTION) == "3.0 0 False"


def compile_adder(increment=1):
    """Return a new dispatcher that adds `increment`, compiled or loaded for two signatures as in a new process."""
    source = f"from cbow_gpu.runtime.jit import jit\n@jit\ndef add(x):\n    return x + {increment}\n"
    path = write_file("adding.py", source).resolve()
    jit_cache.compute_fingerprint.cache_clear()
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("adding", path))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "adding", module)
        exec(compile(source, path, "exec"), vars(module))
        module.add(1), module.add(0.5)
    return module.add


def list_cache_files(function):
    return sorted(Path(function.stats.cache_path).glob("adding.*.nb*"))


@pytest.mark.parametrize("is_removed", [True, False], ids=["removed", "changed"])
@pytest.mark.parametrize(
    "target",
    [
        "numba.core.caching.FunctionCache",
        "numba.core.caching.Cache.__init__",
        "numba.core.caching.Cache._index_key",
        "numba.core.caching.CompileResultCacheImpl.check_cachable",
        "numba.core.caching.CompileResultCacheImpl.reduce",
        "numba.core.caching.CompileResultCacheImpl.rebuild",
    ],
)
def test_jit_recompiles_when_private_attribute_changes(target, is_removed, monkeypatch):
    compile_adder(increment=2)  # completes Numba's own lazy imports of `target`
    if is_removed:
        monkeypatch.delattr(target)
    else:
        monkeypatch.setattr(target, lambda: None)  # an incompatible signature
    compile_adder()
    add = compile_adder()
    assert add(1) == 2 and not add.stats.cache_hits


@pytest.mark.parametrize("is_read_only", [True, False], ids=["read-only", "ignored"])
def test_jit_recompiles_when_dispatcher_cache_cannot_be_replaced(is_read_only, monkeypatch):
    def set_cache(_, cache):
        if is_read_only and not isinstance(cache, caching.NullCache):
            raise AttributeError("_cache")

    monkeypatch.setattr(dispatcher.Dispatcher, "_cache", property(lambda _: caching.NullCache(), set_cache), False)
    compile_adder()
    add = compile_adder()
    assert add(1) == 2 and not add.stats.cache_hits


def test_cache_tolerates_unknown_arguments_and_methods():
    cache = compile_adder()._cache
    assert isinstance(cache, jit_cache.DiskCache)
    assert (cache.load_overload(new_argument=1), cache.save_overload(1, 2, 3), cache.flush()) == (None, None, None)


@pytest.mark.parametrize("corrupt", [lambda _: b"", lambda old: old[:99], lambda old: old[:-99] + bytes(99)])
def test_cache_rewrites_corrupt_file(corrupt):
    for path in list_cache_files(compile_adder()):
        path.write_bytes(corrupt(path.read_bytes()))
    assert (compile_adder()(1), len(compile_adder().stats.cache_hits)) == (2, 2)


def test_cache_ignores_full_disk(monkeypatch):
    def write_source_only(path, content):
        if path.suffix != ".py":
            raise OSError(28, "No space left on device")
        write_bytes(path, content)

    write_bytes = Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", write_source_only)
    assert compile_adder()(1) == 2 and not list_cache_files(compile_adder())


def test_source_edit_replaces_cache_file_of_each_signature():
    old_files, edited = list_cache_files(compile_adder()), compile_adder(increment=5)
    new_files = list_cache_files(edited)
    assert edited(1) == 6 and len(old_files) == len(new_files) == 2 and not set(old_files) & set(new_files)


def test_shared_sources_include_every_file_with_public_inline_functions():
    shared = {path for pattern in jit_cache.SHARED_SOURCES for path in jit_cache.PACKAGE.glob(pattern)}
    assert all(any(jit_cache.PACKAGE.glob(pattern)) for pattern in jit_cache.SHARED_SOURCES)  # no file was moved
    sources = {path: path.read_text("utf-8") for path in jit_cache.PACKAGE.rglob("*.py")}
    exporters = {path for path, text in sources.items() if re.search(r"^@jit_inline\ndef [a-z]", text, re.MULTILINE)}
    assert {path.name for path in exporters - shared} == {"replicas.py"}  # whose functions only a script imports
    assert not any("cli" in path.parts for path in shared)
