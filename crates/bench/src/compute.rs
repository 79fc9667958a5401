//! Compute kernels, and how well a transfer hides behind them.

use std::time::Instant;

use rankwise_schema::{Compute, DType};

use crate::error::{Result, refuse};
use crate::session::{Session, microseconds};
use crate::statistics::Sorted;
use crate::timing::{DEFAULT_WARMUP, Pace};
use crate::{Block, GroupId, RankCall};

/// The fewest and the most iterations, when their number is left open.
const CHOSEN_ITERATIONS: (usize, usize) = (5, 1000);

/// One of PARAM's compute kernels, with its sizes.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// What it does.
    pub kind: KernelKind,
    /// A matrix product multiplies m×n by n×p. The other kernels on matrices use m×n.
    pub dims: [usize; 3],
    /// The type of the matrices or the tables.
    pub dtype: DType,
    /// The embedding tables on each rank.
    pub tables: usize,
    /// How many of them one launch looks up.
    pub tables_per_launch: usize,
    /// Have Triton multiply the matrices, rather than the device's own library.
    pub uses_triton: bool,
    /// The rows of each table.
    pub rows: usize,
    /// The length of a row.
    pub width: usize,
    /// The bags that are looked up in each table.
    pub batch: usize,
    /// The rows that are summed in each bag.
    pub bag: usize,
    /// How many run in each iteration.
    pub count: usize,
}

/// What a kernel does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "docs/bench.md describes each under its name")]
pub enum KernelKind {
    Gemm,
    EmbLookup,
    Add,
    Sub,
    AddNum,
    SubNum,
    Copy,
    DeviceToHost,
    HostToDevice,
}

impl KernelKind {
    /// Each kind under PARAM's name for it, in the order of the variants.
    pub const ALL: [(&str, Self); 9] = [
        ("gemm", Self::Gemm),
        ("emb_lookup", Self::EmbLookup),
        ("add", Self::Add),
        ("sub", Self::Sub),
        ("add_num", Self::AddNum),
        ("sub_num", Self::SubNum),
        ("copy", Self::Copy),
        ("d2h", Self::DeviceToHost),
        ("h2d", Self::HostToDevice),
    ];

    /// The name in flags and rows.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }
}

impl Kernel {
    /// The memory that its operands take.
    pub(crate) fn bytes(&self) -> u64 {
        let [m, n, p] = self.dims.map(|length| length as f64);
        let [tables, rows, width, batch, bag] =
            [self.tables, self.rows, self.width, self.batch, self.bag].map(|count| count as f64);
        let (elements, indices) = match self.kind {
            KernelKind::Gemm => (m * n + n * p + m * p, 0.0),
            KernelKind::EmbLookup => (tables * (rows + batch) * width, tables * batch * bag),
            _ => (3.0 * m * n, 0.0),
        };
        (elements * self.dtype.size() as f64 + indices * 8.0) as u64
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let counts = [self.tables, self.rows, self.width, self.batch, self.bag, self.count];
        if self.dims.contains(&0) || counts.contains(&0) || self.tables_per_launch == 0 {
            refuse!("a compute kernel's sizes and --num-compute must be at least 1");
        }
        Ok(())
    }

    fn shape(&self) -> String {
        let Self { dims: [m, n, p], dtype, tables, rows, width, batch, bag, .. } = self;
        match self.kind {
            KernelKind::Gemm => {
                let how = if self.uses_triton { " in Triton" } else { "" };
                format!("{m}×{n} by {n}×{p} {dtype}{how}")
            }
            KernelKind::EmbLookup => {
                let how = match self.tables_per_launch {
                    some if some < *tables => format!(", {some} at a time"),
                    _ => String::new(),
                };
                format!("{batch} bags of {bag} in {tables} tables of {rows}×{width} {dtype}{how}")
            }
            _ => format!("{m}×{n} {dtype}"),
        }
    }

    /// Times the kernels alone and, if there are `calls`, those alone and both together. Also
    /// returns this rank's time for the kernels alone.
    pub(crate) fn measure(
        &self,
        session: &mut Session<'_>,
        calls: Option<&[RankCall]>,
        pace: &Pace,
    ) -> Result<(Compute, f64)> {
        let alone =
            Block { barrier: Some(GroupId::WORLD), kernels: self.count, ..Block::once(&[]) };
        let mut blocks = vec![alone];
        if let Some(calls) = calls {
            let together = Block { calls, repeats: pace.calls_per_iteration, ..alone };
            blocks.extend([Block { kernels: 0, ..together }, together]);
        }
        // In turn, so that a slow spell of the machine falls on all three alike.
        let round = |session: &mut Session<'_>| -> Result<Vec<f64>> {
            blocks.iter().map(|block| Ok(microseconds(session.run(block)?[0]))).collect()
        };
        for _ in 0..pace.warmup.unwrap_or(pace.iterations.map_or(1, |_| DEFAULT_WARMUP)) {
            round(session)?;
        }
        let start = Instant::now();
        let mut rounds = vec![round(session)?];
        let fitting = pace.budget.as_secs_f64() / session.largest(start.elapsed().as_secs_f64())?;
        let chosen = (fitting as usize).clamp(CHOSEN_ITERATIONS.0, CHOSEN_ITERATIONS.1);
        for _ in 1..pace.iterations.unwrap_or(chosen) {
            rounds.push(round(session)?);
        }
        let mine = |block: usize| {
            Sorted::new(rounds.iter().map(|round| round[block])).map_or(0.0, |us| us.median())
        };

        let mut figures = Compute::default();
        (figures.kernel, figures.shape) = (self.kind.name().into(), self.shape());
        figures.count = self.count;
        figures.alone_us = session.share_times(Some(mine(0)))?.percentile(50.0);
        let flops = self.dims.iter().fold(2.0 * self.count as f64, |all, &n| all * n as f64);
        figures.tflops = (self.kind == KernelKind::Gemm).then(|| flops / figures.alone_us / 1e6);
        if let Some(calls) = calls {
            let [transfer_us, together_us] = [1, 2].map(|n| (!calls.is_empty()).then(|| mine(n)));
            let transfer_us = session.share_times(transfer_us)?.percentile(50.0);
            let together_us = session.share_times(together_us)?.percentile(50.0);
            // Any more than the kernels' own time would be noise.
            let saved_us = (figures.alone_us + transfer_us - together_us).min(figures.alone_us);
            (figures.transfer_us, figures.together_us) = (Some(transfer_us), Some(together_us));
            figures.hidden_share =
                (transfer_us > 0.0).then(|| (saved_us / transfer_us).clamp(0.0, 1.0));
        }
        Ok((figures, mine(0)))
    }
}
