"""Makes the calls of `rankwise bench` and `rankwise replay` through `torch.distributed`.

The sweeps, the data, the checks and the output are Rust's. `crates/bench/src/backend.rs` says what
each method of `Connection` must do, and what the fields of a `Block` and a `RankCall` mean.
"""

try:
    import torch  # noqa: F401
except ImportError as error:
    raise ImportError("this backend needs PyTorch: pip install 'rankwise[torch]'") from error

from rankwise._bench.connection import Block, Connection
from rankwise._bench.operands import RankCall

__all__ = ["Block", "Connection", "RankCall"]
