"""torchrun, for one host of an elastic job.

When the torchrun of PyTorch 2.6 is told to stop, it closes the job's rendezvous, which ends the job
on all other hosts too. It does so through a reference that serves no other purpose, and that later
versions keep but do not use.
"""

from typing import Any

from torch.distributed.elastic.agent.server.local_elastic_agent import LocalElasticAgent
from torch.distributed.run import main

_init = LocalElasticAgent.__init__


def _init_without_rendezvous(agent: Any, *arguments: Any, **keywords: Any) -> None:
    _init(agent, *arguments, **keywords)
    agent._rdzv_handler = None


if __name__ == "__main__":
    LocalElasticAgent.__init__ = _init_without_rendezvous  # type: ignore[assignment, method-assign]
    main()
