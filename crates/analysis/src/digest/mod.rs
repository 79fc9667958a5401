//! What is kept of one trace once its events are dropped.

pub(crate) mod columns;
mod stored;

use rankwise_trace::parallel;
use serde::{Deserialize, Serialize};

use crate::across::Activity;
use crate::rank::roofline::Workload;
use crate::runs::{Identity, Source};
use crate::{Options, Profile, RankReport, Warning};
pub use stored::DIGEST_MARK;
pub(crate) use stored::StoredDigests;

/// All that the later stages need of one rank. It is a stored format, so read the top of
/// `stored.rs` before you change any type in it.
///
/// It holds what the [`Options`] that it was made with ask for, so join it with the same ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Digest {
    pub(crate) identity: Identity,
    pub(crate) report: RankReport,
    pub(crate) warnings: Vec<Warning>,
    pub(crate) activity: Activity,
    #[serde(default)]
    pub(crate) workload: Workload,
    /// In a stored digest, the same with every row. Its rows cannot be shortened afterwards.
    #[serde(default)]
    whole_workload: Option<Workload>,
}

impl Digest {
    /// Digests the trace that came from `source`, which is one of the `files` that are being analysed.
    pub fn new(profile: &Profile, source: &Source, files: usize, options: &Options) -> Self {
        let events = || (Activity::new(profile, files, options), Workload::new(profile, options));
        // Several files keep the cores busy by themselves.
        let threads = if files == 1 { parallel::threads_for(profile.trace.host.len()) } else { 1 };
        let ((activity, workload), (report, warnings)) =
            parallel::both(threads, events, || RankReport::new(profile, options));
        Self {
            identity: Identity::new(profile, source, &report),
            activity,
            workload,
            whole_workload: None,
            report,
            warnings,
        }
    }

    /// A digest that serves for any number of files and of rows, and for any scenario of phases.
    pub(crate) fn to_store(profile: &Profile, source: &Source, options: &Options) -> Self {
        let whole = Options { detail_rows: usize::MAX, scenario: None, ..options.clone() };
        let mut digest = Self::new(profile, source, 2, &whole);
        let usual = Workload::new(
            profile,
            &Options { detail_rows: Options::default().detail_rows, ..whole },
        );
        digest.whole_workload = Some(std::mem::replace(&mut digest.workload, usual));
        digest
    }

    /// Gives a stored digest the path of its `file`, and shortens its tables as `options` ask. The roofline
    /// table keeps either the default number of rows or all of them.
    fn adapt(&mut self, file: &Source, options: &Options) {
        let rows = options.detail_rows;
        if let Some(whole) =
            self.whole_workload.take().filter(|_| rows > Options::default().detail_rows)
        {
            self.workload = whole;
        }
        self.report.operators_by_shape.truncate(rows);
        self.report.operators_by_stack.truncate(rows);
        self.report.kernels_by_launch.truncate(rows);
        self.report.source = file.entry.path.display().to_string();
        self.identity.path.clone_from(&file.entry.path);
    }
}
