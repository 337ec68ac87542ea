"""Tells the core where ONNX Runtime's wheel keeps its C library, without importing the wheel's own module."""

import importlib.util
import os

from cushare._native import Finding, add_onnxruntime_folder, diagnose_onnxruntime


def add_wheel_folders() -> None:
    wheel = importlib.util.find_spec("onnxruntime")
    if wheel is not None:
        for folder in wheel.submodule_search_locations or ():
            add_onnxruntime_folder(os.path.abspath(os.path.join(folder, "capi")))


def diagnose() -> Finding:
    add_wheel_folders()
    return diagnose_onnxruntime()
