"""How closely `rankwise bench --backend mpi` agrees with a bare C loop on the same library."""

from functools import partial

import loops
from harness import SIZES, section, size_label
from loops.turns import Tool, cells, mean_ratio, ratios, take_turns

ROUNDS = 5


def main() -> None:
    """Prints one table, with a row for each library."""
    rows: list[list[str | float]] = []
    for mpi in (loops.open_mpi(), loops.mpich(), loops.intel_mpi()):
        tools: dict[str, Tool] = {
            "C": partial(loops.c_loop, mpi, "all_reduce"),
            "Rankwise": partial(loops.bench, "--backend mpi", mpi=mpi),
        }
        bare, ours = take_turns(tools, loops.CALLS, ROUNDS).values()
        rows.append([mpi.name, *cells(ratios(ours, bare)), f"**{mean_ratio(ours, bare)}**"])
    section(
        "Measuring an MPI library",
        "Each figure is the time of an all_reduce as `rankwise bench --backend mpi` reports it,"
        " divided by the time that a bare C loop reports under the same launcher. The calls sum"
        f" float32 in place on 2 ranks, back to back. At each size the two take turns for {ROUNDS}"
        " rounds, and the median of the rounds' ratios counts.",
        ["", *map(size_label, SIZES), "Geometric mean"],
        rows,
    )


if __name__ == "__main__":
    main()
