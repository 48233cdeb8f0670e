//! The right to send Sets. It runs out sooner than a standby gives up on its master, so a master that was frozen has
//! lost it by the time that it wakes, and has to find out whether it is still master.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::manager::Handles;

pub(super) const LEASE: Duration = Duration::from_secs(1);
pub(super) const RENEWAL: Duration = Duration::from_millis(100);

pub(super) fn grant(handles: &Handles) {
    handles.client.allow_sets_until(Some(Instant::now() + LEASE));
}

/// Renews a lease that has not run out, and tells the manager of one that has.
pub(crate) async fn keep_lease(handles: Arc<Handles>) {
    loop {
        sleep(RENEWAL).await;
        if !handles.client.extend_sets(LEASE) {
            handles.hints.post(|hints| hints.woke = true);
        }
    }
}
