import argparse
from importlib.metadata import version

import torch

from benchmarks._publish import publish
from benchmarks.gpu import _alone, _peers

PARTS = {
    part.__name__: part
    for part in (_peers.xgboost, _peers.catboost, _peers.ibu_boost, _alone.costs, _alone.cold, _alone.kernels)
}

parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description="Needs an NVIDIA GPU and CuPy.")
parser.add_argument("parts", nargs="+", choices=PARTS)
parser.add_argument("--data", help="the folder of tables; by default they are fetched from OpenML")
arguments = parser.parse_args()
for name in arguments.parts:
    packages = ["torch", "triton", *([name] if PARTS[name].__module__ == _peers.__name__ else [])]
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    command = f"python -m benchmarks.gpu {name}{' --data DIR' * (name in ('xgboost', 'ibu_boost'))}"
    table = list(PARTS[name](arguments.data))
    publish(f"gpu_{name}", table, command, hardware=f"one {torch.cuda.get_device_name()} ({versions})")
