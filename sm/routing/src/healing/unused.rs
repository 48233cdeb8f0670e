//! The entries of LIDs that no port holds. They are kept, so that a host that returns finds its routes in place.

use crate::Lft;
use crate::graph::Graph;
use crate::lft::NO_ROUTE;

/// Clears one entry of each forwarding loop that an unused LID has. Hosts go on sending to a port that has gone, and
/// those packets would go round for ever.
pub(super) fn break_loops(graph: &Graph, tables: &mut [Lft]) {
    let length = tables.iter().map(|table| table.len()).min().unwrap_or(0);
    // For each switch, the switch from which the walk started that passed it.
    let mut passed_from: Vec<Option<u32>> = vec![None; graph.len()];
    for lid in (0..length).filter(|&lid| graph.destination(lid).is_none()) {
        passed_from.fill(None);
        for start in graph.switches() {
            let mut at = start;
            while passed_from[at as usize].is_none() {
                passed_from[at as usize] = Some(start);
                let Some(next) = graph.peer(at, tables[at as usize][lid]) else { break };
                if passed_from[next as usize] == Some(start) {
                    tables[at as usize].set(lid, NO_ROUTE);
                }
                at = next;
            }
        }
    }
}
