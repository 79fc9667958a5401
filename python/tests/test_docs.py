"""The Python examples in the README and the manual. A page's blocks run in order, as one script."""

import contextlib
import io
import itertools
import re
import runpy
import warnings
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from horovod_jobs import on_horovod
from jobs import ROOT, on_ranks
from torch import nn

BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES_WITH_EXAMPLES = [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))]
assert PAGES_WITH_EXAMPLES


def readers_script():
    """The names that an example may use without defining them."""
    model, loss_function = nn.Linear(4, 2), nn.MSELoss()
    return {
        "torch": torch,
        "model": model,
        "loss_function": loss_function,
        "optimizer": torch.optim.SGD(model.parameters(), lr=0.1),
        "loader": [(torch.randn(8, 4) + dist.get_rank(), torch.randn(8, 2)) for _ in range(10)],
        "train": lambda batch: loss_function(model(batch[0]), batch[1]).backward(),
    }


def with_a_replaceable_group():
    """Lets an example call `init_process_group`, though the test's job has done so already."""
    place = {"rank": dist.get_rank(), "world_size": dist.get_world_size()}
    store, numbers = dist.group.WORLD.get_group_store(), itertools.count()
    initialise = dist.init_process_group

    def replace(backend):
        dist.destroy_process_group()
        initialise(backend, store=dist.PrefixStore(f"example {next(numbers)}", store), **place)

    return mock.patch.object(dist, "init_process_group", replace)


@on_ranks(2, backends=["rankwise"])
@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_run_without_a_warning(page, tmp_path):
    if dist.get_rank() == 0:
        (tmp_path / "examples").symlink_to(ROOT / "examples")
    dist.barrier()
    text, names = page.read_text("utf-8"), readers_script()
    with (
        pytest.MonkeyPatch.context() as patch,
        with_a_replaceable_group(),
        warnings.catch_warnings(),
    ):
        patch.chdir(tmp_path)
        warnings.simplefilter("error", UserWarning)
        for block in BLOCK.finditer(text):
            # The blank lines make a traceback point into the page.
            code = "\n" * text.count("\n", 0, block.start(1)) + block[1]
            exec(compile(code, page, "exec"), names)
            dist.barrier()


@on_horovod(2, init=False)
def test_the_guides_horovod_script_prints_what_it_shows():
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(str(ROOT / "examples/horovod_job.py"), run_name="__main__")
    if dist.get_rank() == 0:
        shown = f"examples/horovod_job.py\n{printed.getvalue()}```"
        assert shown in (ROOT / "docs/guide.md").read_text("utf-8"), shown
