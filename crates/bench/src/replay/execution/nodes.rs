//! Finds the communication among an execution trace's nodes, in the layouts of schemas 1.0.1 to 1.1.1.

use std::collections::{HashMap, HashSet};

use rankwise_schema::{Collective, DType, bare_name};
use serde::Deserialize;
use serde_json::Value;

const DESCRIBED: &str = "record_param_comms";
const OPERATOR: &str = "c10d::";
/// The operators of DTensor and compiled code, which take their group by name.
const FUNCTIONAL: &str = "_c10d_functional::";
const GROUPS: &str = "## process_group:init ##";
/// How far a call may lie below another and still be known as part of it.
const DEEPEST_NESTING: usize = 8;

#[derive(Deserialize)]
#[serde(expecting = "an execution trace")]
pub(super) struct File {
    nodes: Vec<Node>,
}

/// Only nodes of communication keep their arguments, so that memory does not grow with the model's.
#[derive(Deserialize)]
#[serde(from = "Written")]
struct Node {
    id: u64,
    parent: u64,
    written: Option<Box<Written>>,
}

#[derive(Deserialize)]
struct Written {
    id: u64,
    name: String,
    #[serde(alias = "ctrl_deps")]
    parent: u64,
    #[serde(default)]
    inputs: Value,
    #[serde(default)]
    outputs: Value,
    #[serde(default)]
    input_types: Value,
    #[serde(default)]
    op_schema: String,
    #[serde(default)]
    attrs: Vec<Value>,
}

impl From<Written> for Node {
    fn from(node: Written) -> Self {
        let is_kept = [DESCRIBED, GROUPS].contains(&&*node.name)
            || [OPERATOR, FUNCTIONAL].iter().any(|start| node.name.starts_with(start));
        Self { id: node.id, parent: node.parent, written: is_kept.then(|| Box::new(node)) }
    }
}

/// A process group, as the trace lists it at its start.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct ListedGroup {
    #[serde(alias = "pg_id")]
    pub(super) pg_name: Value,
    /// Empty for all ranks.
    #[serde(default)]
    pub(super) ranks: Vec<usize>,
    pub(super) group_size: usize,
}

impl ListedGroup {
    pub(super) fn members(&self, ranks: usize) -> Vec<usize> {
        if self.ranks.is_empty() { (0..ranks).collect() } else { self.ranks.clone() }
    }
}

/// One rank's side of a call, or its wait for one.
#[derive(Clone, Debug, Default)]
pub(super) struct Call {
    pub(super) name: String,
    /// `None` if the node does not say. Old schemas give an address, which differs between ranks.
    pub(super) group: Option<String>,
    /// The group that a functional collective around it names.
    pub(super) named_group: Option<String>,
    /// The group's first rank, stride and size.
    pub(super) layout: Option<[usize; 3]>,
    pub(super) sequence: Option<String>,
    /// Within the group: the root, or a message's peer. In other calls it is the caller, if known.
    pub(super) rank: Option<usize>,
    /// `None` for a type that cannot be replayed. The sizes are then in bytes, not elements.
    pub(super) dtype: Option<DType>,
    /// The input and the output.
    pub(super) sizes: [u64; 2],
    /// How many tensors the input is made of.
    pub(super) parts: usize,
    pub(super) splits: [Vec<u64>; 2],
}

impl File {
    /// The groups, and the calls in the order in which they began.
    pub(super) fn communication(mut self) -> Result<(Vec<ListedGroup>, Vec<Call>), String> {
        self.nodes.sort_by_key(|node| node.id);
        let by_id: HashMap<u64, &Node> = self.nodes.iter().map(|node| (node.id, node)).collect();
        let around = |node: &Written| {
            let parent =
                |node: &&Node| by_id.get(&node.parent).copied().filter(|it| it.id != node.id);
            let ancestors = std::iter::successors(parent(&by_id[&node.id]), parent);
            ancestors.take(DEEPEST_NESTING).filter_map(|it| it.written.as_deref())
        };
        let is_call = |node: &&Written| node.name != GROUPS && !node.name.starts_with(FUNCTIONAL);
        let above = |node: &Written| around(node).filter(is_call).collect::<Vec<_>>();
        let kept = || self.nodes.iter().filter_map(|node| node.written.as_deref());
        // NCCL describes a call below its operator. Gloo does not, so there the operator must do.
        let described: HashSet<u64> = (kept().filter(|node| node.name == DESCRIBED))
            .filter(|node| node.described().is_none_or(|call| call.collective().is_some()))
            .flat_map(|node| above(node).into_iter().map(|operator| operator.id))
            .collect();

        let (mut groups, mut calls) = (Vec::new(), Vec::new());
        for node in kept() {
            let call = match &*node.name {
                GROUPS => {
                    groups.extend(node.groups());
                    continue;
                }
                name if name.starts_with(FUNCTIONAL) => continue,
                DESCRIBED if above(node).iter().any(|it| it.name == DESCRIBED) => continue,
                DESCRIBED => node.described(),
                _ if described.contains(&node.id) => continue,
                _ if above(node).iter().any(|outer| node.is_part_of(outer)) => continue,
                _ => node.operator().map(|call| Call {
                    named_group: around(node).find_map(Written::group_name),
                    ..call
                }),
            };
            calls.push(call.ok_or_else(|| {
                format!("node {} ({:.40}) lacks the arguments of a call", node.id, node.name)
            })?);
        }
        Ok((groups, calls))
    }
}

impl Call {
    pub(super) fn collective(&self) -> Option<Collective> {
        match bare_name(&self.name).as_str() {
            "monitoredbarrier" | "allreducebarrier" => Some(Collective::Barrier),
            name => Collective::from_name(name),
        }
    }
}

impl Written {
    /// Whether this operator is no call of its own. That it lies below `outer` does not show that:
    /// a call that is made while another is in flight is often recorded there.
    fn is_part_of(&self, outer: &Self) -> bool {
        let is_redispatch = (&self.name, self.arguments()) == (&outer.name, outer.arguments());
        outer.name == DESCRIBED
            || (is_redispatch && !self.is_message())
            || self.operator().is_none_or(|call| call.collective().is_none())
    }

    fn is_message(&self) -> bool {
        let name = self.name.strip_prefix(OPERATOR).unwrap_or_default();
        name.starts_with("send") || name.starts_with("recv")
    }

    fn arguments(&self) -> &[Value] {
        self.inputs.get("values").unwrap_or(&self.inputs).as_array().map_or(&[], Vec::as_slice)
    }

    /// The list may have been cut short, so each group is read on its own.
    fn groups(&self) -> impl Iterator<Item = ListedGroup> {
        let text = self.arguments().first().and_then(Value::as_str).unwrap_or_default();
        let group = |part: &str| serde_json::from_str(&part[part.find('{')?..]).ok();
        text.split_inclusive('}').filter_map(group)
    }

    /// The arguments lie around the name: a wait has no tensor before it, and old schemas end early.
    fn described(&self) -> Option<Call> {
        let arguments = self.arguments();
        let is_name = |value: &Value| value.as_str().is_some_and(|text| !text.starts_with('<'));
        let at = arguments.iter().rposition(is_name).filter(|&at| at >= 3)?;
        let after = |offset: usize| arguments.get(at + offset).unwrap_or(&Value::Null);
        let group = &arguments[at - 2];
        let layout = [3, 4, 5].map(|offset| number(after(offset)));
        let call = Call {
            name: arguments[at].as_str()?.into(),
            group: Some(text(group.get(0).unwrap_or(group))).filter(|name| !name.is_empty()),
            layout: (|| Some([layout[0]?, layout[1]?, layout[2]?]))(),
            sequence: Some(arguments[at - 3].to_string()),
            rank: number(&arguments[at - 1]),
            ..Call::default()
        };
        let input = if at > 3 { &arguments[0] } else { &Value::Null };
        let output = self.outputs.get("values").unwrap_or(&self.outputs);
        Some(self.sized(call, [input, output], [after(1), after(2)]))
    }

    /// The operator's schema names its arguments, whose order differs between operators and releases.
    fn named_arguments(&self) -> Option<Vec<(&str, &Value)>> {
        let attribute = self.attrs.iter().find(|attribute| attribute["name"] == "op_schema");
        let schema = attribute.and_then(|it| it["value"].as_str()).unwrap_or(&self.op_schema);
        let parameters = schema.split_once('(')?.1.split(") ->").next()?.split(", ");
        let names = parameters.filter_map(|it| it.split('=').next()?.rsplit(' ').next());
        Some(names.zip(self.arguments()).collect())
    }

    fn group_name(&self) -> Option<String> {
        let (_, name) =
            self.named_arguments()?.into_iter().find(|(name, _)| *name == "group_name")?;
        name.as_str().map(String::from)
    }

    fn operator(&self) -> Option<Call> {
        let named = self.named_arguments()?;
        let find = |starts: &[&str]| {
            let fits = |name: &str| starts.iter().any(|start| name.starts_with(start));
            named.iter().find(|(name, _)| fits(name)).map_or(&Value::Null, |found| found.1)
        };
        let call = Call {
            name: self.name.strip_prefix(OPERATOR)?.into(),
            rank: number(find(&["root_rank", "dst", "src"])),
            ..Call::default()
        };
        let buffers = [find(&["input", "tensor"]), find(&["output", "tensor"])];
        Some(self.sized(call, buffers, [find(&["input_split"]), find(&["output_split"])]))
    }

    fn sized(&self, mut call: Call, buffers: [&Value; 2], splits: [&Value; 2]) -> Call {
        let types = self.inputs.get("types").unwrap_or(&self.input_types).to_string();
        let name = types.split_once("Tensor(").and_then(|(_, rest)| rest.split(')').next());
        call.dtype = name.and_then(DType::from_name);
        for side in 0..2 {
            let mut parts = Vec::new();
            tensor_sizes(buffers[side], call.dtype.is_none(), &mut parts);
            let size = total(&parts);
            call.sizes[side] = size;
            if side == 0 {
                call.parts = parts.len();
            }
            if call.collective() == Some(Collective::AllToAll) {
                let listed = splits[side].as_array().into_iter().flatten();
                let listed: Vec<u64> = listed.filter_map(Value::as_u64).collect();
                // Splits count the rows of a tensor, not its elements.
                let row = size.checked_div(total(&listed)).unwrap_or(0);
                call.splits[side] = match parts.len() {
                    0 | 1 => listed.iter().map(|rows| rows * row).collect(),
                    _ => parts,
                };
            }
        }
        call
    }
}

/// A tensor is `[id, storage, offset, elements, bytes per element, device]`, and lists nest.
fn tensor_sizes(value: &Value, in_bytes: bool, sizes: &mut Vec<u64>) {
    match value.as_array().map_or(&[][..], Vec::as_slice) {
        [_, _, _, Value::Number(elements), Value::Number(width), ..] => {
            let width = if in_bytes { width.as_u64().unwrap_or(1) } else { 1 };
            sizes.push(elements.as_u64().unwrap_or(0).saturating_mul(width));
        }
        items => items.iter().for_each(|item| tensor_sizes(item, in_bytes, sizes)),
    }
}

fn total(sizes: &[u64]) -> u64 {
    sizes.iter().fold(0, |sum, &size| sum.saturating_add(size))
}

fn number(value: &Value) -> Option<usize> {
    value.as_u64().map(|number| number as usize)
}

/// A name, which may be written as a number.
pub(super) fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
