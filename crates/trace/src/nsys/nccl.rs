//! What NCCL's own ranges say about its kernels: the communicator, the size and the peer.
//!
//! The values are in a range's binary payload, which `nsys export --include-blobs=true` keeps.

use rustc_hash::FxHashMap;

use super::database::{Cell, Database};
use crate::{CollectiveArgs, LoadErrorKind, Nanos, Span, ThreadId, TraceBuilder};

/// Four numbers: the domain, the schema, the payload's length, and one that is not needed.
const HEADER_BYTES: usize = 32;

/// By domain and schema, where each field lies.
pub(super) struct Payloads(FxHashMap<[u64; 2], Layout>);

#[derive(Default)]
struct Layout {
    communicator: Option<usize>,
    bytes: Option<usize>,
    partner: Option<usize>,
    ranks: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Payload {
    /// A hash that is the same on all its ranks.
    communicator: Option<u64>,
    bytes: Option<u64>,
    /// The root or the peer.
    partner: Option<u32>,
    /// The size of a communicator that is being made.
    ranks: Option<u32>,
}

impl Payloads {
    pub(super) fn read(database: &Database) -> Result<Self, LoadErrorKind> {
        let mut layouts = FxHashMap::<_, Layout>::default();
        let columns = ["domainId", "schemaId", "name", "offset"];
        database.scan(
            "NVTX_PAYLOAD_SCHEMA_ENTRIES",
            columns,
            |[domain, schema, name, offset]| {
                let layout =
                    layouts.entry([domain, schema].map(|id| id.number().unwrap_or(0))).or_default();
                let field = match name.text() {
                    Some("NCCL communicator ID") => &mut layout.communicator,
                    Some("Message size [bytes]") => &mut layout.bytes,
                    Some("Root" | "Peer rank") => &mut layout.partner,
                    Some("No. of ranks") => &mut layout.ranks,
                    _ => return,
                };
                // The first field has no offset.
                *field = Some(offset.number().unwrap_or(0));
            },
        )?;
        Ok(Self(layouts))
    }

    /// `None` unless the header names a schema that the file declares, and the length fits.
    pub(super) fn decode(&self, data: Cell<'_>) -> Option<Payload> {
        fn field<const N: usize>(bytes: &[u8], offset: Option<usize>) -> Option<[u8; N]> {
            bytes.get(offset?..)?.first_chunk().copied()
        }
        let (header, rest) = data.bytes()?.split_at_checked(HEADER_BYTES)?;
        let number = |offset| field(header, Some(offset)).map(u64::from_le_bytes);
        let layout = self.0.get(&[number(0)?, number(8)?])?;
        let payload = rest.get(..number(16)?.try_into().ok()?)?;
        Some(Payload {
            communicator: field(payload, layout.communicator).map(u64::from_le_bytes),
            bytes: field(payload, layout.bytes).map(u64::from_le_bytes),
            partner: field(payload, layout.partner).map(u32::from_le_bytes),
            ranks: field(payload, layout.ranks).map(u32::from_le_bytes),
        })
    }
}

struct Range {
    thread: ThreadId,
    span: Span,
    /// The collective's name and arguments; `None` for the end of a group.
    call: Option<(&'static str, Payload)>,
}

/// One process's calls to NCCL. Add all ranges before the first launch.
#[derive(Default)]
pub(super) struct NcclCalls {
    ranges: Vec<Range>,
    is_sorted: bool,
    sizes: FxHashMap<u64, u32>,
    /// By correlation id, the index of the range around a launch.
    launches: FxHashMap<i64, usize>,
    /// The indexes of the ranges that launched something.
    launching: std::collections::BTreeSet<usize>,
}

impl NcclCalls {
    pub(super) fn add_range(
        &mut self,
        name: &str,
        thread: ThreadId,
        span: Span,
        payload: Option<Payload>,
    ) {
        self.sizes.extend(payload.and_then(|payload| payload.communicator.zip(payload.ranks)));
        let operation = match name {
            "ncclGroupEnd" => return self.ranges.push(Range { thread, span, call: None }),
            "ncclAllReduce" => "allreduce",
            "ncclAllGather" => "allgather",
            "ncclReduceScatter" => "_reduce_scatter_base",
            "ncclBroadcast" => "broadcast",
            "ncclReduce" => "reduce",
            "ncclSend" => "send",
            "ncclRecv" => "recv",
            _ => return,
        };
        self.ranges.extend(payload.map(|it| Range { thread, span, call: Some((operation, it)) }));
    }

    pub(super) fn add_launch(&mut self, correlation: Option<i64>, thread: ThreadId, span: Span) {
        let order = |thread: ThreadId, start: Nanos| (thread, start);
        if !std::mem::replace(&mut self.is_sorted, true) {
            self.ranges.sort_by_key(|range| order(range.thread, range.span.start));
        }
        let begun =
            |range: &Range| order(range.thread, range.span.start) <= order(thread, span.start);
        let latest = self.ranges.partition_point(begun).checked_sub(1);
        let around = latest.filter(|&index| {
            self.ranges[index].thread == thread && self.ranges[index].span.contains(span)
        });
        self.launches.extend(correlation.zip(around));
        self.launching.extend(around);
    }

    /// The arguments of the kernel with this launch.
    pub(super) fn arguments(
        &self,
        launch: i64,
        builder: &mut TraceBuilder,
    ) -> Option<CollectiveArgs> {
        let index = *self.launches.get(&launch)?;
        let range = &self.ranges[index];
        // Calls within a group launch nothing themselves. Their one kernel comes at the group's end.
        let grouped = (0..index).rev().map_while(|earlier| {
            let is_waiting =
                self.ranges[earlier].thread == range.thread && !self.launching.contains(&earlier);
            self.ranges[earlier].call.filter(|_| is_waiting)
        });
        let calls: Vec<_> = range.call.map_or_else(|| grouped.collect(), |call| vec![call]);
        let &(operation, first) = calls.first()?;

        let mut arguments = CollectiveArgs::default();
        if calls.iter().all(|(_, call)| call.communicator == first.communicator) {
            let communicator = first.communicator;
            arguments.group_name = communicator.map(|id| builder.text(&format!("{id:#x}")));
            arguments.group_size = communicator.and_then(|id| self.sizes.get(&id).copied());
        }
        if calls.iter().all(|&(other, call)| (other, call.partner) == (operation, first.partner)) {
            let bytes = calls.iter().try_fold(0_u64, |sum, (_, call)| sum.checked_add(call.bytes?));
            arguments.name = Some(builder.text(operation));
            arguments.dtype = Some(builder.text("Byte"));
            arguments.rank = first.partner;
            // NCCL gives the size of one rank's part.
            arguments.in_elements = bytes.filter(|_| operation != "reduce_scatter");
            arguments.out_elements = bytes.filter(|_| operation != "allgather");
        }
        Some(arguments)
    }
}
