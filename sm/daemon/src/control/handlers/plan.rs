//! Previews: planning as the master would, and reading what that plan has to be compared with. They send no Set.

use mad_io::{Client, Failure};
use mad_wire::sa::PathRecord;
use mad_wire::smp::SmState;
use sm_api::{Note, Refusal, RefusalKind};
use sm_config::Loaded;
use sm_core::Snapshot;
use sm_core::drains::Drainer;
use sm_core::fabric::PortId;
use sm_core::program::Job;

use super::{live_multicast, maintenance, master_sa};
use crate::blocking::blocking;
use crate::control::queues::{Caller, on_query_threads};
use crate::control::views::partitions::name_ports;
use crate::control::views::plan::{Draft, Multicast, Question, Readings, Sample, StartingPoint};
use crate::control::{Answer, Control, Handles, discovered, json};
use crate::published::Mode;

/// A plan, and what has to be read before it can be compared with the fabric.
struct Drafted {
    draft: Draft,
    reads: Vec<(PortId, Box<dyn Job>)>,
    multicast: Option<Multicast>,
    samples: Vec<Sample>,
}

impl Control {
    pub async fn plan(&self, caller: Caller, without: Vec<String>, engines: Option<String>) -> Answer {
        self.preview(caller, Question::Plan { without, engines }, self.handles.settings.lost()).await
    }

    pub async fn plan_reload(&self, caller: Caller) -> Answer {
        let settings = self.handles.settings.clone();
        let loaded = blocking(move || settings.config_on_disk()).await;
        let Loaded { config, notes, lost, .. } = loaded.map_err(|errors| {
            let refusal = Refusal::refused("a reload would be refused").because(&errors);
            name_ports(refusal, &self.handles.published.snapshot(), None)
        })?;
        self.preview(caller, Question::Reload { config: config.into(), notes: Note::list(&notes) }, lost).await
    }

    pub async fn plan_drain(&self, caller: Caller, port: String, force: bool) -> Answer {
        let (snapshot, target) = {
            let _turn = self.queues.preview(caller).await;
            maintenance::find(&self.handles, port).await?
        };
        let drain = target.into_drain(Drainer::Unknown, None, 0);
        let notes = maintenance::warnings(&self.handles, snapshot, drain.clone()).await;
        self.preview(caller, Question::Drain { drain, force, notes }, Vec::new()).await
    }

    async fn preview(&self, caller: Caller, question: Question, lost_settings: Vec<String>) -> Answer {
        let _turn = self.queues.preview(caller).await;
        let snapshot = discovered(&self.handles)?;
        // The snapshot is still that of a standby, and would preview a takeover that is under way already.
        if self.handles.published.state() == SmState::Master && snapshot.plan.is_none() {
            let message = "this manager has just become master, and is still programming the fabric. Try again";
            return Err(Refusal::new(RefusalKind::Busy, message));
        }
        let handles = self.handles.clone();
        let make_draft = move || {
            let draft = on_query_threads(|| Draft::new(snapshot, starting_point(&handles), question))?;
            let multicast = draft.multicast(|| handles.store.load());
            let reads = draft.reads();
            let samples = draft.paths_to_ask_for();
            Ok::<_, Refusal>(Drafted { draft, reads, multicast, samples })
        };
        let Drafted { mut draft, reads, mut multicast, samples } = self.queues.costly.run(caller, make_draft).await?;

        let faults = self.handles.fabric_reader.read_tables(&mut draft.view, reads).await;
        if let Some(multicast) = &mut multicast {
            live_multicast::read(&self.handles, &draft.snapshot, multicast).await;
        }
        let paths = ask_for_paths(&self.handles.client, &draft.snapshot, samples).await;
        let readings = Readings { faults, multicast, paths, lost_settings };
        self.queues.costly.run(caller, move || json(on_query_threads(|| draft.describe(readings)))).await
    }
}

/// What this manager would start from as master. It may read the disk.
fn starting_point(handles: &Handles) -> StartingPoint {
    let is_watcher = handles.published.mode() == Mode::Watch;
    let awaits_start =
        handles.settings.config().manager.start_inactive && handles.published.state() == SmState::NotActive;
    StartingPoint {
        saved: handles.store.saved(),
        unread_files: if is_watcher { handles.store.unread() } else { Vec::new() },
        is_at_start: is_watcher || awaits_start,
    }
}

/// Those of these paths that the running master's SA shows.
async fn ask_for_paths(client: &Client, snapshot: &Snapshot, samples: Vec<Sample>) -> Vec<(Sample, PathRecord)> {
    let mut paths = Vec::new();
    for sample in samples {
        match master_sa::ask(client, snapshot, sample.request.clone()).await {
            Ok(reply) => paths.push((sample, reply.attribute())),
            Err(Failure::Refused(_)) => {}
            Err(Failure::Silent | Failure::Forbidden | Failure::NotSent(_)) => break,
        }
    }
    paths
}
