//! `rsmctl capture`. Whatever the manager knows, the fabric is read again, so a capture shows what the devices hold.

use mad_capture::Depth;
use sm_api::{Captured, Refusal};
use sm_core::Snapshot;
use sm_core::program::{Job, ReadPKeys};

use crate::capture;
use crate::control::queues::Caller;
use crate::control::views::port;
use crate::control::{Answer, Control, json};

impl Control {
    pub async fn capture(&self, caller: Caller, full: bool, anonymize: bool) -> Answer {
        if caller != Caller::Owner {
            return Err(Refusal::refused("only root or the daemon's user may capture the fabric. Try sudo"));
        }
        let handles = &self.handles;
        let _turn = self.queues.captures.acquire().await;
        let (mut view, _) = handles.fabric_reader.discover().await.map_err(Refusal::unreachable)?;
        // What is routed by LID needs the index of the default partition in this port's own table.
        let own_keys = vec![(view.fabric.local, Box::new(ReadPKeys) as Box<dyn Job>)];
        handles.fabric_reader.read_tables(&mut view, own_keys).await;
        let snapshot = Snapshot::new(view.fabric, view.directed_routes, handles.settings.config());

        let depth = if full { Depth::Full } else { Depth::Default };
        let mut capture = capture::take(&handles.client, &handles.smps, &snapshot, depth).await;
        let pack = move || {
            capture::sort(&mut capture);
            let mut summary = capture::summarize(&snapshot, &capture, |id| port(&snapshot.fabric, id));
            if anonymize {
                capture.anonymize();
                summary.anonymized = true;
            }
            let file = capture.pack().map_err(|error| Refusal::refused(format!("the capture {error}")))?;
            drop(capture);
            json(Captured { summary, file })
        };
        self.queues.packing.run(caller, pack).await
    }
}
