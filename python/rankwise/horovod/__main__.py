"""The `rankwise-horovodrun` command, which takes horovodrun's flags."""

import argparse
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import rankwise

from ._build import cuda_built, gloo_built, nccl_built
from ._group import best_cpu_backend
from ._hosts import given_hosts
from ._launch import Launch, job_environment

__all__: list[str] = []

# Flags that tune parts of Horovod that have no counterpart here.
_IGNORED_SWITCHES = """
    --disable-cache --autotune --no-autotune --hierarchical-allreduce --no-hierarchical-allreduce
    --hierarchical-allgather --no-hierarchical-allgather --torus-allreduce --no-torus-allreduce
    --timeline-mark-cycles --no-timeline-mark-cycles --stall-check --mpi-threads-disable
    --no-mpi-threads-disable --tcp --log-with-timestamp --log-without-timestamp --log-hide-timestamp
    --no-log-hide-timestamp -prefix-timestamp --prefix-output-with-timestamp
"""
_IGNORED_OPTIONS = """
    --cycle-time-ms --cache-capacity --autotune-log-file --autotune-warmup-samples
    --autotune-steps-per-sample --autotune-bayes-opt-max-samples --autotune-gaussian-process-noise
    --num-nccl-streams --thread-affinity --gloo-timeout-seconds --log-level --binding-args
"""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rankwise-horovodrun",
        description="Starts a Horovod script with torchrun or mpirun.",
        epilog="horovodrun's flags for tuning and logging are accepted, and have no effect.",
    )
    add = parser.add_argument
    add("-v", "--version", action="version", version=rankwise.__version__)
    add("-np", "--num-proc", type=int, metavar="N", help="the number of ranks")
    add("-cb", "--check-build", action="store_true", help="say which backends there are")
    add("--verbose", action="store_true", help="print the commands that are started")
    add("--output-filename", metavar="FOLDER", help="also write each rank's output there")
    add("--start-timeout", "--elastic-timeout", type=int, metavar="S", help="the wait for hosts")

    hosts = parser.add_mutually_exclusive_group().add_argument
    hosts("-H", "--hosts", default="", help="such as server1:4,server2:4")
    hosts("-hostfile", "--hostfile", type=Path, help="with lines such as `server1 slots=4`")
    hosts("--host-discovery-script", metavar="COMMAND", help="prints the hosts of an elastic job")
    add("-p", "--ssh-port", type=int, metavar="PORT")
    add("-i", "--ssh-identity-file", metavar="FILE")
    add("--network-interfaces", "--network-interface", metavar="NAMES", help="for Gloo and NCCL")

    launchers = parser.add_mutually_exclusive_group().add_argument
    launchers("--gloo", action="store_true", help="start with torchrun, which is the default")
    launchers("--mpi", action="store_true", help="start with mpirun")
    add("--mpi-args", metavar="FLAGS", help="more flags for mpirun")

    add("--min-np", "--min-num-proc", type=int, metavar="N", help="makes the job elastic")
    add("--max-np", "--max-num-proc", type=int, metavar="N")
    add("--slots-per-host", type=int, metavar="N", help="for hosts that are listed without slots")
    add("--reset-limit", type=int, metavar="N", help="restarts after failures; 20 if elastic")

    add("--timeline-filename", metavar="FILE", help="record a timeline")
    add("--fusion-threshold-mb", type=int, metavar="MIB", help="the size of a bucket of gradients")
    add("--no-stall-check", action="store_const", const=1)
    add("--stall-check-warning-time-seconds", type=int, metavar="S")
    add("--stall-check-shutdown-time-seconds", type=int, metavar="S")

    add(*_IGNORED_SWITCHES.split(), action="store_true", dest="ignored", help=argparse.SUPPRESS)
    add(*_IGNORED_OPTIONS.split(), dest="ignored", help=argparse.SUPPRESS)
    add("--blacklist-cooldown-range", nargs=2, dest="ignored", help=argparse.SUPPRESS)
    add("command", nargs=argparse.REMAINDER, help="such as: python train.py")
    return parser


def _launch(flags: argparse.Namespace) -> Launch:
    command = flags.command[flags.command[:1] == ["--"] :]
    if flags.num_proc is None or not command:
        raise ValueError("give the number of ranks and a command, such as: -np 4 python train.py")
    megabytes = flags.fusion_threshold_mb
    environment = job_environment(
        flags.network_interfaces,
        HOROVOD_TIMELINE=flags.timeline_filename,
        HOROVOD_FUSION_THRESHOLD=None if megabytes is None else megabytes << 20,
        HOROVOD_STALL_CHECK_DISABLE=flags.no_stall_check,
        HOROVOD_STALL_CHECK_TIME_SECONDS=flags.stall_check_warning_time_seconds,
        HOROVOD_STALL_SHUTDOWN_TIME_SECONDS=flags.stall_check_shutdown_time_seconds,
    )
    return Launch(
        command,
        flags.num_proc,
        given_hosts(flags.hosts, flags.hostfile, flags.slots_per_host),
        environment,
        flags.host_discovery_script,
        flags.min_np,
        flags.max_np,
        flags.slots_per_host,
        flags.reset_limit,
        flags.start_timeout,
        flags.ssh_port,
        flags.ssh_identity_file,
        flags.output_filename,
        flags.mpi,
        flags.mpi_args,
        flags.verbose,
    )


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command line and returns the exit status."""
    parser = _parser()
    flags = parser.parse_args(arguments)
    if flags.check_build:
        print(f"CPU tensors travel on: {best_cpu_backend()}")
        for name, built in (("Gloo", gloo_built), ("NCCL", nccl_built), ("CUDA", cuda_built)):
            print(f"[{'X' if built() else ' '}] {name}")
        return 0
    # So that the ranks are stopped on the way out.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        return 1 if _launch(flags).run() else 0
    except ValueError as error:
        parser.error(str(error))
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        signal.signal(signal.SIGTERM, previous)


if __name__ == "__main__":
    sys.exit(main())
