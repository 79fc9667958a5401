"""The shared-memory engine against Open MPI and Intel MPI, on two ranks."""

from collections.abc import Sequence
from functools import partial

import loops
from harness import SIZES, section, size_label
from loops.turns import Tool, cells, fastest, mean_ratio, medians, method, ratios, take_turns

METHOD = (
    "Each figure is the microseconds that a call takes on 2 ranks, when blocking calls on float32"
    " run back to back. A size is that of the whole buffer. `all_reduce`, `reduce` and"
    " `broadcast` work in place, and the reductions are sums. Rankwise is `rankwise bench` on"
    " shared memory, and each MPI is called from C. All bind a rank to a core and use their"
    " default algorithms, Intel's with `I_MPI_FABRICS=shm`. The last column is the geometric mean"
    " of that row's ratios to Rankwise."
)
ROOTED_METHOD = (
    "The method is that for `all_reduce`. At 8 bytes, MPI's sender leaves its data and goes on,"
    " where ours waits to see that its peer has made the same call."
)


def compare(title: str, collectives: Sequence[str], method_text: str, rounds: int) -> None:
    """Prints one table, with a few rows for each collective."""
    libraries = (loops.open_mpi(), loops.intel_mpi())
    rows: list[list[str | float]] = []
    for collective in collectives:
        tools: dict[str, Tool] = {
            "Rankwise": partial(loops.bench, f"--collective {collective} --c 0"),
            **{mpi.name: partial(loops.c_loop, mpi, collective) for mpi in libraries},
        }
        times = take_turns(tools, loops.CALLS, rounds)
        ours = times.pop("Rankwise")
        best = fastest(*times.values())
        rows.append([f"**{collective}**, Rankwise", *medians(ours), ""])
        rows += [[name, *medians(own), mean_ratio(own, ours)] for name, own in times.items()]
        mean = f"**{mean_ratio(best, ours)}**"
        rows.append(["Faster MPI / Rankwise", *cells(ratios(best, ours)), mean])
    section(
        f"Against MPI: {title}",
        f"{method_text} {method(rounds)}",
        ["", *map(size_label, SIZES), "Speed-up"],
        rows,
    )


if __name__ == "__main__":
    compare("all_reduce", ["all_reduce"], METHOD, rounds=7)
    mutual = ["all_gather", "reduce_scatter", "all_to_all"]
    compare("all_gather, reduce_scatter, all_to_all", mutual, "The method is the same.", rounds=5)
    rooted = ["broadcast", "reduce", "gather", "scatter"]
    compare("collectives with a root", rooted, ROOTED_METHOD, rounds=3)
