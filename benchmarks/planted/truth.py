"""What a recorded job's own clock measured, as kept in its `truth.json`."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from .jobs import Fault, Job

MORE_MICROBATCHES = 4
"""How many times as many microbatches the job with a bubble is given as its fix."""


@dataclass(frozen=True)
class Timing:
    """Means over the recorded steps and the ranks."""

    step_us: float
    device_us: float
    """In the operator that stands in for computing."""
    host_us: float
    """The processor time of the training thread."""


@dataclass(frozen=True)
class Truth:
    """A job, and its timing as planted and as fixed. A healthy job has no fix."""

    job: Job
    planted: Timing
    fixed: Timing | None

    @property
    def target(self) -> Timing:
        """The step with the largest fault's loss wholly gone."""
        if self.fixed is None:
            return self.planted
        if not self.job.planted("pipeline_bubble"):
            return self.fixed
        step_us = (self.fixed.step_us - self.planted.step_us) / (MORE_MICROBATCHES - 1)
        return Timing(step_us, self.planted.device_us, self.planted.host_us)

    @property
    def gain_us(self) -> float:
        return self.planted.step_us - self.target.step_us

    @property
    def other_losses_us(self) -> float:
        """All the time in which the fixed job's ranks do nothing."""
        return max(0, self.target.step_us - self.target.device_us - self.target.host_us)

    @property
    def holds(self) -> bool:
        """Whether the fault cost more than all other losses together. A busy machine undoes it."""
        return not self.job.faults or self.gain_us > self.other_losses_us

    def write(self, folder: Path) -> None:
        derived = {"target_step_us": self.target.step_us, "holds": self.holds}
        (folder / "truth.json").write_text(json.dumps(asdict(self) | derived, indent=2) + "\n")

    @classmethod
    def read(cls, folder: Path) -> "Truth":
        kept = json.loads((folder / "truth.json").read_text())
        faults = tuple(Fault(f["cause"], f["ms"], tuple(f["ranks"])) for f in kept["job"]["faults"])
        job = Job(**kept["job"] | {"faults": faults})
        return cls(job, Timing(**kept["planted"]), kept["fixed"] and Timing(**kept["fixed"]))
