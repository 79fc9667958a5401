//! Keeps the time that a job spent computing between its calls.
//!
//! A trace gives a call's transfer as its shortest duration among the ranks. Whatever else a rank
//! spent on the call, such as waiting or being woken, is part of the recorded gap. So the replayed
//! transfer is measured in the same way, and the gap is counted from its end. Counted from each
//! rank's own return, or after a barrier, that time would be in the step twice.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};
use std::{hint, thread};

use rankwise_schema::{Collective, Schedule, ScheduledCall};

/// A longer pause, as between two profiling windows, changes nothing more.
const LONGEST_GAP_US: f64 = 10e6;
/// A sleeping thread wakes up to about this much late.
const WAKING: Duration = Duration::from_micros(150);

/// When each call of a schedule is due, counted from the start of the first step.
pub(super) struct Timetable {
    pub(super) starts_us: Vec<f64>,
    /// The end of the last step.
    pub(super) end_us: f64,
}

/// How far one rank has come.
#[derive(Clone, Copy, Default)]
struct Progress {
    /// In the job: when its calls so far had all ended.
    recorded_us: f64,
    /// Here: up to when it has computed.
    computed_us: f64,
    /// Here: when its last call ends. Its calls run one at a time.
    transferred_us: f64,
}

impl Timetable {
    /// The job's timetable, had its calls taken `transfers_us`.
    pub(super) fn new(schedule: &Schedule, transfers_us: &[f64]) -> Self {
        let steps = schedule.steps.unwrap_or_default();
        let gap = |us: f64| us.clamp(0.0, LONGEST_GAP_US);
        let mut ranks = vec![Progress::default(); schedule.ranks];
        let mut starts_us = Vec::with_capacity(transfers_us.len());
        for (call, transfer_us) in schedule.calls.iter().zip(transfers_us) {
            let takers = participants(schedule, call);
            let began =
                |rank: &Progress| call.start_us.map_or(rank.recorded_us, |us| steps.lead_us + us);
            let mut start_us = 0.0_f64;
            for &rank in &takers {
                let rank = &mut ranks[rank];
                rank.computed_us += gap(began(rank) - rank.recorded_us);
                start_us = start_us.max(rank.computed_us).max(rank.transferred_us);
            }
            let (recorded_us, hidden_us) = (call.recorded_us.unwrap_or(0.0), call.hidden_us);
            for &rank in &takers {
                let rank = &mut ranks[rank];
                let began_us = began(rank);
                rank.computed_us +=
                    gap(began_us + hidden_us.unwrap_or(0.0) - began_us.max(rank.recorded_us));
                rank.recorded_us = rank.recorded_us.max(began_us + recorded_us);
                rank.transferred_us = start_us + transfer_us;
                // A call that the job did not wait for runs on into the gaps after it.
                if hidden_us.is_none_or(|hidden_us| hidden_us < recorded_us) {
                    rank.computed_us = rank.computed_us.max(rank.transferred_us);
                }
            }
            starts_us.push(start_us);
        }
        let end = |rank: &Progress| {
            (rank.computed_us + gap(steps.total_us - rank.recorded_us)).max(rank.transferred_us)
        };
        Self { starts_us, end_us: ranks.iter().map(end).fold(0.0, f64::max) }
    }
}

/// The ranks that make the call. A message has only two, whatever its group.
fn participants(schedule: &Schedule, call: &ScheduledCall) -> Vec<usize> {
    let members = &schedule.groups[call.group];
    match call.peer.filter(|_| call.collective == Collective::Send) {
        Some(peer) => vec![members[call.root.unwrap_or(0)], members[peer]],
        None => members.clone(),
    }
}

/// Stays idle until so long after `origin`.
pub(super) fn idle_until(origin: Instant, us: f64) {
    let due = origin + Duration::try_from_secs_f64(us / 1e6).unwrap_or_default();
    thread::sleep(due.saturating_duration_since(Instant::now() + WAKING));
    while Instant::now() < due {
        hint::spin_loop();
    }
}

/// Gives the calls of `schedule` the times of those in `timed`, another record of the same steps.
/// Calls of one collective, group and size are paired in order. Returns how many found no partner.
pub fn copy_times(schedule: &mut Schedule, timed: &Schedule) -> usize {
    fn key<'a>(groups: &'a [Vec<usize>], call: &ScheduledCall) -> (Collective, &'a [usize], u64) {
        // An uneven all-to-all has no one size.
        let bytes = if call.collective == Collective::AllToAll { 0 } else { call.bytes() };
        (call.collective, &groups[call.group], bytes)
    }
    let mut partners: HashMap<_, VecDeque<_>> = HashMap::new();
    for call in &timed.calls {
        partners.entry(key(&timed.groups, call)).or_default().push_back(call);
    }
    let mut unpaired = 0;
    for call in &mut schedule.calls {
        match partners.get_mut(&key(&schedule.groups, call)).and_then(VecDeque::pop_front) {
            Some(partner) => {
                (call.start_us, call.recorded_us) = (partner.start_us, partner.recorded_us);
                call.hidden_us = partner.hidden_us;
            }
            None => unpaired += 1,
        }
    }
    if unpaired == 0 {
        // Any one order is free of deadlock, and this is the one in which the calls ran.
        let start = |call: &ScheduledCall| call.start_us.unwrap_or(0.0);
        schedule.calls.sort_by(|a, b| start(a).total_cmp(&start(b)));
        schedule.steps = timed.steps;
    }
    unpaired
}

#[cfg(test)]
mod tests {
    use rankwise_schema::{DType, RecordedSteps};

    use super::*;

    #[test]
    fn a_transfer_changes_the_step_only_where_the_job_waited_for_it() {
        let mut steps = RecordedSteps::default();
        (steps.count, steps.lead_us, steps.total_us) = (1, 1000.0, 9000.0);
        let mut schedule = Schedule::new(3);
        schedule.steps = Some(steps);
        // A hidden call, a partly hidden one, and a blocking one that involves a third rank.
        for (members, start_us, recorded_us, hidden_us) in [
            ([0, 1], 0.0, 1000.0, Some(1000.0)),
            ([0, 1], 2000.0, 2000.0, Some(1500.0)),
            ([1, 2], 5000.0, 1000.0, None),
        ] {
            let group = schedule.group(&members);
            let mut call = ScheduledCall::new(Collective::Barrier, group, DType::UInt8, 0);
            (call.start_us, call.recorded_us) = (Some(start_us), Some(recorded_us));
            call.hidden_us = hidden_us;
            schedule.calls.push(call);
        }
        let recorded = Timetable::new(&schedule, &[1000.0, 2000.0, 1000.0]);
        assert_eq!((recorded.starts_us, recorded.end_us), (vec![1000.0, 3000.0, 6000.0], 9000.0));
        for (transfers_us, end_us) in [
            ([0.0, 2000.0, 1000.0], 9000.0),
            ([2000.0, 2000.0, 1000.0], 9000.0),
            ([2500.0, 2000.0, 1000.0], 9500.0),
            ([1000.0, 2000.0, 1700.0], 9700.0),
        ] {
            assert_eq!(Timetable::new(&schedule, &transfers_us).end_us, end_us, "{transfers_us:?}");
        }
        // Without the third rank, whose recorded wait would stay, all that was exposed is saved.
        schedule.calls[2].group = 0;
        schedule.ranks = 2;
        assert_eq!(Timetable::new(&schedule, &[0.0; 3]).end_us, 9000.0 - 500.0 - 1000.0);
    }
}
