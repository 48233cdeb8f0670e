//! The contents of the dump files, for `rsmctl dump`. The client writes them, so the daemon opens no path that it is told.

use std::sync::Arc;

use sm_api::{DumpFile, Refusal};

use crate::control::queues::Caller;
use crate::control::{Answer, Control, json};
use crate::dump::gather;

impl Control {
    pub async fn dump(&self, caller: Caller) -> Answer {
        let handles = &self.handles;
        let _turn = self.queues.preview(caller).await;
        let mut snapshot = handles.published.snapshot();
        // Only the master keeps track of the forwarding tables.
        if snapshot.plan.is_none() {
            snapshot = Arc::new(handles.fabric_reader.read().await.map_err(Refusal::unreachable)?);
        }
        let mut dump = gather(&handles.smps, &handles.sa, snapshot.clone(), DumpFile::ALL.into()).await;
        for (id, ..) in snapshot.fabric.ports().filter(|(.., port)| port.faces_stranger()) {
            dump.gaps.push(format!("what is cabled to {} does not answer", snapshot.fabric.label(id)));
        }
        self.queues.costly.run(caller, move || json(dump)).await
    }
}
