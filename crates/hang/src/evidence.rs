//! Puts what was found of a rank into words.
//!
//! No sentence names the rank itself, so that ranks with the same story can be shown together.

use rankwise_analysis::units;
use rustc_hash::FxHashMap;

use crate::dump::{Call, Direction, Family, Signature, State, Transfer, What};
use crate::job::{Evidence, Job};
use crate::roots::{Cause, Strength};
use crate::waits::{Part, Wait, Waits};
use crate::{Finding, Kind, Place};

/// Sorted ranks as `3`, `5` and `8-11`.
pub fn ranges(ranks: &[u32]) -> Vec<String> {
    let text = |run: &[u32]| match run {
        [first, _, .., last] if run.len() > 2 => vec![format!("{first}-{last}")],
        _ => run.iter().map(u32::to_string).collect(),
    };
    ranks.chunk_by(|a, b| a.checked_add(1) == Some(*b)).flat_map(text).collect()
}

/// Sorted ranks as `rank 3` or `ranks 3, 5 and 8-11`. A long list is cut short.
pub fn name_ranks(ranks: &[u32]) -> String {
    const LONGEST: usize = 8;
    match &ranges(ranks)[..] {
        [] => "no rank".to_owned(),
        [only] => format!("rank{} {only}", if ranks.len() > 1 { "s" } else { "" }),
        all if all.len() > LONGEST => {
            format!(
                "{} ({}, …)",
                units::counted(ranks.len(), "rank"),
                all[..LONGEST - 2].join(", ")
            )
        }
        [most @ .., last] => format!("ranks {} and {last}", most.join(", ")),
    }
}

pub(crate) fn capitalised(text: &str) -> String {
    let first = text.ceil_char_boundary(1);
    text[..first].to_uppercase() + &text[first..]
}

/// The numbers of the ranks at these indices, sorted.
pub(crate) fn numbers(job: &Job, ranks: impl IntoIterator<Item = usize>) -> Vec<u32> {
    let mut numbers: Vec<u32> = ranks.into_iter().map(|rank| job.ranks[rank].number).collect();
    numbers.sort_unstable();
    numbers.dedup();
    numbers
}

fn operation(job: &Job, call: &Call) -> String {
    const LONGEST: usize = 4;
    let group = &job.groups[call.group];
    let describe = |transfer: &Transfer| {
        let verb = if transfer.direction == Direction::Send { "send to" } else { "recv from" };
        let members = if group.is_listed { &group.members[..] } else { &[] };
        match transfer.peer.map(|position| (position, members.get(position as usize))) {
            Some((_, Some(&peer))) => format!("{verb} {}", job.ranks[peer].number),
            Some((position, None)) => format!("{verb} position {position}"),
            None => format!("{verb} any rank"),
        }
    };
    match &call.what {
        What::Collective(signature) => signature.operation.clone(),
        What::Dropped => "collective".to_owned(),
        What::Transfers(all) if all.is_empty() => "batch of transfers".to_owned(),
        What::Transfers(all) if all.len() > LONGEST => format!("batch of {} transfers", all.len()),
        What::Transfers(all) => all.iter().map(describe).collect::<Vec<_>>().join(", "),
    }
}

pub(crate) fn place(job: &Job, call: &Call) -> Place {
    let group = &job.groups[call.group];
    Place {
        group: Some(group.name.clone()),
        description: Some(group.description.clone()).filter(|text| !text.is_empty()),
        call: Some(call.number),
        operation: Some(operation(job, call)),
        line: call.stack.line(),
    }
}

pub(crate) struct Writer<'j, 'w> {
    job: &'j Job,
    waits: &'w Waits<'j>,
    /// What has been worked out of each wait, which thousands of ranks may share.
    known: FxHashMap<usize, WaitWords>,
}

#[derive(Clone)]
struct WaitWords {
    /// Such as `Ranks 0-2 wait in all_reduce 7 of group 0`.
    waiting: String,
    blockers: String,
    imbalance: String,
}

impl<'j, 'w> Writer<'j, 'w> {
    pub(crate) fn new(job: &'j Job, waits: &'w Waits<'j>) -> Self {
        Self { job, waits, known: FxHashMap::default() }
    }

    /// Such as `all_reduce 7 of group 3 (tensor)`.
    fn call(&self, call: &Call) -> String {
        let group = &self.job.groups[call.group];
        let name = match &*group.description {
            "" => group.name.clone(),
            description => format!("{} ({description})", group.name),
        };
        let operation = operation(self.job, call);
        if call.is_collective() {
            format!("{operation} {} of group {name}", call.number)
        } else {
            format!("a {operation} in group {name}")
        }
    }

    fn words(&mut self, index: usize) -> WaitWords {
        let wait = &self.waits.all[index];
        if !self.known.contains_key(&index) {
            let waiting = numbers(self.job, wait.waiting.iter().map(|part| part.rank));
            let verb = if waiting.len() == 1 { "waits" } else { "wait" };
            let call = self.call(wait.part.call);
            let words = WaitWords {
                waiting: format!("{} {verb} in {call}", capitalised(&name_ranks(&waiting))),
                blockers: name_ranks(&numbers(self.job, wait.blockers.iter().map(|it| it.0))),
                imbalance: imbalance(wait).unwrap_or_default(),
            };
            self.known.insert(index, words);
        }
        self.known[&index].clone()
    }

    /// Such as `rank 3` or `rank 3 and 6 more`.
    fn others(&self, one: Part, count: usize) -> String {
        let rank = self.job.ranks[one.rank].number;
        if count == 1 {
            format!("rank {rank}")
        } else {
            format!("rank {rank} and {} more", count - 1)
        }
    }

    pub(crate) fn finding(
        &mut self,
        rank: usize,
        cause: &Cause<'j>,
        strength: Strength,
    ) -> Finding {
        let (kind, call, evidence) = self.story(rank, cause);
        let known = &self.job.ranks[rank];
        let last_call = || known.log.newest.as_ref()?.stack.line();
        Finding {
            rank: known.number,
            kind,
            certain: strength == Strength::Certain,
            place: call.map(|call| place(self.job, call)).unwrap_or_default(),
            stack: call.map(|call| call.stack.lines()).unwrap_or_default(),
            last_line: known.stack.line().or_else(last_call).filter(|_| kind == Kind::NeverJoined),
            evidence,
            advice: advice(kind, call, &known.evidence),
        }
    }

    fn story(&mut self, rank: usize, cause: &Cause<'j>) -> (Kind, Option<&'j Call>, String) {
        let call_of = |wait: usize| self.waits.all[wait].part.call;
        let (kind, call, text) = match *cause {
            Cause::NeverJoined { wait } => {
                let open = match self.job.ranks[rank].calls().last() {
                    None => "no unfinished call, so its host stopped making calls".to_owned(),
                    Some(open) => format!("only {}, which need not block it", self.call(open)),
                };
                let call = call_of(wait);
                (
                    Kind::NeverJoined,
                    call,
                    format!("{}. The absent rank's dump holds {open}.", self.words(wait).waiting),
                )
            }
            Cause::NotEnqueued { queued } => {
                let (other, call) = (self.job.ranks[queued.rank].number, self.call(queued.call));
                let text = format!(
                    "Rank {other} has enqueued {call}. The absent rank's dump holds neither that nor any unfinished call."
                );
                (Kind::NeverJoined, queued.call, text)
            }
            Cause::NeverStarted { wait, own } => {
                let waiting = self.words(wait).waiting;
                let text =
                    format!("{waiting}. The host enqueued the call, but the GPU never reached it.");
                (Kind::NeverStarted, own, text)
            }
            Cause::JoinedLate { wait, own } => {
                let first = call_of(wait);
                let time = |ns: u64| units::time(ns as f64 / 1e3);
                let text = format!(
                    "{}. The call was made {} later, after their timeout of {}.",
                    self.words(wait).waiting,
                    time(own.created_ns.saturating_sub(first.created_ns)),
                    time(first.timeout_ns),
                );
                (Kind::JoinedLate, own, text)
            }
            Cause::NeverFinished { own, ref finished, count } => {
                let peers = if count > finished.len() {
                    units::counted(count, "other rank")
                } else {
                    name_ranks(&numbers(self.job, finished.iter().copied()))
                };
                let text = format!(
                    "The dump shows {} as unfinished, but {peers} finished it.",
                    self.call(own)
                );
                (Kind::NeverFinished, own, text)
            }
            Cause::Differs { own, other, signatures: [ours, theirs], agreeing } => {
                let from =
                    other.call.stack.line().filter(|line| Some(line) != own.stack.line().as_ref());
                let text = format!(
                    "In {}, the dump holds {ours}, but {} called {theirs}{}.",
                    self.call(own).replacen(
                        &ours.operation,
                        if own.is_collective() { "call" } else { &ours.operation },
                        1
                    ),
                    self.others(other, agreeing),
                    from.map(|line| format!(" at {line}")).unwrap_or_default(),
                );
                (difference(ours, theirs), own, text)
            }
            Cause::Swapped { own, other, agreeing } => {
                let [ours, theirs] = [own, other.call]
                    .map(|it| it.signature().map(Signature::to_string).unwrap_or_default());
                let text = format!(
                    "From call {} of group {}, the dump holds {ours} and then {theirs}, but {} called them the other way round.",
                    own.number,
                    self.job.groups[own.group].name,
                    self.others(other, agreeing),
                );
                (Kind::DifferentOrder, own, text)
            }
            Cause::OutOfOrder { own, wait } => {
                let at = call_of(wait)
                    .stack
                    .line()
                    .map(|line| format!(" at {line}"))
                    .unwrap_or_default();
                let text = format!(
                    "{}{at}, but the dump shows {} first.",
                    self.words(wait).waiting,
                    self.call(own),
                );
                (Kind::DifferentOrder, own, text)
            }
            Cause::Extra { own, wait } => {
                let waiting = self.words(wait).waiting;
                (Kind::ExtraCall, own, format!("{waiting}, which most of that group never made."))
            }
            Cause::Cycle { own, wait } => {
                let WaitWords { waiting, blockers, .. } = self.words(wait);
                (
                    Kind::Cycle,
                    own,
                    format!(
                        "{waiting} for {blockers}, and those waits lead back here in a circle."
                    ),
                )
            }
            Cause::Stalled { own, wait } => {
                let WaitWords { waiting, imbalance, .. } = self.words(wait);
                let rest = if self.waits.all[wait].lacks_peers {
                    "The dumps do not say who its peers are."
                } else {
                    "Every rank of that call has joined it."
                };
                (Kind::Stalled, own, format!("{waiting}. {rest}{imbalance}"))
            }
            Cause::Unknown { wait } => {
                let call = wait.map(call_of);
                let needs =
                    wait.map(|it| format!("{}. ", self.words(it).waiting)).unwrap_or_default();
                let (kind, why) = match &self.job.ranks[rank].evidence {
                    Evidence::OutOfDate => (
                        Kind::OutOfDate,
                        "The dump was taken too early: others finished calls that it does not hold."
                            .to_owned(),
                    ),
                    Evidence::Unusable(problem) => (Kind::NoDump, format!("The dump is of no use: {problem}.")),
                    _ => (Kind::NoDump, "There is no dump.".to_owned()),
                };
                return (kind, call, needs + &why);
            }
        };
        (kind, Some(call), text)
    }
}

fn difference(ours: &Signature, theirs: &Signature) -> Kind {
    if ours.family != theirs.family {
        Kind::DifferentOperation
    } else if ours.dtype.is_some() && theirs.dtype.is_some() && ours.dtype != theirs.dtype {
        Kind::DifferentType
    } else {
        Kind::DifferentSize
    }
}

/// The ranks of an all-to-all may differ in size, but together they must expect what they send.
fn imbalance(wait: &Wait) -> Option<String> {
    let total = |side: usize| {
        let mut sizes = wait.waiting.iter().map(|part| part.call.signature()?.totals[side]);
        sizes.try_fold(0, |sum: u64, size| Some(sum.saturating_add(size?)))
    };
    let (sent, expected) = (total(0)?, total(1)?);
    (wait.part.call.family() == Family::AllToAll && wait.has_everyone() && sent != expected).then(|| {
        let [sent, expected] = [sent, expected].map(units::count);
        format!(" Together they send {sent} elements but expect {expected}, so their splits disagree.")
    })
}

fn advice(kind: Kind, call: Option<&Call>, evidence: &Evidence) -> &'static str {
    let is_refused =
        matches!(evidence, Evidence::Unusable(why) if why.ends_with("only plain data"));
    match kind {
        Kind::NoDump if is_refused => {
            "Find out what wrote this file, since PyTorch's dumps are plain data. Do not unpickle it."
        }
        Kind::Stalled if call.is_some_and(|call| call.state == State::Started) => {
            "If the job had stopped, check the network between these ranks, and the roots, splits and tags that they passed."
        }
        Kind::NeverJoined => {
            "Look in its log and its Python stack for an exception, a branch that skips the call, or a wait for data, a file or a lock."
        }
        Kind::JoinedLate => {
            "Find what it did just before this call, such as saving a checkpoint, or raise the timeout."
        }
        Kind::NeverStarted => "Look for a kernel that never ends, or a GPU that has failed.",
        Kind::NeverFinished => {
            "Look in its log for a CUDA or network error, and in its host's dmesg for an Xid."
        }
        Kind::DifferentOperation | Kind::DifferentOrder => {
            "Look for a branch or a loop that depends on the rank or on its data."
        }
        Kind::DifferentSize => {
            "Look for a shape that depends on the rank's data, such as a last batch."
        }
        Kind::DifferentType => "Look for a cast or an autocast region that only some ranks reach.",
        Kind::ExtraCall => {
            "Look for one batch more than the others had, or a call that only this rank reaches."
        }
        Kind::Cycle => "One of these ranks skipped a call or made its calls in another order.",
        Kind::NoDump => {
            "Check whether its process crashed or was killed, for example for lack of memory, and whether its host is up."
        }
        Kind::OutOfDate => "Take all dumps again once the job has stopped.",
        Kind::Stalled => {
            "If the job had stopped, check the network between these ranks, and the roots, splits and tags that they passed. TORCH_NCCL_ENABLE_TIMING=1 would show whether each GPU started the call."
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_ranks_in_a_line_however_many_they_are() {
        assert_eq!(name_ranks(&[3]), "rank 3");
        assert_eq!(name_ranks(&[3, 4]), "ranks 3 and 4");
        assert_eq!(name_ranks(&[0, 1, 2]), "ranks 0-2");
        assert_eq!(name_ranks(&[8, 10, 11, 12, 15]), "ranks 8, 10-12 and 15");
        let even: Vec<u32> = (0..1000).map(|rank| 2 * rank).collect();
        assert_eq!(name_ranks(&even), "1,000 ranks (0, 2, 4, 6, 8, 10, …)");
    }
}
