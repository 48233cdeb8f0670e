//! What the receiving thread leaves for the master. However many traps a node sends, they come to one entry.

use std::collections::{BTreeMap, BTreeSet};

use mad_wire::{Guid, Lid, PortNum};
use parking_lot::Mutex;
use sm_core::discovery::Depth;
use sm_core::sweep::{Alarm, Trap};
use tokio::sync::Notify;

/// The most alarms and changed managers that can wait, since the wire decides how many there are.
const MOST_WAITING: usize = 64;

#[derive(Default)]
struct Traps {
    changed: BTreeMap<Lid, Depth>,
    alarms: BTreeMap<(Lid, u16, Option<PortNum>), (Alarm, u32)>,
    managers: BTreeSet<Guid>,
}

/// What concerns the manager's place among the others.
#[derive(Default)]
pub(super) struct RoleNotices {
    /// The manager that handed over to this one.
    pub predecessor: Option<Guid>,
    /// A handover has come since the fabric's discovery began, so another manager has been master in that time.
    pub has_shared_fabric: bool,
    pub has_lease_lapsed: bool,
}

/// Passes what arrives unasked from the receiving thread to the master, and never makes that thread wait for long.
///
/// The listener posts. The driver takes the traps, and [`Succession`](super::succession::Succession) takes the rest.
#[derive(Default)]
pub(crate) struct TrapQueue {
    traps: Mutex<Traps>,
    trap_posted: Notify,
    role_notices: Mutex<RoleNotices>,
    role_notices_posted: Notify,
}

impl TrapQueue {
    pub(super) fn post(&self, trap: Trap) {
        let traps = &mut *self.traps.lock();
        match trap {
            Trap::Changed(lid, depth) => {
                let known = traps.changed.entry(lid).or_insert(depth);
                *known = depth.max(*known);
            }
            Trap::Alarm(alarm, count)
                if traps.alarms.len() < MOST_WAITING || traps.alarms.contains_key(&alarm.identity()) =>
            {
                let (_, total) = traps.alarms.entry(alarm.identity()).or_insert((alarm, 0));
                *total = total.saturating_add(count);
            }
            Trap::ManagerChanged(guid) if traps.managers.len() < MOST_WAITING => {
                traps.managers.insert(guid);
            }
            Trap::Alarm(..) | Trap::ManagerChanged(_) => {}
        }
        self.trap_posted.notify_one();
    }

    pub(super) fn take(&self) -> impl Iterator<Item = Trap> + use<> {
        let Traps { changed, alarms, managers } = std::mem::take(&mut *self.traps.lock());
        let changed = changed.into_iter().map(|(lid, depth)| Trap::Changed(lid, depth));
        let alarms = alarms.into_values().map(|(alarm, count)| Trap::Alarm(alarm, count));
        changed.chain(alarms).chain(managers.into_iter().map(Trap::ManagerChanged))
    }

    pub(super) async fn trap_posted(&self) {
        self.trap_posted.notified().await;
    }

    /// Drops what a discovery that starts now will see for itself.
    pub(super) fn forget_fabric(&self) {
        *self.traps.lock() = Traps::default();
        let mut notices = self.role_notices.lock();
        notices.has_shared_fabric = false;
        notices.has_lease_lapsed = false;
    }

    pub(super) fn post_predecessor(&self, predecessor: Option<Guid>) {
        let mut notices = self.role_notices.lock();
        notices.predecessor = predecessor;
        notices.has_shared_fabric |= predecessor.is_some();
        self.role_notices_posted.notify_one();
    }

    pub(super) fn post_lapse(&self) {
        self.role_notices.lock().has_lease_lapsed = true;
        self.role_notices_posted.notify_one();
    }

    pub(super) fn take_role_notices(&self) -> RoleNotices {
        std::mem::take(&mut self.role_notices.lock())
    }

    pub(super) async fn role_notices_posted(&self) {
        self.role_notices_posted.notified().await;
    }
}
