//! The ranks of one run acting together: agreeing to start, checking, and pooling their figures.

use std::time::Duration;

use bytemuck::Pod;
use rankwise_schema::{BenchResults, BenchRow, Host, LinkMatrix, ReplayedStep, Timing};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::check::{Check, PIECE_BYTES, Verdict};
use crate::error::{Result, refuse};
use crate::machine::{self, Machine};
use crate::pattern::{Task, calls};
use crate::statistics::RankTimes;
use crate::{Backend, BackendError, Block, Buffer, Description, GroupId, Kernel, RankCall};

/// What a run reports as it goes. Every rank sees the same rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Event {
    /// All ranks are ready, and nothing was refused.
    Started {
        /// Everything about the run but its measurements.
        results: Box<BenchResults>,
        /// How many [`Progress`](Self::Progress) events will follow.
        steps: usize,
    },
    /// A step is done.
    Progress,
    /// A row has been measured.
    Row(Box<BenchRow>),
    /// A row has been measured again, and this takes its place.
    Replacement {
        /// Its place among the rows.
        index: usize,
        /// Its new figures.
        row: Box<BenchRow>,
    },
    /// The links have been measured, or some of them again.
    Matrix(LinkMatrix),
    /// A replay has timed the job's step.
    Step(ReplayedStep),
    /// Something that the reader of the results should know, after the last step.
    Note(String),
    /// Something is worse than in the baseline.
    Regression(String),
}

/// What one rank needs of its backend over a whole run.
#[derive(Default)]
pub(crate) struct Needs {
    /// The size of each lane's input and output.
    pub(crate) buffer_bytes: Vec<usize>,
    /// What a backend takes besides, for a copy of an input.
    pub(crate) spare_bytes: usize,
    /// The compute kernel that will run.
    pub(crate) kernel: Option<Kernel>,
    /// The first reason found not to start.
    pub(crate) refusal: Option<String>,
}

pub(crate) struct Session<'a> {
    backend: &'a mut dyn Backend,
    description: Description,
    machines: Vec<Machine>,
    pub(crate) rank: usize,
    pub(crate) ranks: usize,
    pub(crate) hosts: Vec<Host>,
    /// What every check runs with, so that it checks the call as that was timed.
    pub(crate) checked_as: Block<'static>,
}

impl<'a> Session<'a> {
    /// `request` describes the work. Ranks that were asked for different work would wait for each
    /// other for ever, so they are refused.
    pub(crate) fn open(backend: &'a mut dyn Backend, request: &str) -> Result<Self> {
        let description = backend.describe();
        let (rank, ranks) = (description.rank, description.ranks);
        let mut session = Self {
            backend,
            description,
            machines: vec![],
            rank,
            ranks,
            hosts: vec![],
            checked_as: Block::once(&[]),
        };
        let digests = session.share(&[digest(request)])?;
        if let Some(other) = digests.iter().position(|&digest| digest != digests[0]) {
            refuse!("ranks 0 and {other} were given different flags or files");
        }
        session.machines = session.share_value(&Machine::here())?;
        session.hosts = machine::hosts(&session.machines);
        Ok(session)
    }

    /// Adds what this task needs.
    pub(crate) fn require(&self, needs: &mut Needs, task: &Task<'_>) {
        let (read, written) = task.lengths();
        let call = &task.call;
        let bytes = |length: usize| length.saturating_mul(call.dtype.size());
        needs.buffer_bytes.resize(needs.buffer_bytes.len().max(call.output.0 + 1), 0);
        for (buffer, length) in [(call.input, read), (call.output, written)] {
            let most = &mut needs.buffer_bytes[buffer.0];
            *most = bytes(length.saturating_add(call.offset)).max(*most);
        }
        if call.is_composed_reduction() {
            needs.spare_bytes = needs.spare_bytes.max(bytes(read));
        }
        if needs.refusal.is_none() {
            needs.refusal = self.backend.refusal(&task.call);
        }
    }

    pub(crate) fn can_make(&self, call: &RankCall) -> bool {
        self.backend.refusal(call).is_none()
    }

    /// Refuses on every rank if any rank cannot do its part; otherwise makes buffers and groups.
    pub(crate) fn start(&mut self, needs: Needs, groups: &[Vec<usize>]) -> Result<()> {
        let buffers = needs.buffer_bytes.iter().chain([&needs.spare_bytes]);
        let bytes: u64 = buffers.map(|&bytes| bytes as u64).sum();
        let bytes = bytes.saturating_add(needs.kernel.as_ref().map_or(0, Kernel::bytes));
        let refusal = needs.refusal.or_else(|| {
            let (name, free) = self.description.gpu.as_ref()?;
            (bytes > *free).then(|| would_not_fit(bytes, *free, name))
        });
        let on_host = if self.description.gpu.is_some() { 0 } else { bytes };
        let (refusals, bytes): (Vec<_>, Vec<u64>) =
            self.share_value(&(refusal, on_host))?.into_iter().unzip();
        if let Some(reason) = refusals.into_iter().flatten().next() {
            refuse!("{reason}");
        }
        for host in &self.hosts {
            let machine = &self.machines[host.ranks[0]];
            let sharers =
                self.machines.iter().zip(&bytes).filter(|m| m.0.boot_id == machine.boot_id);
            let needed = sharers.fold(0_u64, |sum, (_, &bytes)| sum.saturating_add(bytes));
            // The rest is left for the engine's own staging and for the system.
            let room = machine.available_bytes.map_or(u64::MAX, |bytes| bytes / 10 * 9);
            if needed > room {
                refuse!("{}", would_not_fit(needed, room, &host.name));
            }
        }
        self.backend.allocate(&needs.buffer_bytes)?;
        needs.kernel.iter().try_for_each(|kernel| self.backend.prepare_kernel(kernel))?;
        groups.iter().try_for_each(|members| Ok(self.backend.add_group(members)?))
    }

    /// Everything about the run but its measurements.
    pub(crate) fn blank_results(&self, timing: Timing, notes: Vec<String>) -> Box<BenchResults> {
        let Description { backend, gpu, versions, .. } = self.description.clone();
        let mut results = BenchResults::default();
        results.backend = Some(backend);
        results.device = Some(gpu.map_or_else(|| "cpu".into(), |(name, _)| name));
        results.versions = versions;
        results.versions.insert("rankwise".into(), env!("CARGO_PKG_VERSION").into());
        results.hosts = self.hosts.clone();
        results.timing = timing;
        results.notes = notes;
        Box::new(results)
    }

    pub(crate) fn backend_name(&self) -> &str {
        &self.description.backend
    }

    pub(crate) fn run(&mut self, block: &Block<'_>) -> Result<Vec<Duration>> {
        Ok(self.backend.run(block)?)
    }

    pub(crate) fn quantising_times(&self) -> [Duration; 2] {
        self.backend.quantising_times()
    }

    pub(crate) fn issuing_time(&self) -> Option<Duration> {
        self.backend.issuing_time()
    }

    /// In GB, on the rank that uses the most. On a GPU it is the device's memory.
    pub(crate) fn memory_in_use(&mut self) -> Result<f64> {
        let bytes = self.backend.gpu_bytes_in_use().or_else(machine::resident_bytes);
        self.largest(bytes.unwrap_or(0) as f64 / 1e9)
    }

    pub(crate) fn barrier(&mut self) -> Result<()> {
        self.run(&Block { barrier: Some(GroupId::WORLD), ..Block::once(&[]) }).map(drop)
    }

    /// Fills buffers of these sizes with zeros.
    pub(crate) fn clear(&mut self, buffer_bytes: &[usize]) -> Result<()> {
        let zeros = vec![0; PIECE_BYTES];
        for (buffer, &bytes) in buffer_bytes.iter().enumerate() {
            for start in (0..bytes).step_by(PIECE_BYTES) {
                self.backend.write(
                    Buffer(buffer),
                    start,
                    &zeros[..PIECE_BYTES.min(bytes - start)],
                )?;
            }
        }
        Ok(())
    }

    pub(crate) fn prepare_for_timing(&mut self, tasks: &[Task<'_>]) -> Result<()> {
        tasks.iter().try_for_each(|task| Check::new(task, 0).prepare_for_timing(self.backend))
    }

    /// Makes the tasks' calls, all in flight together, on fresh data, and checks this rank's part.
    pub(crate) fn check(
        &mut self,
        tasks: &[Task<'_>],
        round: usize,
        verdict: &mut Verdict,
    ) -> Result<()> {
        let checks: Vec<_> = tasks.iter().map(|task| Check::new(task, round + 1)).collect();
        checks.iter().try_for_each(|check| check.prepare(self.backend))?;
        self.run(&Block { overlap: tasks.len() > 1, calls: &calls(tasks), ..self.checked_as })?;
        checks.iter().try_for_each(|check| check.verify(self.backend, verdict))
    }

    /// The verdict of all ranks on so many rounds of checking; `None` if there are none.
    pub(crate) fn check_rounds(
        &mut self,
        tasks: &[Task<'_>],
        rounds: usize,
    ) -> Result<Option<Verdict>> {
        if rounds == 0 {
            return Ok(None);
        }
        let mut mine = Verdict::default();
        (0..rounds).try_for_each(|round| self.check(tasks, round, &mut mine))?;
        Ok(Some(Verdict {
            wrong: self.share(&[mine.wrong])?.iter().sum(),
            relative_error: self.largest(mine.relative_error)?,
        }))
    }

    /// Every rank's values, joined in rank order.
    pub(crate) fn share<T: Pod>(&mut self, values: &[T]) -> Result<Vec<T>> {
        Ok(bytemuck::pod_collect_to_vec(&self.backend.share(bytemuck::cast_slice(values))?))
    }

    /// Combines the ranks' values, place by place.
    pub(crate) fn share_each(
        &mut self,
        mine: &[f64],
        combine: fn(f64, f64) -> f64,
    ) -> Result<Vec<f64>> {
        let mut combined = Vec::with_capacity(mine.len());
        // In pieces, so that a large world does not hold every rank's every value.
        for piece in mine.chunks(4096) {
            let all = self.share(piece)?;
            let at =
                |place: usize| all[place..].iter().step_by(piece.len()).copied().reduce(combine);
            combined.extend((0..piece.len()).filter_map(at));
        }
        Ok(combined)
    }

    pub(crate) fn share_times(&mut self, mine_us: Option<f64>) -> Result<RankTimes> {
        let all = self.share(&[mine_us.unwrap_or(f64::NAN)])?;
        Ok(RankTimes(all.into_iter().map(|us| (!us.is_nan()).then_some(us)).collect()))
    }

    pub(crate) fn largest(&mut self, mine: f64) -> Result<f64> {
        Ok(self.share(&[mine])?.into_iter().fold(mine, f64::max))
    }

    /// The value that rank 0 brings.
    pub(crate) fn broadcast<T: Serialize + DeserializeOwned>(
        &mut self,
        value: Option<&T>,
    ) -> Result<T> {
        let mut json = serde_json::to_vec(&value).map_err(BackendError::from)?;
        json.resize(self.share(&[json.len()])?[0], 0);
        // In pieces, because sharing returns one copy for every rank.
        for piece in json.chunks_mut(64 << 10) {
            let all = self.share(piece)?;
            piece.copy_from_slice(&all[..piece.len()]);
        }
        Ok(serde_json::from_slice(&json).map_err(BackendError::from)?)
    }

    /// Every rank's value, in rank order.
    pub(crate) fn share_value<T: Serialize + DeserializeOwned>(
        &mut self,
        value: &T,
    ) -> Result<Vec<T>> {
        let mut json = serde_json::to_vec(value).map_err(BackendError::from)?;
        let longest = self.largest(json.len() as f64)? as usize;
        json.resize(longest, b' ');
        let all = self.share(&json)?;
        let values: serde_json::Result<_> =
            all.chunks(longest).map(serde_json::from_slice).collect();
        Ok(values.map_err(BackendError::from)?)
    }
}

impl<'a> Block<'a> {
    /// One lap that makes the calls once, in turn.
    pub fn once(calls: &'a [RankCall]) -> Self {
        Self {
            calls,
            overlap: false,
            barrier: None,
            laps: 1,
            repeats: 1,
            kernels: 0,
            graph_launches: 0,
            trace: None,
        }
    }
}

pub(crate) fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

/// FNV-1a, which unlike the standard library's hasher is the same in every build.
fn digest(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

fn would_not_fit(needed: u64, room: u64, place: &str) -> String {
    let (needed, room) = (needed as f64 / 1e9, room as f64 / 1e9);
    format!(
        "the buffers would not fit in memory: they need {needed:.1} GB on {place}, which has \
         room for {room:.1} GB; use smaller sizes or fewer ranks"
    )
}
