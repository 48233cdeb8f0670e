//! Naming the hosts in the refusal of a policy.

use mad_wire::Guid;
use sm_api::Refusal;
use sm_core::Snapshot;

use crate::tenancy::Inventory;

/// Puts a port's name in each note that has only `port GUID`, as that of a clash between two partitions does.
///
/// Those notes come from the parser, which knows no fabric. An `inventory` also names the ports that are down.
pub fn name_ports(mut refusal: Refusal, snapshot: &Snapshot, inventory: Option<&Inventory>) -> Refusal {
    for note in &mut refusal.notes {
        let Some(guid) = port_in(&note.message) else { continue };
        let label = match snapshot.by_guid(guid) {
            Some(id) => Some(snapshot.fabric.label(id)),
            None => inventory.and_then(|inventory| inventory.0.get(&guid)).map(|adapter| adapter.label()),
        };
        let Some(label) = label else { continue };
        for text in [&mut note.message, &mut note.rendered] {
            *text = text.replacen(&format!("port {guid}"), &format!("{label} ({guid})"), 1);
        }
    }
    refusal
}

fn port_in(message: &str) -> Option<Guid> {
    let (_, rest) = message.split_once("port 0x")?;
    rest.get(..16)?.parse().ok()
}
