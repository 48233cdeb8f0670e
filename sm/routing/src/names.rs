//! The order in which a scheduler gives out hosts.

use std::cmp::Ordering;

use crate::graph::{Destination, Graph};
use crate::{Endpoint, EndpointKind, Topology};

impl Graph {
    /// The base LID of each host, in the natural order of their names: `node2` comes before `node10`, and a server's
    /// `mlx5_2` before its `mlx5_10`. Hosts that share a name, as all do that still have the factory's, are in the
    /// order of their switches' names and then of their ports. An order that the site asks for comes before all that.
    pub fn hosts_by_name(&self, topology: &Topology) -> Vec<Destination> {
        let switch_rank = switch_ranks(topology);
        let place = |host: &Endpoint| (switch_rank[host.switch as usize], host.port);
        let mut hosts: Vec<&Endpoint> = topology.endpoints.iter().filter(|e| e.kind == EndpointKind::Host).collect();
        hosts.sort_by(|a, b| natural_order(&a.name, &b.name).then_with(|| place(a).cmp(&place(b))));
        let mut hosts: Vec<Destination> = hosts
            .iter()
            .filter_map(|host| self.destination(host.lid.index()))
            .filter(|destination| destination.is_host)
            .collect();
        self.sort_as_asked(&mut hosts);
        hosts
    }
}

/// Each switch's place in the natural order of their names, and among equal names in that of their GUIDs.
pub(crate) fn switch_ranks(topology: &Topology) -> Vec<u32> {
    let mut names = vec![""; topology.switches.len()];
    for endpoint in topology.endpoints.iter() {
        if endpoint.kind == EndpointKind::Switch {
            names[endpoint.switch as usize] = &endpoint.name;
        }
    }
    let mut switches: Vec<usize> = (0..names.len()).collect();
    switches.sort_by(|&a, &b| natural_order(names[a], names[b]));
    let mut ranks = vec![0; names.len()];
    for (rank, switch) in (0..).zip(switches) {
        ranks[switch] = rank;
    }
    ranks
}

/// Compares byte by byte, except that a run of digits counts as the number that it spells.
pub fn natural_order(a: &str, b: &str) -> Ordering {
    let mut a = a.as_bytes();
    let mut b = b.as_bytes();
    while let (Some(first_a), Some(first_b)) = (a.first(), b.first()) {
        let order;
        if first_a.is_ascii_digit() && first_b.is_ascii_digit() {
            let number_a = take_number(&mut a);
            let number_b = take_number(&mut b);
            order = number_a.len().cmp(&number_b.len()).then_with(|| number_a.cmp(number_b));
        } else {
            order = first_a.cmp(first_b);
            a = &a[1..];
            b = &b[1..];
        }
        if order.is_ne() {
            return order;
        }
    }
    a.len().cmp(&b.len())
}

/// Removes the digits at the start of `text`, and gives them without their leading zeros.
fn take_number<'a>(text: &mut &'a [u8]) -> &'a [u8] {
    let (digits, rest) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    *text = rest;
    &digits[digits.iter().take_while(|&&digit| digit == b'0').count()..]
}

#[cfg(test)]
mod tests {
    use super::natural_order;

    #[test]
    fn numbers_in_names_count_by_their_value() {
        let huge = "node100000000000000000000000";
        let names = ["", "gpu2 mlx5_2", "gpu2 mlx5_10", "gpu10 mlx5_0", "node", "node0", "node2", "node010", huge];
        for (at, earlier) in names.iter().enumerate() {
            for later in &names[at + 1..] {
                assert!(natural_order(earlier, later).is_lt() && natural_order(later, earlier).is_gt(), "{later}");
            }
        }
        assert!(natural_order("node007", "node7").is_eq());
    }
}
