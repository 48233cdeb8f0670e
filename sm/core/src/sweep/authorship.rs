//! Telling rsm's own forwarding tables from another manager's, after a restart or a failover.
//!
//! Only its own are improved. Nothing on a switch says who wrote its table, so the master saves a checksum of each one.
//! Adopted tables are rsm's if every switch's checksum is among the saved ones. Any doubt makes them another manager's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mad_wire::{Guid, PortNum};
use sm_routing::{Author, Engine, Lft, Routing};

use super::{Action, Reconciler};
use crate::fabric::Fabric;
use crate::plan::{Plan, RoutingNote};

#[derive(Default)]
pub(super) struct Authorship {
    /// The checksums of rsm's own tables, as they are in the saved state.
    pub checksums: BTreeSet<u64>,
    /// The tables that were last summed, so that only those that have changed are summed again.
    summed: BTreeMap<Guid, (Lft, u64)>,
}

/// The entries up to the last route. How many blank ones follow depends on LinearFDBTop.
fn used_part(table: &[u8]) -> &[u8] {
    let last = table.iter().rposition(|&port| port != PortNum::NONE.0);
    &table[..last.map_or(0, |last| last + 1)]
}

/// The checksum of one switch's LFT. It is stored, so it has to be the same in every release and on every machine.
fn checksum(switch: Guid, table: &[u8]) -> u64 {
    let mix = |sum: u64, word: u64| {
        let product = (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        product ^ (product >> 32)
    };
    let entries = used_part(table);
    let mut sum = mix(mix(0, switch.0), entries.len() as u64);
    let (words, rest) = entries.as_chunks::<8>();
    for &word in words {
        sum = mix(sum, u64::from_le_bytes(word));
    }
    for &port in rest {
        sum = mix(sum, port.into());
    }
    sum
}

impl Reconciler {
    /// The checksums of the tables that rsm has left on the switches. It is empty if they are not rsm's.
    pub fn own_tables(&self) -> &BTreeSet<u64> {
        &self.authorship.checksums
    }

    /// Has the checksums saved, once `routing` has been written.
    pub(super) fn record_own_tables(&mut self, routing: &Routing) {
        let earlier = std::mem::take(&mut self.authorship.summed);
        // Tables from a file are the administrator's.
        if routing.author() == Author::Rsm && routing.engine() != Engine::File {
            for (switch, table) in routing.topology().switches.iter().zip(routing.tables()) {
                let sum = match earlier.get(&switch.guid) {
                    Some((summed, sum)) if Lft::ptr_eq(summed, table) => *sum,
                    _ => checksum(switch.guid, &table.to_vec()),
                };
                self.authorship.summed.insert(switch.guid, (table.clone(), sum));
            }
        }
        let checksums: BTreeSet<u64> = self.authorship.summed.values().map(|(_, sum)| *sum).collect();
        if checksums != self.authorship.checksums {
            self.authorship.checksums = checksums;
            self.actions.push_back(Action::SaveOwnTables);
        }
    }

    /// Marks the routes of a plan as rsm's, if it has adopted tables that rsm wrote. None of it has been written yet.
    pub(super) fn recognise_own_tables(&self, mut plan: Arc<Plan>) -> Arc<Plan> {
        let has_adopted = plan.routing_notes.iter().any(|note| matches!(note, RoutingNote::Adopted { .. }));
        if has_adopted && are_own_tables(&self.admitted_fabric(), &self.authorship.checksums) {
            let routing = &mut Arc::make_mut(&mut plan).routing;
            *routing = routing.take().map(|adopted| Arc::new(Arc::unwrap_or_clone(adopted).with_author(Author::Rsm)));
        }
        plan
    }
}

/// Whether the switches' tables are those of the saved `checksums`. A switch that is new or has rebooted holds no
/// routes, and says nothing either way.
pub fn are_own_tables(fabric: &Fabric, checksums: &BTreeSet<u64>) -> bool {
    let mut has_own = false;
    for (node, switch) in fabric.switches() {
        let table = switch.lft.to_vec();
        if used_part(&table).is_empty() {
            continue;
        }
        if !checksums.contains(&checksum(node.guid(), &table)) {
            return false;
        }
        has_own = true;
    }
    has_own
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checksum_covers_the_switch_and_each_route_but_not_the_blank_end() {
        let table: Vec<u8> = (1..=21).collect();
        let sum = checksum(Guid(7), &table);
        assert_eq!(checksum(Guid(7), &[&table[..], &[PortNum::NONE.0; 43]].concat()), sum);
        assert_ne!(checksum(Guid(8), &table), sum);
        for lid in 0..table.len() {
            let mut changed = table.clone();
            changed[lid] += 1;
            assert_ne!(checksum(Guid(7), &changed), sum);
        }
    }
}
