//! Points at the links and hosts that stand out.

use rankwise_schema::{Host, LinkMatrix};

use super::{BANDWIDTH_BYTES, Link, Placed};
use crate::statistics::Sorted;

/// A link stands out when it is this many times worse than the good links of its kind.
const SLOW_FACTOR: f64 = 3.0;
/// A network this many times narrower than shared memory is mentioned, even if it is so everywhere.
const NARROW_NETWORK_FACTOR: f64 = 50.0;
/// Cores of one host differ in latency by up to this much.
const LATENCY_SLACK_US: f64 = 2.0;

/// What good links achieve, within hosts and between them.
pub(super) struct GoodLinks {
    host_of: Vec<usize>,
    within: Option<Link>,
    between: Option<Link>,
}

impl GoodLinks {
    pub(super) fn new(links: &[Placed], hosts: &[Host]) -> Self {
        let mut host_of = vec![0; hosts.iter().map(|host| host.ranks.len()).sum()];
        for (index, host) in hosts.iter().enumerate() {
            host.ranks.iter().for_each(|&rank| host_of[rank] = index);
        }
        // The better quartile, not the median: one slow host of three spoils most links.
        let norm = |within: bool| {
            let of_kind = links.iter().filter(|([a, b], _)| (host_of[*a] == host_of[*b]) == within);
            let sorted = |figure: fn(&Placed) -> f64| Sorted::new(of_kind.clone().map(figure));
            Some(Link {
                latency_us: sorted(|link| link.1.latency_us)?.percentile(25.0),
                bandwidth_gbps: sorted(|link| link.1.bandwidth_gbps)?.percentile(75.0),
            })
        };
        Self { within: norm(true), between: norm(false), host_of }
    }

    pub(super) fn fault(&self, &([from, to], link): &Placed) -> Option<String> {
        let (norm, kind) = match self.host_of[from] == self.host_of[to] {
            true => (self.within?, "within a host"),
            false => (self.between?, "between hosts"),
        };
        let how = if link.bandwidth_gbps * SLOW_FACTOR < norm.bandwidth_gbps {
            format!("{:.3} GB/s against {:.3} GB/s", link.bandwidth_gbps, norm.bandwidth_gbps)
        } else if link.latency_us > norm.latency_us * SLOW_FACTOR + LATENCY_SLACK_US {
            format!("{:.1} µs against {:.1} µs", link.latency_us, norm.latency_us)
        } else {
            return None;
        };
        Some(format!("{how} for good links {kind}"))
    }
}

pub(super) fn summarise(links: &[Placed], hosts: &[Host]) -> LinkMatrix {
    let good_links = GoodLinks::new(links, hosts);
    let ranks = good_links.host_of.len();
    let mut matrix = LinkMatrix::default();
    matrix.bytes = BANDWIDTH_BYTES as u64;
    matrix.latency_us = vec![vec![None; ranks]; ranks];
    matrix.bandwidth_gbps = matrix.latency_us.clone();
    for &([from, to], link) in links {
        matrix.latency_us[from][to] = Some(link.latency_us);
        matrix.bandwidth_gbps[from][to] = Some(link.bandwidth_gbps);
    }
    let mut faults: Vec<_> =
        links.iter().filter_map(|link| Some((link.0, good_links.fault(link)?))).collect();
    matrix.slow_links = faults.iter().map(|fault| fault.0).collect();

    // With two hosts, a slow host and a slow link between them look the same.
    for (index, host) in hosts.iter().enumerate().filter(|_| hosts.len() > 2) {
        for (end, direction) in [(0, "to"), (1, "from")] {
            let crosses = |ends: &[usize; 2]| {
                good_links.host_of[ends[end]] == index && good_links.host_of[ends[1 - end]] != index
            };
            let slow = matrix.slow_links.iter().filter(|ends| crosses(ends)).count();
            if slow == host.ranks.len() * (ranks - host.ranks.len()) {
                let name = &host.name;
                matrix
                    .findings
                    .push(format!("host {name} is slow on every link {direction} other hosts"));
                faults.retain(|(ends, _)| !crosses(ends));
            }
        }
    }
    matrix.findings.extend(faults.into_iter().map(|([from, to], how)| {
        let [source, target] = [from, to].map(|rank| &hosts[good_links.host_of[rank]].name);
        format!("the link from rank {from} ({source}) to rank {to} ({target}) is slow: {how}")
    }));
    if let Some((within, between)) = good_links.within.zip(good_links.between)
        && between.bandwidth_gbps * NARROW_NETWORK_FACTOR < within.bandwidth_gbps
    {
        matrix.findings.push(format!(
            "the network is slow: good links carry {:.3} GB/s between hosts, and {:.1} GB/s within",
            between.bandwidth_gbps, within.bandwidth_gbps
        ));
    }
    matrix
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three hosts of two ranks, where crossing hosts costs ten times as much.
    fn cluster(slowdown: f64, is_slow: impl Fn(usize, usize) -> bool) -> LinkMatrix {
        let hosts = ["a", "b", "c"].into_iter().enumerate().map(|(index, name)| {
            let mut host = Host::default();
            (host.name, host.ranks) = (name.into(), vec![2 * index, 2 * index + 1]);
            host
        });
        let ends = (0..6).flat_map(|from| (0..6).map(move |to| [from, to]));
        let links = ends.filter(|[from, to]| from != to).map(|[from, to]| {
            let cost = if from / 2 == to / 2 { 1.0 } else { 10.0 };
            let cost = if is_slow(from, to) { slowdown * cost } else { cost };
            ([from, to], Link { latency_us: cost, bandwidth_gbps: 20.0 / cost })
        });
        summarise(&links.collect::<Vec<_>>(), &hosts.collect::<Vec<_>>())
    }

    #[test]
    fn a_network_slower_than_shared_memory_is_healthy() {
        assert_eq!(cluster(5.0, |_, _| false).findings, [""; 0]);
    }

    #[test]
    fn a_network_that_is_very_slow_everywhere_is_mentioned() {
        let matrix = cluster(10.0, |from, to| from / 2 != to / 2);
        assert!(matrix.slow_links.is_empty() && matrix.findings[0].starts_with("the network"));
    }

    #[test]
    fn one_slow_link_is_named() {
        let matrix = cluster(5.0, |from, to| (from, to) == (1, 4));
        assert_eq!(matrix.slow_links, [[1, 4]]);
        assert!(matrix.findings[0].starts_with("the link from rank 1 (a) to rank 4 (c) is slow"));
    }

    #[test]
    fn a_slow_host_is_named_once_for_each_direction() {
        let matrix = cluster(5.0, |from, to| (from / 2 == 1) != (to / 2 == 1));
        assert_eq!(matrix.slow_links.len(), 16);
        let expected =
            ["to", "from"].map(|it| format!("host b is slow on every link {it} other hosts"));
        assert_eq!(matrix.findings, expected);
    }
}
