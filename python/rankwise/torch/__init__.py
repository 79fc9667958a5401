"""Adasum for PyTorch, on any `torch.distributed` backend and any number of ranks.

Adasum adds two ranks' tensors where they are orthogonal and averages them where they are parallel.
`AdasumOptimizer` applies it to each rank's weight changes, `adasum_hook` to the gradients of
`DistributedDataParallel`, and `adasum_` to any tensors:

    optimizer = rankwise.torch.AdasumOptimizer(torch.optim.Adam(model.parameters()))
"""

from ._accelerate import patch_accelerate
from ._optimizer import AdasumOptimizer
from ._reduce import adasum_, adasum_hook

__all__ = ["AdasumOptimizer", "adasum_", "adasum_hook", "patch_accelerate"]
