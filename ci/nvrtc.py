"""Compiles CUDA C++ with the NVRTC that CUSHARE_NVRTC names: nvrtc.py SOURCE OUT.{ptx,cubin} [OPTION...]"""

import ctypes
import os
import sys
from pathlib import Path


def fetch(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, product: str) -> bytes:
    size = ctypes.c_size_t()
    nvrtc[f"nvrtcGet{product}Size"](program, ctypes.byref(size))
    contents = ctypes.create_string_buffer(size.value)
    nvrtc[f"nvrtcGet{product}"](program, contents)
    return contents.raw if product == "CUBIN" else contents.value


def main(source: Path, out: Path, options: list[str]) -> int:
    nvrtc, program = ctypes.CDLL(os.environ["CUSHARE_NVRTC"]), ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), source.name.encode(), 0, None, None)
    flags = [flag.encode() for flag in (f"--include-path={source.parent}", *options)]
    failed = nvrtc.nvrtcCompileProgram(program, len(flags), (ctypes.c_char_p * len(flags))(*flags))
    sys.stderr.write(fetch(nvrtc, program, "ProgramLog").decode())
    if not failed:
        out.write_bytes(fetch(nvrtc, program, "CUBIN" if out.suffix == ".cubin" else "PTX"))
    return int(failed != 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
