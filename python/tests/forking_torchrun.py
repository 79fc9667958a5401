"""torchrun with forked ranks, so that a host imports PyTorch once and not once for each rank."""

import gc
import importlib
import sys

# Every test module imports pytest, and every optimizer imports the compiler.
PRELOADED = ("pytest", "torch._dynamo")

if __name__ == "__main__":
    # Searching these modules for garbage would add half to the time that importing them takes.
    gc.disable()
    torchrun = importlib.import_module("torch.distributed.run")
    for module in PRELOADED:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    try:
        torchrun.main(["--start-method=fork", "--run-path", *sys.argv[1:]])
    finally:
        gc.unfreeze()  # Or Triton would report its objects as leaked.
