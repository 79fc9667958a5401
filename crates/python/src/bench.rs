//! The benchmark's way to `torch.distributed`: each method forwards to `rankwise._bench`.

use std::time::Duration;

use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use rankwise::TorchOptions;
use rankwise_bench::{
    Backend, BackendError, Block, Buffer, Description, Kernel, Operation, RankCall,
};

struct Torch {
    connection: Py<PyAny>,
    description: Description,
}

pub(crate) fn connect(options: &TorchOptions) -> Result<Box<dyn Backend>, BackendError> {
    let TorchOptions { backend, device, init_method, rank, ranks, local_rank, timeout, .. } =
        options;
    in_python(|py| {
        let environment = py.import("os")?.getattr("environ")?;
        options.variables.iter().try_for_each(|(name, value)| environment.set_item(name, value))?;
        let arguments = (backend, device, init_method, rank, ranks, local_rank, timeout);
        let connection = py.import("rankwise._bench")?.call_method1("Connection", arguments)?;
        let description = Description {
            rank: *rank,
            ranks: *ranks,
            backend: backend.clone(),
            gpu: connection.call_method0("gpu")?.extract()?,
            versions: connection.call_method0("versions")?.extract()?,
        };
        Ok(Box::new(Torch { connection: connection.unbind(), description }) as _)
    })
}

/// An exception becomes its message, since the command reports no Python types.
fn in_python<T>(body: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T, BackendError> {
    Python::attach(|py| body(py).map_err(|exception| exception.value(py).to_string().into()))
}

impl Torch {
    fn forward(
        &self,
        method: &str,
        arguments: impl for<'py> PyCallArgs<'py>,
    ) -> Result<(), BackendError> {
        in_python(|py| self.connection.call_method1(py, method, arguments).map(drop))
    }
}

impl Backend for Torch {
    fn describe(&self) -> Description {
        self.description.clone()
    }

    fn refusal(&self, call: &RankCall) -> Option<String> {
        in_python(|py| {
            self.connection.call_method1(py, "refusal", (python_call(py, call)?,))?.extract(py)
        })
        .unwrap_or_else(|error| Some(error.to_string()))
    }

    fn add_group(&mut self, members: &[usize]) -> Result<(), BackendError> {
        self.forward("add_group", (members,))
    }

    fn share(&mut self, bytes: &[u8]) -> Result<Vec<u8>, BackendError> {
        in_python(|py| self.connection.call_method1(py, "share", (bytes,))?.extract(py))
    }

    fn allocate(&mut self, bytes: &[usize]) -> Result<(), BackendError> {
        self.forward("allocate", (bytes,))
    }

    fn write(&mut self, buffer: Buffer, offset: usize, bytes: &[u8]) -> Result<(), BackendError> {
        self.forward("write", (buffer.0, offset, bytes))
    }

    fn read(
        &mut self,
        buffer: Buffer,
        offset: usize,
        bytes: &mut [u8],
    ) -> Result<(), BackendError> {
        in_python(|py| {
            let read = self.connection.call_method1(py, "read", (buffer.0, offset, bytes.len()))?;
            bytes.copy_from_slice(read.cast_bound::<PyBytes>(py)?.as_bytes());
            Ok(())
        })
    }

    fn prepare_kernel(&mut self, kernel: &Kernel) -> Result<(), BackendError> {
        let &Kernel { kind, dims, dtype, tables, rows, width, batch, bag, .. } = kernel;
        let lookup = [tables, kernel.tables_per_launch, rows, width, batch, bag];
        self.forward(
            "prepare_kernel",
            (kind.name(), dtype.name(), dims, lookup, kernel.uses_triton),
        )
    }

    fn run(&mut self, block: &Block<'_>) -> Result<Vec<Duration>, BackendError> {
        let seconds: Vec<f64> = in_python(|py| {
            let calls = block.calls.iter().map(|call| python_call(py, call));
            let calls = calls.collect::<PyResult<Vec<_>>>()?;
            let barrier = block.barrier.map(|group| group.0);
            let &Block { overlap, laps, repeats, kernels, graph_launches, trace, .. } = block;
            let fields = (calls, overlap, barrier, laps, repeats, kernels, graph_launches, trace);
            let block = py.import("rankwise._bench")?.call_method1("Block", fields)?;
            self.connection.call_method1(py, "run", (block,))?.extract(py)
        })?;
        Ok(seconds.into_iter().map(Duration::from_secs_f64).collect())
    }

    fn quantising_times(&self) -> [Duration; 2] {
        let seconds = in_python(|py| {
            self.connection.call_method0(py, "quantising_seconds")?.extract::<[f64; 2]>(py)
        });
        seconds.unwrap_or_default().map(Duration::from_secs_f64)
    }

    fn gpu_bytes_in_use(&self) -> Option<u64> {
        in_python(|py| self.connection.call_method0(py, "gpu_bytes_in_use")?.extract(py)).ok()?
    }

    fn issuing_time(&self) -> Option<Duration> {
        let seconds = in_python(|py| {
            self.connection.call_method0(py, "issuing_seconds")?.extract::<Option<f64>>(py)
        });
        seconds.ok()?.map(Duration::from_secs_f64)
    }
}

impl Drop for Torch {
    fn drop(&mut self) {
        // The results are out by now, and the process is about to end.
        let _ = self.forward("close", ());
    }
}

/// `call` as a `rankwise._bench.RankCall`.
fn python_call<'py>(py: Python<'py>, call: &RankCall) -> PyResult<Bound<'py, PyAny>> {
    let fields = PyDict::new(py);
    macro_rules! set {
        ($($name:ident = $value:expr),+) => {{ $(fields.set_item(stringify!($name), $value)?;)+ }};
    }
    set!(group = call.group.0, dtype = call.dtype.name(), bits = call.bits);
    set!(pickled = call.pickled, offset = call.offset);
    set!(input = call.input.0, output = call.output.0, tensor_list = call.tensor_list);
    match &call.operation {
        Operation::AllReduce { count, op } => {
            set!(operation = "all_reduce", count = count, op = op.name());
        }
        Operation::Reduce { count, op, root } => {
            set!(operation = "reduce", count = count, op = op.name(), root = root);
        }
        Operation::Broadcast { count, root } => {
            set!(operation = "broadcast", count = count, root = root);
        }
        Operation::AllGather { counts } => set!(operation = "all_gather", counts = counts),
        Operation::Hypercube { counts } => set!(operation = "hypercube", counts = counts),
        Operation::Gather { counts, root } => {
            set!(operation = "gather", counts = counts, root = root);
        }
        Operation::Scatter { counts, root } => {
            set!(operation = "scatter", counts = counts, root = root);
        }
        Operation::ReduceScatter { counts, op } => {
            set!(operation = "reduce_scatter", counts = counts, op = op.name());
        }
        Operation::AllToAll { send, receive, even } => {
            set!(operation = "all_to_all", counts = send, received_counts = receive, even = even);
        }
        Operation::Barrier => set!(operation = "barrier"),
        Operation::Messages { count, to, from, window } => {
            set!(operation = "messages", count = count, window = window);
            set!(destinations = to, sources = from);
        }
    }
    py.import("rankwise._bench")?.call_method("RankCall", (), Some(&fields))
}
