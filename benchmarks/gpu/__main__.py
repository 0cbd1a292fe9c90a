import argparse
from importlib.metadata import version

import torch

from benchmarks._publish import publish
from benchmarks.gpu import _alone, _peers

PEERS = _peers.xgboost, _peers.catboost, _peers.ibu_boost
PARTS = {part.__name__: part for part in (*PEERS, _alone.rules, _alone.inputs, _alone.cold, _alone.kernels)}

parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description="Needs an NVIDIA GPU and CuPy.")
parser.add_argument("parts", nargs="+", choices=PARTS)
parser.add_argument("--data", help="the folder of tables; by default they are fetched from OpenML")
arguments = parser.parse_args()
for name in arguments.parts:
    packages = ["torch", "triton", name] if PARTS[name] in PEERS else ["torch", "triton"]
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    hardware = f"one {torch.cuda.get_device_name()} ({versions})"
    rows = []
    for row in PARTS[name](arguments.data):
        print(row, flush=True)
        rows.append(row)
    publish(f"gpu_{name}", rows, f"python -m benchmarks.gpu {name}", hardware=hardware)
