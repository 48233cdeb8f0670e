//! The record of changes to the partitions.

use mad_wire::Guid;
use sm_api::{History, PolicyChange, RecordedMember};

use crate::control::queues::Caller;
use crate::control::{Answer, Control, Handles, json};

impl Control {
    pub async fn history(&self, caller: Caller, last: usize, about: Option<String>) -> Answer {
        let handles = self.handles.clone();
        self.queues.listing.run(caller, move || json(history(&handles, last, about.as_deref()))).await
    }
}

fn history(handles: &Handles, last: usize, about: Option<&str>) -> History {
    let snapshot = handles.published.snapshot();
    let shared = handles.settings.shared();
    let local_policy = shared.local_policy();
    let managers = shared.managers();
    let inventory = handles.tenancy.inventory(&snapshot);
    let mut changes = Vec::new();
    for change in local_policy.history.changes() {
        let mut change = change.clone();
        let on_fabric = snapshot.by_guid(change.manager_guid).map(|id| snapshot.fabric.label(id));
        change.manager = on_fabric.or_else(|| managers.known.get(&change.manager_guid).map(|known| known.name.clone()));
        for member in change.partitions.iter_mut().flat_map(|partition| &mut partition.members) {
            let known = member.member.parse::<Guid>().ok().and_then(|guid| inventory.0.get(&guid));
            member.name = member.name.take().or_else(|| known.map(|adapter| adapter.label()));
        }
        if about.is_none_or(|name| concerns(&change, name)) {
            changes.push(change);
        }
    }
    let omitted = changes.len().saturating_sub(last);
    History { changes: changes.split_off(omitted), omitted }
}

/// `name` is that of a partition or a server, a P_Key or a port GUID.
fn concerns(change: &PolicyChange, name: &str) -> bool {
    let pkey = name.parse::<mad_wire::PKey>().ok();
    let guid = name.parse::<Guid>().ok().map(|guid| guid.to_string());
    let is_member = |member: &RecordedMember| {
        // A member's name is a port's label, such as `gpu07 mlx5_1/1`.
        let server = member.name.as_deref().and_then(|label| label.split([' ', '/']).next());
        Some(&member.member) == guid.as_ref() || server.is_some_and(|server| server.eq_ignore_ascii_case(name))
    };
    change.partitions.iter().any(|partition| {
        let is_named =
            partition.name.eq_ignore_ascii_case(name) || pkey.is_some_and(|pkey| pkey.base() == partition.pkey);
        is_named || partition.members.iter().any(is_member)
    })
}
