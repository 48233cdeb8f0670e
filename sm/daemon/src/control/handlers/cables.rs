//! Cables and sensors as `rsmctl cables` shows them.

use std::time::Duration;

use mad_wire::Guid;

use crate::control::queues::Caller;
use crate::control::views::cables;
use crate::control::{Answer, Control, json};

/// It is shorter than the client's timeout. A large fabric that has never been read takes minutes.
pub(super) const READING_TIMEOUT: Duration = Duration::from_secs(600);

impl Control {
    pub async fn read_cables(&self, caller: Caller, name: Option<String>) -> Answer {
        let selection = self.select(caller, name).await?;
        let _turn = self.queues.cables(caller).await;
        self.handles.cables.read_now(selection.as_ref().map(|selection| &selection.ports), READING_TIMEOUT).await;
        json(())
    }

    pub async fn cables(&self, caller: Caller, name: Option<String>, from: Guid) -> Answer {
        let monitor = self.handles.cables.clone();
        let selection = self.select(caller, name).await?;
        self.list(caller, move |_| Ok(cables::page(&monitor.readings().cable_view(), selection.as_ref(), from))).await
    }
}
