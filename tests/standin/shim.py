"""The shared libraries that the bindings load. Each function forwards to its namesake in Python."""

import hashlib
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import asdict
from functools import cache
from pathlib import Path

from tests.standin.machine import FOLDER, Machine

HERE = Path(__file__).resolve().parent
# cuda.bindings finds the driver's other functions through the first.
DRIVER_EXPORTS = ["cuGetProcAddress_v2", "cuDriverGetVersion", "cuTensorMapEncodeTiled"]
SONAMES = {
    "driver": "libcuda.so.1",
    "nvml": "libnvidia-ml.so.1",
    "cublaslt": "libcublasLt.so.13",
}
# Every argument is an integer or a pointer, so passing on sixteen words suits every function.
PRELUDE = """
typedef long word;
extern int PyGILState_Ensure(void), PyRun_SimpleStringFlags(const char *, void *);
extern void PyGILState_Release(int), *PyImport_ImportModule(const char *), PyErr_Print(void);
extern void *PyObject_CallMethod(void *, const char *, const char *, ...);
extern void *PyLong_AsVoidPtr(void *);

static void *resolve(const char *name) {
    int state = PyGILState_Ensure();
    PyRun_SimpleStringFlags(BOOT, 0);
    void *module = PyImport_ImportModule("tests.standin.exports");
    void *number = module ? PyObject_CallMethod(module, "address_of", "ss", LIBRARY, name) : 0;
    void *address = number ? PyLong_AsVoidPtr(number) : 0;
    if (!address) PyErr_Print();
    PyGILState_Release(state);
    return address;
}
#define ALL(t) t a, t b, t c, t d, t e, t f, t g, t h, t i, t j, t k, t l, t m, t n, t o, t p
#define FORWARD(name) word name(ALL(word)) { \\
    static word (*function)(ALL(word)); \\
    if (!function) function = resolve(#name); \\
    return function ? function(ALL()) : 999; }
"""


def compiler() -> list[str] | None:
    if found := shutil.which("cc"):
        return [found]
    return [sys.executable, "-m", "ziglang", "cc"] if importlib.util.find_spec("ziglang") else None


def environment(folder: Path, machine: Machine) -> dict[str, str]:
    """The variables that put `machine` under a new process. Its log goes to `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "machine.json").write_text(json.dumps(asdict(machine)))
    paths = filter(None, [str(libraries()), os.environ.get("LD_LIBRARY_PATH")])
    return {FOLDER: str(folder), "LD_LIBRARY_PATH": os.pathsep.join(paths)}


@cache
def libraries() -> Path:
    from fleetsearch_kernels.runtime.build import (
        cache_folder,  # NVML's stand-in must load without it
    )

    sources = {soname: _source(library) for library, soname in SONAMES.items()}
    key = hashlib.sha256(repr(sources).encode()).hexdigest()[:16]
    folder = cache_folder() / f"standin-{key}"
    folder.mkdir(parents=True, exist_ok=True)
    for soname, source in sources.items():
        if not (folder / soname).exists():
            with tempfile.TemporaryDirectory(dir=folder) as draft:
                Path(draft, "shim.c").write_text(source)
                flags = "-shared", "-fPIC", "-O1", "-w", f"-Wl,-soname,{soname}"
                subprocess.run([*compiler(), *flags, "shim.c", "-o", soname], cwd=draft, check=True)
                Path(draft, soname).replace(folder / soname)
    return folder


def _source(library: str) -> str:
    text = (HERE / f"{library}.py").read_text()
    names = DRIVER_EXPORTS if library == "driver" else re.findall(r"def ((?:nvml|cublas)\w+)", text)
    root, path = repr(str(HERE.parents[1])), "__import__('sys').path"
    boot = f"{root} in {path} or {path}.insert(0, {root})"
    defines = f'#define BOOT {json.dumps(boot)}\n#define LIBRARY "{library}"\n'
    return defines + PRELUDE + "".join(f"FORWARD({name})\n" for name in names)
