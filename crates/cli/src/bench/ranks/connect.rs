//! The flags that choose ranks and a backend, and connecting one rank accordingly.

use std::env;
use std::time::Duration;

use anyhow::anyhow;
use clap::builder::RangedU64ValueParser;
use rankwise_bench::{Backend, Native};
use rankwise_collectives::{self as collectives, Launcher, Options, Placement};

use super::first_host::first_host;
use super::watchdog;
use crate::TorchOptions;
use crate::failure::Usage;
use crate::wheel::WHEEL;

const BACKENDS: &str = "the backends are shm, mpi, and those of torch.distributed, such as gloo, \
                        nccl, ucc, xccl, xla and torch-mpi";
pub(crate) const MOST_LOCAL_RANKS: u64 = 512;
const LOCAL_RANK_VARIABLES: [&str; 5] = [
    "LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "SLURM_LOCALID",
];

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Ranks")]
pub(crate) struct RankArgs {
    /// Start N ranks on this host. Leave it out under mpirun, torchrun or srun
    #[arg(long, value_name = "N")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MOST_LOCAL_RANKS))]
    pub(crate) np: Option<usize>,
    /// What carries the data: shm, mpi, or any backend of torch.distributed, such as gloo or nccl
    /// [default: shared memory within hosts and MPI between them]
    #[arg(long, value_parser = engine)]
    backend: Option<Engine>,
    /// Where the buffers are: cpu, cuda, xpu or xla [default: the backend's own, or else cpu]
    #[arg(long, value_parser = device, value_name = "DEVICE")]
    device: Option<String>,
    /// PARAM's other way to choose nccl or xla
    #[arg(long, hide = true, num_args = 0..=1, default_missing_value = "pytorch-dist")]
    #[arg(value_parser = ["pytorch-dist", "pytorch-nccl", "pytorch-xla-tpu"])]
    nw_stack: Option<String>,
    /// Accepted for PARAM's sake: on a GPU, times are always the device's
    #[arg(long, hide = true)]
    use_device_time: bool,
    /// How long to wait for a rank that does not answer
    #[arg(short = 'T', long, value_name = "SECONDS", default_value_t = 300)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Where torch.distributed's ranks meet [default: MASTER_ADDR, srun's first host, or 127.0.0.1]
    #[arg(long, value_name = "ADDRESS")]
    master_ip: Option<String>,
    /// The port at that address [default: MASTER_PORT, or 29500]
    #[arg(long, value_name = "PORT")]
    master_port: Option<u16>,
    /// A torch.distributed address, in place of --master-ip and --master-port
    #[arg(long, alias = "pg-init-method", value_name = "URL")]
    init_method: Option<String>,
    /// The InfiniBand devices that NCCL may use, such as mlx5_0,mlx5_1
    #[arg(long, value_name = "NAMES", num_args = 0..=1)]
    ibv_devices: Option<String>,
    /// PARAM's way to set TORCH_NCCL_ENABLE_TIMING
    #[arg(long, hide = true, num_args = 0..=1)]
    enable_torch_nccl_timing: Option<Option<String>>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Engine {
    Shm,
    Mpi,
    /// A backend of `torch.distributed`, under PyTorch's name for it.
    Torch(String),
}

/// Any other name is left for PyTorch to judge, since a package can add backends.
fn engine(name: &str) -> Result<Engine, &'static str> {
    Ok(match name.to_ascii_lowercase().as_str() {
        "" => return Err(BACKENDS),
        "shm" => Engine::Shm,
        "mpi" => Engine::Mpi,
        "torch-mpi" => Engine::Torch("mpi".into()),
        "rccl" => Engine::Torch("nccl".into()),
        other => Engine::Torch(other.into()),
    })
}

fn device(name: &str) -> Result<String, &'static str> {
    match name {
        "rocm" => Ok("cuda".into()),
        "tpu" => Ok("xla".into()),
        _ if !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_lowercase()) => {
            Ok(name.into())
        }
        _ => Err("expected a type of device with no index, such as cpu, cuda, xpu or xla"),
    }
}

impl RankArgs {
    pub(super) fn validate(&self) -> Result<(), Usage> {
        let device = self.device();
        let reason = match self.torch_backend() {
            Some(name) if WHEEL.get().is_none() => format!(
                "--backend {name} would run through PyTorch, so it needs the rankwise command from \
                 the Python wheel: pip install 'rankwise[torch]'; {BACKENDS}"
            ),
            Some(name) if own_device(name).is_some_and(|own| own != device) => {
                format!("--backend {name} needs --device {}", own_device(name).unwrap_or_default())
            }
            None if device != "cpu" => {
                format!("--device {device} needs --backend nccl, or another of torch.distributed")
            }
            name if name != Some("nccl")
                && self.ibv_devices.as_ref().is_some_and(|it| !it.is_empty()) =>
            {
                "--ibv-devices needs --backend nccl; other libraries take their devices from their \
                 own variables, such as UCX_NET_DEVICES"
                    .into()
            }
            _ if self.use_device_time && device == "cpu" => {
                "--use-device-time needs --device cuda".into()
            }
            _ => return Ok(()),
        };
        Err(Usage(reason))
    }

    pub(crate) fn torch_backend(&self) -> Option<&str> {
        match &self.backend {
            Some(Engine::Torch(name)) => Some(name),
            None if self.nw_stack.as_deref() == Some("pytorch-nccl") => Some("nccl"),
            None if self.nw_stack.as_deref() == Some("pytorch-xla-tpu") => Some("xla"),
            None if self.device.as_deref() == Some("xla") => Some("xla"),
            _ => None,
        }
    }

    pub(crate) fn device(&self) -> &str {
        self.device.as_deref().or_else(|| own_device(self.torch_backend()?)).unwrap_or("cpu")
    }

    pub(super) fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout.into())
    }

    /// What NCCL and PyTorch are told through the environment.
    fn variables(&self) -> Vec<(&'static str, String)> {
        let devices = self.ibv_devices.clone().filter(|names| !names.is_empty());
        let timing = self.enable_torch_nccl_timing.as_ref().map(|_| "1".into());
        let variables = [("NCCL_IB_HCA", devices), ("TORCH_NCCL_ENABLE_TIMING", timing)];
        variables.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    pub(super) fn needs_mpirun(&self) -> bool {
        self.backend == Some(Engine::Mpi) || self.torch_backend() == Some("mpi")
    }

    /// A supervisor gives its workers a `rendezvous`.
    pub(super) fn connect(
        &self,
        place: &Placement,
        rendezvous: Option<&str>,
        overlaps: bool,
    ) -> anyhow::Result<Box<dyn Backend>> {
        let join = || self.join(place, rendezvous, overlaps);
        if self.torch_backend().is_some() && !self.needs_mpirun() {
            return join();
        }
        let (rank, timeout) = (place.rank, self.timeout());
        let late = anyhow!(
            "rank {rank} cannot join the others: not all had started MPI after {timeout:?}"
        );
        watchdog::within(timeout, late, join)
    }

    fn join(
        &self,
        place: &Placement,
        rendezvous: Option<&str>,
        overlaps: bool,
    ) -> anyhow::Result<Box<dyn Backend>> {
        let timeout = self.timeout();
        let connected = match self.torch_backend().zip(WHEEL.get()) {
            Some((backend, wheel)) => {
                let stated =
                    || LOCAL_RANK_VARIABLES.iter().find_map(|v| env::var(v).ok()?.parse().ok());
                (wheel.connect_torch)(&TorchOptions {
                    backend: backend.into(),
                    device: self.device().into(),
                    init_method: self.init_method(place, rendezvous)?,
                    rank: place.rank,
                    ranks: place.size,
                    local_rank: rendezvous.map_or_else(stated, |_| None).unwrap_or(place.rank),
                    timeout,
                    variables: self.variables(),
                })
            }
            None => {
                let engine = match self.backend {
                    Some(Engine::Shm) => collectives::Backend::SharedMemory,
                    Some(Engine::Mpi) => collectives::Backend::Mpi,
                    _ => collectives::Backend::Auto,
                };
                let options = Options::new().timeout(timeout).single_threaded(!overlaps);
                Native::from_env(engine, options).map(|n| Box::new(n) as _)
            }
        };
        connected.map_err(|error| anyhow!("rank {} cannot join the others: {error}", place.rank))
    }

    fn init_method(&self, place: &Placement, rendezvous: Option<&str>) -> Result<String, Usage> {
        if let Some(given) = self.init_method.as_deref().or(rendezvous) {
            return Ok(given.into());
        }
        let host = self.master_ip.clone().or_else(|| env::var("MASTER_ADDR").ok());
        // torchrun has its own store at the port, which only `env://` knows to share.
        let is_stated = ["MASTER_ADDR", "MASTER_PORT"].iter().all(|name| env::var(name).is_ok());
        // MPI finds its ranks itself.
        if (place.launcher == Launcher::Torchrun && is_stated)
            || self.torch_backend() == Some("mpi")
        {
            return Ok("env://".into());
        }
        let host = first_host(place.launcher, place.size, host, |name| env::var(name).ok())?;
        let port = self.master_port.or_else(|| env::var("MASTER_PORT").ok()?.parse().ok());
        Ok(format!("tcp://{host}:{}", port.unwrap_or(29500)))
    }
}

/// The only type of device that a backend works on, if there is just one.
fn own_device(backend: &str) -> Option<&'static str> {
    match backend {
        "nccl" => Some("cuda"),
        "xccl" => Some("xpu"),
        "xla" => Some("xla"),
        _ => None,
    }
}
