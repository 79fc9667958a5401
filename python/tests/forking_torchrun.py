"""torchrun with ranks from a fork server, so that they do not each import PyTorch.

torchrun must not fork the ranks itself. Its store's thread looks up the name of each rank that
connects, and a rank that is forked at that moment inherits the resolver's lock and never starts.
"""

import sys
from multiprocessing import forkserver

# Every test module imports pytest, and every optimizer imports the compiler.
PRELOADED = ["pytest", "torch._dynamo", "torch.distributed.run"]

if __name__ == "__main__":
    forkserver.set_forkserver_preload(PRELOADED)
    forkserver.ensure_running()  # Now, so that its imports run beside the one below.

    from torch.distributed import run

    run.main(["--start-method=forkserver", "--run-path", *sys.argv[1:]])
