// Times an MPI library's own collectives on float32, with nothing around the calls.
//
// Usage: mpi_loop COLLECTIVE BYTES WARM_UP_CALLS TIMED_CALLS
// BYTES is the whole buffer, as in `rankwise bench`. Prints the median over ranks of the mean time
// of a call, in microseconds.

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum collective {
    ALL_REDUCE, BROADCAST, ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL, REDUCE, GATHER, SCATTER, COLLECTIVES
};
static const char *const NAMES[COLLECTIVES] = {
    "all_reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all", "reduce", "gather", "scatter"};
static int rank;

static void call(enum collective collective, float *input, float *output, int whole, int part) {
    MPI_Comm world = MPI_COMM_WORLD;
    switch (collective) {
    case ALL_REDUCE:
        MPI_Allreduce(MPI_IN_PLACE, output, whole, MPI_FLOAT, MPI_SUM, world);
        break;
    case BROADCAST:
        MPI_Bcast(output, whole, MPI_FLOAT, 0, world);
        break;
    case ALL_GATHER:
        MPI_Allgather(input, part, MPI_FLOAT, output, part, MPI_FLOAT, world);
        break;
    case REDUCE_SCATTER:
        MPI_Reduce_scatter_block(input, output, part, MPI_FLOAT, MPI_SUM, world);
        break;
    case REDUCE:
        MPI_Reduce(rank == 0 ? MPI_IN_PLACE : output, output, whole, MPI_FLOAT, MPI_SUM, 0, world);
        break;
    case GATHER:
        MPI_Gather(input, part, MPI_FLOAT, output, part, MPI_FLOAT, 0, world);
        break;
    case SCATTER:
        MPI_Scatter(input, part, MPI_FLOAT, output, part, MPI_FLOAT, 0, world);
        break;
    default:
        MPI_Alltoall(input, part, MPI_FLOAT, output, part, MPI_FLOAT, world);
    }
}

// Zeros stay zeros however often they are summed. They are written, so that every page is real.
// The alignment is a tensor's. On a page's boundary, MPI's copies of 64 MiB took twice as long on AMD.
static float *zeros(size_t bytes) {
    void *buffer;
    if (posix_memalign(&buffer, 64, bytes) != 0) MPI_Abort(MPI_COMM_WORLD, 1);
    explicit_bzero(buffer, bytes);
    return buffer;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    enum collective collective = 0;
    while (argc > 1 && collective < COLLECTIVES && strcmp(argv[1], NAMES[collective])) collective++;
    if (argc != 5 || collective == COLLECTIVES) MPI_Abort(MPI_COMM_WORLD, 2);
    size_t bytes = atol(argv[2]);
    int warm_up = atoi(argv[3]), calls = atoi(argv[4]);
    float *input = zeros(bytes), *output = zeros(bytes);
    int whole = bytes / sizeof(float), part = whole / ranks;

    for (int i = 0; i < warm_up; i++) call(collective, input, output, whole, part);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int i = 0; i < calls; i++) call(collective, input, output, whole, part);
    double mean = (MPI_Wtime() - start) / calls * 1e6, means[ranks];

    MPI_Gather(&mean, 1, MPI_DOUBLE, means, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        qsort(means, ranks, sizeof(double), ascending);
        printf("%.4f\n", (means[(ranks - 1) / 2] + means[ranks / 2]) / 2);
    }
    MPI_Finalize();
}
