"""What differs between the versions of PyTorch on which the tests run."""

import pytest
import torch
import torch.distributed as dist

all_gather_single = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
reduce_scatter_single = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)
premul_sum = getattr(dist, "_make_nccl_premul_sum", dist.ReduceOp.PREMUL_SUM)

HAS_PYTHON_BACKENDS = torch.__version__ >= "2.14"


def needs(is_present, feature):
    """Marks a test of something that older PyTorch lacks."""
    return pytest.mark.skipif(not is_present, reason=f"PyTorch {torch.__version__} lacks {feature}")


HAS_FSDP2 = hasattr(torch.cpu.Stream, "record_event")
FSDP2 = needs(HAS_FSDP2, "FSDP2 for CPU tensors")
GLOO_DUMPS = hasattr(torch._C._distributed_c10d, "_dump_fr_trace")
NEEDS_GLOO_DUMPS = needs(GLOO_DUMPS, "a Flight Recorder for Gloo")

_LARGE = torch.tensor([40_000.0]).half()
NEEDS_WIDE_FLOAT16_STEPS = needs(
    _LARGE.add(_LARGE, alpha=-2).isfinite().item(), "float16 steps that do not overflow half way"
)


def set_timeout(timeout, group=None):
    (group or dist.group.WORLD).set_timeout(timeout)
