//! A loaded trace.

mod collective;
mod column;
mod device;
mod host;
mod info;
mod inputs;
mod lists;
mod memory;
mod shapes;
mod strings;
mod time;

pub use collective::CollectiveArgs;
pub(crate) use collective::SHORTENED_LIST;
pub(crate) use column::{CollectiveId, HostArgsId, MaybeInt, ScalarId, TypesId, ValuesId};
pub use column::{
    Column, DeviceId, FrameId, HostId, Id, IdRange, ListId, PropertiesId, ShapesId, StrId,
    StreamId, ThreadId,
};
pub use device::{
    CounterRange, DeviceAnnotation, DeviceEvents, DeviceKind, KernelProperties, Stream, SyncEvent,
    SyncKind,
};
pub(crate) use host::HostArgs;
pub use host::{HostEvents, HostKind, PythonFrames, Thread};
pub use info::{DeviceProperties, Distributed, Info, ProcessGroup};
use inputs::InputTables;
pub use inputs::{Argument, Inputs, Scalar};
use lists::Lists;
pub use memory::{MemoryDevice, MemoryEvent};
pub(crate) use shapes::ShapesWriter;
pub use shapes::{Shapes, Tensors};
pub use strings::Strings;
pub use time::{Nanos, Span};

use crate::warning::counted;
use crate::{Warning, WarningKind};

/// The events of one profiling window of one process. Most files hold just one.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Trace {
    /// What the file says about its process.
    pub info: Info,
    /// The texts that the tables refer to.
    pub strings: Strings,
    /// The host threads.
    pub threads: Column<ThreadId, Thread>,
    /// Steps, annotations, operators and runtime calls.
    pub host: HostEvents,
    /// The distinct shapes of host events' inputs.
    pub shapes: Column<ShapesId, Shapes>,
    /// Python calls; empty without `with_stack`.
    pub python: PythonFrames,
    /// The streams of all devices.
    pub streams: Column<StreamId, Stream>,
    /// Kernels, copies and fills.
    pub device: DeviceEvents,
    /// The number of kernels, copies and fills that were left out for their impossible times.
    pub lost_work: u64,
    /// The distinct launch properties of kernels.
    pub kernel_properties: Column<PropertiesId, KernelProperties>,
    /// Annotations on device rows, in start order.
    pub device_annotations: Vec<DeviceAnnotation>,
    /// Records of waiting, in start order.
    pub syncs: Vec<SyncEvent>,
    /// Hardware counters, in the order of the file.
    pub counter_ranges: Vec<CounterRange>,
    /// Allocations and frees, in time order.
    pub memory: Vec<MemoryEvent>,
    /// What was repaired, left out or looks wrong: at most one of each kind.
    pub warnings: Vec<Warning>,
    pub(crate) input_tables: InputTables,
    pub(crate) integer_lists: Lists<ListId, u64>,
}

impl Trace {
    /// The name of a host event.
    #[inline]
    pub fn host_name(&self, id: HostId) -> &str {
        &self.strings[self.host.name[id]]
    }

    /// The name of a kernel, copy or fill.
    #[inline]
    pub fn device_name(&self, id: DeviceId) -> &str {
        &self.strings[self.device.name[id]]
    }

    /// The name of a Python frame.
    #[inline]
    pub fn frame_name(&self, id: FrameId) -> &str {
        &self.strings[self.python.name[id]]
    }

    /// The numbers of the devices that did work, ascending.
    pub fn devices_used(&self) -> Vec<i64> {
        let used = self.streams.values().iter().filter(|stream| !stream.events.is_empty());
        let mut devices: Vec<i64> = used.map(|stream| stream.device).collect();
        devices.sort_unstable();
        devices.dedup();
        devices
    }

    /// From the first start to the last end of host events and device work; `None` if there are none.
    pub fn span(&self) -> Option<Span> {
        let host = self.host.ids().map(|id| self.host.span(id));
        host.chain(self.device.ids().map(|id| self.device.span(id))).reduce(Span::hull)
    }

    /// Gives earlier ends to device work that cannot have lasted as long as the file says, with a warning.
    pub fn shorten_work(&mut self, ends: &[(DeviceId, Nanos)]) {
        ends.iter().for_each(|&(id, end)| self.device.end[id] = end);
        self.warn_of_shortened(ends.len() as u64, "device event");
    }

    pub(crate) fn warn_of_shortened(&mut self, count: u64, noun: &str) {
        const KIND: WarningKind = WarningKind::ImpossibleTimes;
        if count == 0 {
            return;
        }
        let events = counted(count, noun);
        let message = format!("Shortened {events} that cannot have lasted as long as recorded.");
        if let Some(known) = self.warnings.iter_mut().find(|warning| warning.kind == KIND) {
            known.count += count;
            known.message = format!("{} {message}", known.message);
        } else {
            self.warnings.push(Warning { kind: KIND, count, message });
            self.warnings.sort_by_key(|warning| warning.kind);
        }
    }

    /// Whether the file was cut short. Device events come late in a file, so their absence from a
    /// partial trace does not mean that the device was idle.
    pub fn is_partial(&self) -> bool {
        self.warnings.iter().any(|warning| warning.kind == WarningKind::PartialTrace)
    }
}
