//! Which ports of a preview must not be shown as their whole server.

use rsm_text::printable;
use rustc_hash::FxHashMap;
use sm_api::{MemberChange, Preview};
use sm_core::fabric::{Fabric, PortId};

use crate::tenancy::Inventory;

fn first_word(name: &str) -> &str {
    name.split_whitespace().next().unwrap_or_default()
}

/// A preview is shown by server. This gives a label of its own to each port for which that would mislead: one that
/// changes without the rest of its server, and one whose own name is not trusted.
pub fn label_single_ports(preview: &mut Preview, fabric: &Fabric, inventory: &Inventory) {
    let find = |member: &MemberChange| {
        let id = PortId::new(member.port.guid, member.port.port);
        inventory.0.get_key_value(&fabric.port(id)?.guid).map(|(guid, adapter)| (id, *guid, adapter))
    };
    let server_of = |member: &MemberChange| find(member).and_then(|(_, _, adapter)| adapter.server());
    let members = preview.partitions.iter().flat_map(|partition| &partition.members);
    // How many ports each of these servers has.
    let mut sizes: FxHashMap<&str, usize> = members.filter_map(|member| Some((server_of(member)?, 0))).collect();
    for adapter in inventory.0.values().filter(|adapter| !adapter.is_replaced) {
        if let Some(size) = sizes.get_mut(first_word(&adapter.name)) {
            *size += 1;
        }
    }
    for partition in &mut preview.partitions {
        let group = |member: &MemberChange| Some((server_of(member)?, member.before, member.after));
        let mut changing = std::collections::BTreeMap::<_, usize>::new();
        for key in partition.members.iter().filter_map(group) {
            *changing.entry(key).or_default() += 1;
        }
        for member in &mut partition.members {
            let Some((id, guid, adapter)) = find(member) else { continue };
            let is_part = group(member).is_some_and(|key| changing.get(&key) < sizes.get(key.0));
            let said = fabric.node(id.node).map_or("", |node| node.name.trim());
            if adapter.is_new {
                member.adapter = Some(format!("{guid} (which calls itself {})", printable(said)));
            } else if first_word(said) != first_word(&adapter.name) {
                member.adapter = Some(format!("{} ({guid}, which calls itself {})", adapter.label(), printable(said)));
            } else if is_part {
                member.adapter = Some(adapter.label());
            }
        }
    }
}
