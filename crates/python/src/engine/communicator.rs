//! Joining a group, and making its calls. Every call releases the GIL.

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use rankwise_collectives::{self as collectives, AdasumMode, Options, ReduceOp, Token};

use super::failure::{exception, signal_raised};
use super::memory::{RawTensor, borrowed, owned};
use super::network::NetworkRequests;
use super::request::{PendingTransfer, Transfers};

fn before_joining<T>(result: collectives::Result<T>) -> PyResult<T> {
    result.map_err(|error| exception(error, &[]))
}

#[pyfunction]
pub(super) fn random_token() -> PyResult<String> {
    before_joining(Token::random()).map(|token| token.to_string())
}

#[pyclass(frozen, module = "rankwise._native")]
pub(super) struct HostProbe(collectives::HostProbe);

#[pymethods]
impl HostProbe {
    #[new]
    fn new(token: &str, rank: usize) -> PyResult<Self> {
        let token = before_joining(token.parse())?;
        before_joining(collectives::HostProbe::new(token, rank)).map(Self)
    }

    fn neighbours(&self, size: usize) -> PyResult<Vec<usize>> {
        before_joining(self.0.neighbours(size))
    }
}

#[pyclass(frozen, module = "rankwise._native")]
pub(super) struct Communicator {
    group: collectives::Communicator,
    global_ranks: Arc<[usize]>,
    transfers: Transfers,
}

impl Communicator {
    fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&collectives::Communicator) -> collectives::Result<T> + Send,
    ) -> PyResult<T> {
        py.detach(|| call(&self.group)).map_err(|error| exception(error, &self.global_ranks))
    }
}

#[pymethods]
impl Communicator {
    /// A group `across` hosts has each rank's host, and a network.
    #[new]
    #[pyo3(signature = (token, rank, global_ranks, timeout, across=None))]
    fn join(
        py: Python<'_>,
        token: &str,
        rank: usize,
        global_ranks: Vec<usize>,
        timeout: Duration,
        across: Option<(Vec<usize>, Py<NetworkRequests>)>,
    ) -> PyResult<Self> {
        let (token, size) = (before_joining(token.parse())?, global_ranks.len());
        let options = Options::new().timeout(timeout).interrupt(signal_raised);
        let joined = py.detach(|| match &across {
            Some((hosts, network)) => {
                let network = Box::new(network.get().clone());
                collectives::Communicator::join_hosts(token, rank, hosts, network, &options)
            }
            None => collectives::Communicator::join(token, rank, size, &options),
        });
        let group = joined.map_err(|error| exception(error, &global_ranks))?;
        Ok(Self { group, global_ranks: global_ranks.into(), transfers: Transfers::default() })
    }

    /// Fails the unfinished transfers, so that none keeps the group alive.
    fn leave(&self, py: Python<'_>) {
        py.detach(|| {
            // Those that have already succeeded must not fail.
            self.transfers.settle();
            self.group.leave();
            self.transfers.settle();
        });
    }

    fn set_timeout(&self, py: Python<'_>, timeout: Duration) {
        py.detach(|| self.group.set_timeout(timeout));
    }

    fn abort(&self, py: Python<'_>, reason: &str) {
        py.detach(|| self.group.abort(reason));
    }

    fn barrier(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, |group| group.barrier())
    }

    fn all_reduce(&self, py: Python<'_>, data: RawTensor, op: usize) -> PyResult<()> {
        let mut data = borrowed(data)?;
        self.call(py, |group| group.all_reduce(&mut data, ReduceOp::ALL[op]))
    }

    fn reduce(&self, py: Python<'_>, data: RawTensor, op: usize, root: usize) -> PyResult<()> {
        let mut data = borrowed(data)?;
        self.call(py, |group| group.reduce(&mut data, ReduceOp::ALL[op], root))
    }

    fn adasum(&self, py: Python<'_>, data: RawTensor, lengths: Vec<usize>) -> PyResult<()> {
        let mut data = borrowed(data)?;
        self.call(py, |group| group.adasum_fused(&mut data, &lengths, AdasumMode::AllRanks))
    }

    fn broadcast(&self, py: Python<'_>, data: RawTensor, root: usize) -> PyResult<()> {
        let mut data = borrowed(data)?;
        self.call(py, |group| group.broadcast(&mut data, root))
    }

    fn all_gather_in_place(&self, py: Python<'_>, data: RawTensor) -> PyResult<()> {
        let mut data = borrowed(data)?;
        self.call(py, |group| group.all_gather_in_place(&mut data))
    }

    fn all_gather(
        &self,
        py: Python<'_>,
        input: RawTensor,
        output: RawTensor,
        counts: Option<Vec<usize>>,
    ) -> PyResult<()> {
        let (input, mut output) = (borrowed(input)?, borrowed(output)?);
        self.call(py, |group| match &counts {
            Some(counts) => group.all_gather_v(&input, &mut output, counts),
            None => group.all_gather(&input, &mut output),
        })
    }

    fn gather(
        &self,
        py: Python<'_>,
        input: RawTensor,
        output: RawTensor,
        root: usize,
    ) -> PyResult<()> {
        let (input, mut output) = (borrowed(input)?, borrowed(output)?);
        self.call(py, |group| group.gather(&input, &mut output, root))
    }

    fn scatter(
        &self,
        py: Python<'_>,
        input: RawTensor,
        output: RawTensor,
        root: usize,
    ) -> PyResult<()> {
        let (input, mut output) = (borrowed(input)?, borrowed(output)?);
        self.call(py, |group| group.scatter(&input, &mut output, root))
    }

    fn reduce_scatter(
        &self,
        py: Python<'_>,
        input: RawTensor,
        output: RawTensor,
        counts: Option<Vec<usize>>,
        op: usize,
    ) -> PyResult<()> {
        let (input, mut output, op) = (borrowed(input)?, borrowed(output)?, ReduceOp::ALL[op]);
        self.call(py, |group| match &counts {
            Some(counts) => group.reduce_scatter_v(&input, &mut output, counts, op),
            None => group.reduce_scatter(&input, &mut output, op),
        })
    }

    fn all_to_all(
        &self,
        py: Python<'_>,
        input: RawTensor,
        input_counts: Vec<usize>,
        output: RawTensor,
        output_counts: Vec<usize>,
    ) -> PyResult<()> {
        let (input, mut output) = (borrowed(input)?, borrowed(output)?);
        self.call(py, |group| {
            group.all_to_all_v(&input, &input_counts, &mut output, &output_counts)
        })
    }

    fn has_message(&self, py: Python<'_>, from: usize, tag: u32) -> PyResult<bool> {
        self.call(py, |group| group.has_message(from, tag))
    }

    fn start_send(
        &self,
        py: Python<'_>,
        owner: Py<PyAny>,
        data: RawTensor,
        to: usize,
        tag: u32,
    ) -> PyResult<PendingTransfer> {
        let data = owned(data, owner)?;
        let transfer = py.detach(|| self.group.start_send(data, to, tag));
        Ok(self.transfers.add(transfer, Arc::clone(&self.global_ranks)))
    }

    fn start_recv(
        &self,
        py: Python<'_>,
        owner: Py<PyAny>,
        data: RawTensor,
        from: usize,
        tag: u32,
    ) -> PyResult<PendingTransfer> {
        let data = owned(data, owner)?;
        let transfer = py.detach(|| self.group.start_recv(data, from, tag));
        Ok(self.transfers.add(transfer, Arc::clone(&self.global_ranks)))
    }
}
