"""Adasum against our own Sum, against MPI's Sum, and against Horovod's Adasum."""

import subprocess
from functools import partial

import loops
from harness import MIB, ROOT, measure, section, size_label
from loops.turns import Tool, cells, fastest, medians, method, ratios, take_turns

CALLS = {size: loops.CALLS[size] for size in (MIB, 16 * MIB, 64 * MIB)}
ROUNDS = 5


def resnet50_lengths() -> list[int]:
    """The elements in each of ResNet-50's 161 parameters, which add up to 25,557,032."""

    def convolution_and_norm(inputs: int, outputs: int, side: int) -> list[int]:
        return [inputs * outputs * side * side, outputs, outputs]

    lengths, channels = convolution_and_norm(3, 64, 7), 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            lengths += convolution_and_norm(channels, width, 1)
            lengths += convolution_and_norm(width, width, 3)
            lengths += convolution_and_norm(width, 4 * width, 1)
            if block == 0:
                lengths += convolution_and_norm(channels, 4 * width, 1)
            channels = 4 * width
    return [*lengths, channels * 1000, 1000]


def main() -> None:
    """Prints one table, whose last column is the model."""
    build = ["cargo", "build", "--release", "-q", "-p", "rankwise", "-p", "rankwise-collectives"]
    subprocess.run([*build, "--example", "time_adasum"], cwd=ROOT, check=True)
    model = resnet50_lengths()
    model_bytes = 4 * sum(model)

    def our_adasum(size: int, calls: int) -> float:
        if size != model_bytes:
            return loops.bench("--op adasum --c 0", size, calls)
        fused = measure([ROOT / "target/release/examples/time_adasum", *map(str, model)])
        return float(fused.stdout)

    def horovod(size: int, calls: int) -> float:
        return loops.horovod(model if size == model_bytes else [size // 4], calls)

    tools: dict[str, Tool] = {
        "Rankwise Sum": partial(loops.bench, "--c 0"),
        "Rankwise Adasum": our_adasum,
        "Intel MPI Sum": partial(loops.c_loop, loops.intel_mpi(), "all_reduce"),
        "Open MPI Sum": partial(loops.c_loop, loops.open_mpi(), "all_reduce"),
        "Horovod Adasum": horovod,
    }
    times = take_turns(tools, {**CALLS, model_bytes: 3}, ROUNDS)
    our_sum, adasum, *mpi_sums, horovods = times.values()
    rows: list[list[str | float]] = [
        ["Our Adasum, µs", *medians(adasum)],
        ["Horovod's Adasum, µs", *medians(horovods)],
        ["Our Adasum / our Sum", *cells(ratios(adasum, our_sum))],
        ["Faster MPI's Sum / our Adasum", *cells(ratios(fastest(*mpi_sums), adasum))],
        ["Horovod's Adasum / ours", *cells(ratios(horovods, adasum))],
    ]
    section(
        "What Adasum costs",
        "These are all-reduces of float32 in place on 2 ranks, in blocking calls back to back."
        " The sums are Rankwise's, Open MPI's and Intel MPI's, timed again beside the Adasums."
        " Horovod 0.28.1 is called from Python with `HOROVOD_CYCLE_TIME=0.1`. For ResNet-50,"
        f" Adasum treats its {len(model)} tensors apart, and Horovod groups them if that is"
        f" faster. The sums take one buffer of the same size. {method(ROUNDS)}",
        ["", *map(size_label, CALLS), f"ResNet-50 ({model_bytes / MIB:.0f} MiB)"],
        rows,
    )


if __name__ == "__main__":
    main()
