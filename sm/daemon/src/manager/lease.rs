//! The right to send Sets. It runs out sooner than a standby gives up on its master, so a master that was frozen has
//! lost it by the time that it wakes, and has to find out whether it is still master.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::Hub;

pub(super) const LEASE: Duration = Duration::from_secs(1);
pub(super) const RENEWAL: Duration = Duration::from_millis(100);

pub(super) fn grant(hub: &Hub) {
    hub.client.allow_sets_until(Some(Instant::now() + LEASE));
}

/// Renews a lease that has not run out, and tells the manager of one that has.
pub(crate) async fn keep_lease(hub: Arc<Hub>) {
    loop {
        sleep(RENEWAL).await;
        if !hub.client.extend_sets(LEASE) {
            hub.hints.post(|hints| hints.woke = true);
        }
    }
}
