//! Running the SM state machine, and keeping the lease on Sets in step with it.
//!
//! The lease runs out sooner than a standby gives up on its master. So a master that was frozen has lost it by the time
//! that it wakes, and has to find out whether it is still master.

use std::sync::Arc;
use std::time::Duration;

use sm_core::election::RoleEvent;
use tokio::time::{Instant, sleep};

use super::Handles;
use crate::events::{Event, ManagerEvent};

pub(super) const LEASE: Duration = Duration::from_secs(1);
pub(super) const RENEWAL: Duration = Duration::from_millis(100);

impl Handles {
    /// The one place where the role and the lease change. False if the event does not apply in the present state.
    pub(super) fn change_role(&self, event: RoleEvent) -> bool {
        let mut states = None;
        self.publisher.update_role(|role| {
            let Some(next) = role.after(&event) else { return role };
            if next.may_set != role.may_set {
                self.client.allow_sets_until(next.may_set.then(|| Instant::now() + LEASE));
            }
            if next.state != role.state {
                self.replica.forget_copy();
            }
            states = Some((role.state, next.state));
            next
        });
        let Some((before, state)) = states else { return false };
        if state != before {
            self.events.record(Event::Manager(ManagerEvent::StateChanged { state, reason: event }));
        }
        true
    }

    /// The process has not run for longer than its lease.
    pub(super) fn note_lapse(&self) {
        if self.published.role().may_set {
            self.change_role(RoleEvent::LeaseLapsed);
            self.traps.post_lapse();
        }
    }
}

/// Renews a lease that has not run out, and tells the state machine of one that has.
pub(crate) async fn keep_lease(handles: Arc<Handles>) {
    loop {
        sleep(RENEWAL).await;
        if !handles.client.extend_sets(LEASE) {
            handles.note_lapse();
        }
    }
}
