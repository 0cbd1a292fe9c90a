import argparse
from importlib.metadata import version

import torch

from benchmarks._publish import publish, this_machine
from benchmarks.gpu import _alone, _defaults, _peers

PEERS = {
    _defaults.defaults: ["xgboost"],
    _defaults.cpu: ["xgboost", "lightgbm"],
    _peers.widths: ["xgboost"],
    _peers.rounds: ["xgboost", "bonsai-gbt", "falcata"],
    _peers.memory: ["xgboost"],
    _peers.catboost: ["catboost"],
    _peers.classes: ["xgboost", "py-boost"],
    _peers.ibu_boost: ["ibu-boost"],
}
PARTS = {part.__name__: part for part in (*PEERS, _alone.inputs, _alone.cold, _alone.kernels)}

parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description="Needs an NVIDIA GPU and CuPy.")
parser.add_argument("parts", nargs="+", choices=PARTS)
parser.add_argument("--data", help="the folder of tables; by default they are fetched from OpenML")
arguments = parser.parse_args()
for name in arguments.parts:
    packages = ["torch", "triton", *PEERS.get(PARTS[name], [])]
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    host = f" beside {this_machine()}" if name == "cpu" else ""
    hardware = f"one {torch.cuda.get_device_name()}{host} ({versions})"
    rows = []
    for row in PARTS[name](arguments.data):
        print(row, flush=True)
        rows.append(row)
    publish(f"gpu_{name}", rows, f"python -m benchmarks.gpu {name}", hardware=hardware)
