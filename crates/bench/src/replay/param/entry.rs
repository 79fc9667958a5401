//! The entries of one file, and what each tells its rank to do.

use std::collections::{HashMap, HashSet};

use rankwise_schema::{Collective, DType, Schedule, bare_name};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::Notes;

/// Sizes are in elements. Fields that are not listed, such as `markers`, are dropped.
#[derive(Clone, Debug, Deserialize)]
#[serde(expecting = "an entry with `comms` or `compute`")]
pub(super) struct Entry {
    comms: Option<String>,
    compute: Option<IgnoredAny>,
    pub(super) in_msg_size: Option<u64>,
    pub(super) out_msg_size: Option<u64>,
    dtype: Option<String>,
    /// A number, or a number and a flag.
    req: Option<Value>,
    #[serde(rename = "startTime_ns")]
    pub(super) start_ns: Option<f64>,
    world_size: Option<usize>,
    pub(super) root: Option<usize>,
    pg_id: Option<Value>,
    global_ranks: Option<Vec<usize>>,
    pub(super) in_split: Option<Vec<u64>>,
    pub(super) out_split: Option<Vec<u64>>,
    src_rank: Option<usize>,
    dst_rank: Option<usize>,
    use_batch: Option<bool>,
}

impl Entry {
    pub(super) fn ranks_implied(&self) -> Option<usize> {
        let named = self.global_ranks.iter().flatten().chain(&self.src_rank).chain(&self.dst_rank);
        named.map(|rank| rank.saturating_add(1)).chain(self.world_size).max()
    }
}

pub(super) enum Instruction<'a> {
    Post(Post<'a>),
    /// For the call with this request, or else for all that are unfinished.
    Wait(Option<String>),
}

/// One rank's side of a call.
pub(super) struct Post<'a> {
    /// Its place in the file.
    pub(super) index: usize,
    pub(super) entry: &'a Entry,
    pub(super) collective: Collective,
    pub(super) dtype: DType,
    pub(super) channel: Channel,
    /// Whether the rank waits for it at once.
    pub(super) blocks: bool,
    pub(super) request: Option<String>,
}

/// Calls on one channel are matched in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Channel {
    /// An index into the schedule's groups. Groups with the same members differ by name.
    GroupId {
        group: usize,
        name: Option<String>,
    },
    Messages {
        from: usize,
        to: usize,
    },
}

/// Adds the file's groups to the schedule. An error names the entry.
pub(super) fn instructions<'a>(
    entries: &'a [Entry],
    schedule: &mut Schedule,
    notes: &mut Notes,
) -> Result<Vec<Instruction<'a>>, String> {
    let request = |entry: &Entry| entry.req.as_ref().map(Value::to_string);
    let waits =
        entries.iter().filter(|e| e.comms.as_deref().map(bare_name).as_deref() == Some("wait"));
    let awaited: HashSet<_> = waits.filter_map(request).collect();
    let mut groups = Groups { by_name: HashMap::new(), schedule };
    let mut instructions = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let mut skip = |what: String| *notes.skipped.entry(what).or_default() += 1;
        let Some(name) = entry.comms.as_deref().map(bare_name) else {
            entry.compute.ok_or(format!("entry {index} has neither `comms` nor `compute`"))?;
            skip("compute entries".into());
            continue;
        };
        let at = |fault: &str| format!("entry {index} ({name}) {fault}");
        match (name.as_str(), Collective::from_name(&name)) {
            ("init", _) => drop(groups.channel(entry).map_err(at)?),
            ("wait", _) => instructions.push(Instruction::Wait(request(entry))),
            ("batchisendirecv", _) => instructions.push(Instruction::Wait(None)),
            (_, None) => skip(format!("entries of the unknown operation {name:.40}")),
            (_, Some(collective)) => {
                let is_message = matches!(collective, Collective::Send | Collective::Recv);
                let channel = match entry.src_rank.zip(entry.dst_rank) {
                    _ if !is_message => groups.channel(entry).map_err(at)?,
                    Some((from, to)) if from != to && from.max(to) < groups.schedule.ranks => {
                        Channel::Messages { from, to }
                    }
                    _ => return Err(at("needs two of the job's ranks as src_rank and dst_rank")),
                };
                let request = request(entry).filter(|request| awaited.contains(request));
                let is_async = name.starts_with('i') || entry.use_batch == Some(true);
                let dtype = dtype(entry, collective).map_err(|fault| at(&fault))?;
                let blocks = !is_async && request.is_none();
                let post = Post { index, entry, collective, dtype, channel, blocks, request };
                instructions.push(Instruction::Post(post));
            }
        }
    }
    Ok(instructions)
}

struct Groups<'a> {
    by_name: HashMap<Option<String>, usize>,
    schedule: &'a mut Schedule,
}

impl Groups<'_> {
    fn channel(&mut self, entry: &Entry) -> Result<Channel, &'static str> {
        let (name, ranks) = (entry.pg_id.as_ref().map(Value::to_string), self.schedule.ranks);
        let listed = entry.global_ranks.as_deref().filter(|members| !members.is_empty());
        let group = match (listed, self.by_name.get(&name)) {
            (Some(members), _) if members.iter().any(|&rank| rank >= ranks) => {
                return Err("has global_ranks that are not in the job");
            }
            (Some(members), _) => self.schedule.group(members),
            (None, _) if entry.pg_id.is_none() && entry.world_size.is_some_and(|n| n < ranks) => {
                return Err("runs on part of the job, but has no global_ranks to say which");
            }
            (None, Some(&group)) => group,
            (None, None) if entry.world_size.is_some_and(|members| members < ranks) => {
                return Err("runs on part of the job, but no init entry lists that group");
            }
            (None, None) => self.schedule.group(&(0..ranks).collect::<Vec<_>>()),
        };
        if name.is_some() || listed.is_none() {
            self.by_name.insert(name.clone(), group);
        }
        Ok(Channel::GroupId { group, name })
    }
}

/// Also checks that the fields which come with a type are there.
fn dtype(entry: &Entry, collective: Collective) -> Result<DType, String> {
    if collective == Collective::Barrier {
        return Ok(DType::UInt8);
    }
    let (Some(name), Some(_), Some(_)) = (&entry.dtype, entry.in_msg_size, entry.out_msg_size)
    else {
        return Err("needs in_msg_size, out_msg_size and dtype".into());
    };
    DType::from_benchmark_name(name).ok_or_else(|| format!("has the unknown dtype {name:.40}"))
}
