//! Puts the report together.

use rankwise_analysis::units;

use crate::evidence::{Writer, capitalised, name_ranks, numbers, place};
use crate::job::{Evidence, Job};
use crate::report::CallReport;
use crate::roots::{Roots, Strength};
use crate::waits::Waits;
use crate::{Finding, Kind, RankReport, RankState, Report, Verdict, WaitReport};

pub(crate) fn report(job: &Job, mut warnings: Vec<String>) -> Report {
    let waits = Waits::new(job);
    let roots = Roots::find(job, &waits);
    let mut writer = Writer::new(job, &waits);
    let (mut culprits, mut suspects) = (Vec::new(), Vec::new());
    for (&rank, (cause, strength)) in &roots.found {
        let list = if *strength == Strength::Suspect { &mut suspects } else { &mut culprits };
        list.push(writer.finding(rank, cause, *strength));
    }

    let ends: Vec<usize> = if culprits.is_empty() {
        roots.found.keys().copied().collect()
    } else {
        roots.culprits().collect()
    };
    let distances = roots.graph.reversed().distances(ends);
    let victims = distances[..job.ranks.len()].iter().filter(|&&it| it > Some(0)).count();
    let (verdict, summary) = verdict(job, &waits, &roots, [&culprits, &suspects], victims);
    warnings.extend(limits(job, &waits));
    Report {
        schema: 1,
        verdict,
        summary,
        culprits,
        suspects,
        waits: list_waits(job, &waits, &roots, &distances),
        ranks: (0..job.ranks.len()).map(|rank| rank_report(job, &waits, &roots, rank)).collect(),
        warnings,
        calls: list_calls(job),
    }
}

fn verdict(
    job: &Job,
    waits: &Waits,
    roots: &Roots,
    [culprits, suspects]: [&[Finding]; 2],
    victims: usize,
) -> (Verdict, String) {
    let names = |list: &[Finding]| name_ranks(&list.iter().map(|it| it.rank).collect::<Vec<_>>());
    if !culprits.is_empty() {
        let is_one = culprits.len() == 1;
        let (certain, likely): (Vec<_>, Vec<_>) =
            culprits.iter().cloned().partition(|it| it.certain);
        let mut summary = match (likely.is_empty(), is_one) {
            (true, true) => format!("{} holds the job up.", capitalised(&names(culprits))),
            (true, false) => format!("{} hold the job up.", capitalised(&names(culprits))),
            (false, _) if !certain.is_empty() => format!(
                "{} {} the job up. Other waits end at {}, where the fault is less certain.",
                capitalised(&names(&certain)),
                if certain.len() == 1 { "holds" } else { "hold" },
                names(&likely)
            ),
            (false, false) if culprits.iter().all(|it| it.kind == Kind::NoDump) => {
                format!("The waits end at {}, which left no usable dump.", names(culprits))
            }
            (false, true) => format!(
                "The waits end at {}, but the dumps do not prove the fault.",
                names(culprits)
            ),
            (false, false) => {
                format!(
                    "The waits end at {}, but the dumps do not prove which is at fault.",
                    names(culprits)
                )
            }
        };
        if victims > 0 {
            let (count, all) =
                (units::count(victims as u64), units::counted(job.ranks.len(), "rank"));
            let verb = if victims == 1 { "waits" } else { "wait" };
            summary += &format!(
                " {count} of the {all} {verb} for {}.",
                if is_one { "it" } else { "them" }
            );
        }
        return (Verdict::Hung, summary);
    }

    let is_blocked = (0..job.ranks.len()).any(|rank| waits.blocking(job, rank).is_some());
    let has_entries = job.ranks.iter().any(|rank| rank.log.newest.is_some());
    let (verdict, summary) = if roots.was_running {
        (Verdict::Healthy, "No hang shows: the job was still making progress while it was dumped.")
    } else if is_blocked || suspects.iter().any(|suspect| suspect.kind != Kind::NoDump) {
        let summary = "The dumps accuse nobody. Some calls are unfinished, but they would be too in a \
                       healthy job that was dumped while it ran.";
        (Verdict::Unsettled, summary)
    } else if !has_entries && job.ranks.iter().any(|rank| rank.has_open_counter) {
        let summary = "The dumps accuse nobody. Their counters show unfinished calls, but they hold no \
                       entries to say which.";
        (Verdict::Unsettled, summary)
    } else if !has_entries && job.ranks.iter().all(|rank| !rank.has_counters) {
        let summary = "The dumps accuse nobody, since they record no calls. Check that \
                       TORCH_FR_BUFFER_SIZE is not 0, and that they are of the backend that hung.";
        (Verdict::Unsettled, summary)
    } else if !suspects.is_empty() {
        let summary =
            "No rank that left a dump is waiting in a call. Nothing is known of the others.";
        (Verdict::Unsettled, summary)
    } else {
        (Verdict::Healthy, "No hang shows: no rank is waiting in a call.")
    };
    (verdict, summary.to_owned())
}

fn limits(job: &Job, waits: &Waits) -> Vec<String> {
    const LISTED_FILES: usize = 5;
    let unusable = job.ranks.iter().filter_map(|rank| match (&rank.file, &rank.evidence) {
        (Some(file), Evidence::Unusable(problem)) => Some((file, problem)),
        _ => None,
    });
    let skipped: Vec<_> =
        unusable.chain(job.skipped.iter().map(|(file, why)| (file, why))).collect();
    let listed = skipped.iter().take(LISTED_FILES);
    let mut warnings: Vec<String> =
        listed.map(|(file, why)| format!("skipped {file}: {why}")).collect();
    if skipped.len() > LISTED_FILES {
        warnings
            .push(format!("skipped {}", units::counted(skipped.len() - LISTED_FILES, "more file")));
    }
    let early = (0..job.ranks.len()).filter(|&it| job.ranks[it].evidence == Evidence::OutOfDate);
    let early = numbers(job, early);
    if !early.is_empty() {
        warnings.push(format!(
            "the dumps were taken at different moments: {} went on afterwards",
            name_ranks(&early)
        ));
    }
    if waits.all.iter().any(|wait| !job.groups[wait.part.call.group].is_listed) {
        warnings.push(
            "the dumps do not list some groups' ranks, so a rank that never made a call in such a group may be overlooked"
                .to_owned(),
        );
    }
    warnings
}

fn list_waits(
    job: &Job,
    waits: &Waits,
    roots: &Roots,
    distances: &[Option<usize>],
) -> Vec<WaitReport> {
    let mut listed = Vec::new();
    for (index, wait) in waits.all.iter().enumerate().filter(|(_, it)| !it.waiting.is_empty()) {
        let node = roots.node_of(index);
        let is_cause = |rank: &usize| {
            !wait.part.call.is_collective() || wait.is_held_up() || roots.is_culprit(*rank)
        };
        let mut waits_for = numbers(job, roots.graph.edges[node].iter().copied().filter(is_cause));
        let mut ranks = numbers(job, wait.waiting.iter().map(|part| part.rank));
        if ranks.iter().any(|rank| waits_for.binary_search(rank).is_err()) {
            ranks.retain(|rank| waits_for.binary_search(rank).is_err());
        } else {
            // Only culprits are in it, and no rank waits for itself.
            waits_for.retain(|rank| ranks.binary_search(rank).is_err());
        }
        let part = wait.waiting.iter().find(|part| job.ranks[part.rank].number == ranks[0]);
        let place =
            place(job, part.filter(|it| it.call.signature().is_some()).unwrap_or(&wait.part).call);
        listed.push((
            distances[node].filter(|_| !waits_for.is_empty()).unwrap_or(usize::MAX),
            WaitReport { ranks, waits_for, place },
        ));
    }
    // A rank often has several transfers open with one peer. The oldest stands for them all.
    listed.dedup_by(|(_, a), (_, b)| {
        (&a.ranks, &a.waits_for, &a.place.group) == (&b.ranks, &b.waits_for, &b.place.group)
    });
    listed.sort_by_key(|(distance, wait)| (*distance, std::cmp::Reverse(wait.ranks.len())));
    listed.into_iter().map(|(_, wait)| wait).collect()
}

fn rank_report(job: &Job, waits: &Waits, roots: &Roots, rank: usize) -> RankReport {
    let known = &job.ranks[rank];
    let call = waits.blocking(job, rank).map(|(call, _)| call).or(known.calls().first());
    let state = match roots.found.get(&rank) {
        Some((_, Strength::Suspect)) => RankState::Suspect,
        Some(_) => RankState::Culprit,
        None if !known.is_usable() => RankState::OutOfDate,
        None if call.is_some() => RankState::Waiting,
        None => RankState::Idle,
    };
    RankReport {
        rank: known.number,
        state,
        unfinished: known.is_usable().then_some(known.calls().len()),
        place: call.map(|call| place(job, call)).unwrap_or_default(),
        file: known.file.clone(),
    }
}

fn list_calls(job: &Job) -> Vec<CallReport> {
    let mut calls = Vec::new();
    for rank in &job.ranks {
        for call in rank.calls() {
            let only_transfer =
                if let [only] = call.transfers() { Some(&only.signature) } else { None };
            let signature = call.signature().or(only_transfer);
            calls.push(CallReport {
                rank: rank.number,
                place: place(job, call),
                elements: signature
                    .and_then(|signature| signature.elements.or(signature.totals[0])),
                dtype: signature.and_then(|signature| signature.dtype.clone()),
                age_us: (call.created_ns > 0)
                    .then(|| (job.newest_ns - call.created_ns) as f64 / 1e3),
            });
        }
    }
    calls
}
