//! The contents of the dump files, for `rsmctl dump`. The client writes them, so the daemon opens no path that it is
//! told.

use sm_api::DumpFile;

use super::with_lfts;

use crate::control::queues::Caller;
use crate::control::{Answer, Control, json};
use crate::dump::gather;

impl Control {
    pub async fn dump(&self, caller: Caller) -> Answer {
        let handles = &self.handles;
        let _turn = self.queues.preview(caller).await;
        let snapshot = with_lfts(handles, handles.published.snapshot()).await?;
        let mut dump = gather(&handles.smps, &handles.sa, snapshot.clone(), DumpFile::ALL.into()).await;
        for (id, ..) in snapshot.fabric.ports().filter(|(.., port)| port.faces_unidentified_node()) {
            dump.gaps.push(format!("what is cabled to {} does not answer", snapshot.fabric.label(id)));
        }
        self.queues.costly.run(caller, move || json(dump)).await
    }
}
