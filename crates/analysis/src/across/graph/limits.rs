//! Says where a trace lacks the dependencies for an answer.

use super::RankGraph;
use crate::Warning;
use crate::WarningCode;
use crate::across::Communication;

/// What qualifies both the critical path and any prediction.
pub(super) fn of_graph<'a>(
    ranks: impl Iterator<Item = &'a RankGraph> + Clone,
    run: &Communication,
    of_run: &[Warning],
) -> Vec<Warning> {
    let is_warned = |code| of_run.iter().any(|warning| warning.code == code);
    let has_lone_calls =
        run.collectives.iter().any(|call| call.transfer_us.is_some() && call.waiting_us.is_none());
    Warning::holding([
        (
            is_warned(WarningCode::MissingRanks) || has_lone_calls,
            WarningCode::UnseenRanks,
            "Some ranks of the job's collectives have no trace. Waiting for them is hard to tell from transfer. \
             If one of them is the slowest, a fix on the other ranks may gain nothing.",
        ),
        (
            is_warned(WarningCode::PartialTrace) || is_warned(WarningCode::MissingDeviceEvents),
            WarningCode::UnseenWork,
            "Some work is not in the traces. The host's waits for it count as the host's own time.",
        ),
        (
            ranks.clone().any(|rank| !rank.has_host),
            WarningCode::NoHostEvents,
            "A trace has no host events, so pauses between kernels stay as recorded. Record with \
             ProfilerActivity.CPU too.",
        ),
        (
            ranks.clone().any(|rank| rank.infers_streams),
            WarningCode::InferredStreams,
            "Waits between streams are inferred from when work began. For exact ones, record with \
             experimental_config=_ExperimentalConfig(enable_cuda_sync_events=True).",
        ),
    ])
}

pub(super) fn cycles(count: usize) -> Warning {
    let message = format!(
        "{count} dependencies contradict others and are left out. Some calls may be matched wrongly."
    );
    Warning::new(WarningCode::DependencyCycles, message)
}
