"""Lets accelerate, and so Transformers' `Trainer`, choose the backend by name."""

import functools
import sys
from typing import Any

from rankwise._registration import NAME, register


@functools.cache
def _patch_state() -> None:
    from accelerate.state import PartialState

    choose = PartialState._prepare_backend

    @functools.wraps(choose)
    def choose_ours(
        self: Any, cpu: bool = False, sagemaker_dp: bool = False, backend: str | None = None
    ) -> tuple[str | None, Any]:
        chosen, kind = choose(self, cpu, sagemaker_dp, backend)
        return NAME if backend == NAME and chosen == "gloo" else chosen, kind

    PartialState._prepare_backend = choose_ours


def patch_accelerate() -> None:
    """Makes accelerate accept the backend "rankwise", where it allows only Gloo and MPI on CPUs.

    Then `TrainingArguments(use_cpu=True, ddp_backend="rankwise")` works, as does
    `InitProcessGroupKwargs(backend="rankwise")`. If `TrainingArguments` has been imported,
    `HfArgumentParser` also takes `--ddp_backend rankwise`. Other backends are chosen as before.
    """
    register()
    _patch_state()
    if module := sys.modules.get("transformers.training_args"):
        field = module.TrainingArguments.__dataclass_fields__["ddp_backend"]
        choices = field.metadata.get("choices", [NAME])
        if NAME not in choices:
            choices.append(NAME)
