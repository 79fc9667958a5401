//! What the Python wheel adds to the command.

use std::ffi::OsString;
use std::sync::OnceLock;
use std::time::Duration;

use rankwise_bench::{Backend, BackendError};

/// Whether the command runs inside Python is a fact about the whole process.
pub(crate) static WHEEL: OnceLock<Wheel> = OnceLock::new();

/// Like [`run`](crate::run), for a process that is a Python interpreter.
pub fn run_in_wheel(arguments: impl IntoIterator<Item = OsString>, wheel: Wheel) -> u8 {
    WHEEL.get_or_init(|| wheel);
    crate::run(arguments)
}

/// Connects one rank through `torch.distributed`.
pub type ConnectTorch = fn(&TorchOptions) -> Result<Box<dyn Backend>, BackendError>;

/// The wheel's part in `rankwise bench` and `rankwise replay`.
#[derive(Clone, Debug)]
pub struct Wheel {
    /// The program and first arguments that start this command again, as a rank: the running
    /// executable is Python, not Rankwise.
    pub command: Vec<OsString>,
    /// Serves the backends of `torch.distributed`.
    pub connect_torch: ConnectTorch,
}

/// The arguments of `torch.distributed.init_process_group`, and the device to use.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TorchOptions {
    /// The name that PyTorch knows the backend by.
    pub backend: String,
    /// The type of device that holds the buffers, such as `cpu` or `cuda`. `local_rank` picks one.
    pub device: String,
    /// A `file://`, `tcp://` or `env://` address.
    pub init_method: String,
    /// This rank.
    pub rank: usize,
    /// The size of the world.
    pub ranks: usize,
    /// This rank among those on its host.
    pub local_rank: usize,
    /// How long a call may wait for another rank.
    pub timeout: Duration,
    /// Environment variables to set before connecting.
    pub variables: Vec<(&'static str, String)>,
}
