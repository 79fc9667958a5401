//! What a rank knows about the machine under it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rankwise_schema::Host;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Machine {
    pub(crate) host: Host,
    /// Names the running kernel: ranks with the same one draw on the same memory.
    pub(crate) boot_id: String,
    /// Ranks in different network namespaces reach each other as separate hosts do.
    network: u64,
    /// The memory that can still be taken, if the system says.
    pub(crate) available_bytes: Option<u64>,
}

impl Machine {
    pub(crate) fn here() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let (processors, memory) = (read("/proc/cpuinfo"), read("/proc/meminfo"));
        let uname = rustix::system::uname();
        let system = [uname.sysname(), uname.release(), uname.machine()];

        let mut host = Host::default();
        host.name = uname.nodename().to_string_lossy().into_owned();
        host.cpu = field(&processors, "model name").unwrap_or(std::env::consts::ARCH).into();
        host.cores = processors.lines().filter(|line| line.starts_with("processor")).count();
        host.memory_bytes = size_field(&memory, "MemTotal").unwrap_or(0);
        host.system = system.map(|part| part.to_string_lossy()).join(" ");
        let available = size_field(&memory, "MemAvailable");
        Self {
            host,
            boot_id: read("/proc/sys/kernel/random/boot_id"),
            network: fs::metadata("/proc/self/ns/net").map_or(0, |namespace| namespace.ino()),
            available_bytes: available.into_iter().chain(cgroup_limit()).min(),
        }
    }

    fn shares_host_with(&self, other: &Self) -> bool {
        (&self.boot_id, self.network, &self.host.name)
            == (&other.boot_id, other.network, &other.host.name)
    }
}

/// Groups the ranks, given each one's machine, into hosts with distinct names.
pub(crate) fn hosts(machines: &[Machine]) -> Vec<Host> {
    let mut hosts: Vec<Host> = Vec::new();
    for (rank, machine) in machines.iter().enumerate() {
        let first_on = |host: &Host| &machines[host.ranks[0]];
        if let Some(host) = hosts.iter_mut().find(|host| first_on(host).shares_host_with(machine)) {
            host.ranks.push(rank);
            continue;
        }
        let mut host = machine.host.clone();
        let namesakes = hosts.iter().filter(|other| first_on(other).host.name == host.name).count();
        if namesakes > 0 {
            host.name = format!("{}#{}", host.name, namesakes + 1);
        }
        host.ranks = vec![rank];
        hosts.push(host);
    }
    hosts
}

/// The memory that this process holds now.
pub(crate) fn resident_bytes() -> Option<u64> {
    size_field(&fs::read_to_string("/proc/self/status").ok()?, "VmRSS")
}

/// A `name: 12 kB` line, in bytes.
fn size_field(text: &str, name: &str) -> Option<u64> {
    Some(field(text, name)?.strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}

/// The value of the first `name: value` line.
fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}

/// The tightest memory limit that a container or a scheduler has set on this process.
fn cgroup_limit() -> Option<u64> {
    let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
    let limits = membership.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit = |group: &Path| {
            fs::read_to_string(Path::new(root).join(group).join(file)).ok()?.trim().parse().ok()
        };
        Path::new(path).ancestors().filter_map(limit).min()
    });
    limits.min()
}
