//! Previews: planning as the master would, and reading what that plan has to be compared with. They send no Set.

use std::collections::BTreeMap;

use mad_io::{Client, Failure};
use mad_wire::sa::McMemberRecord;
use mad_wire::smp::SmState;
use mad_wire::{Gid, Mad, Method, Packet};
use sm_api::{Note, Refusal};
use sm_core::Snapshot;

use crate::blocking::blocking;
use crate::control::queues::{Caller, aside};
use crate::control::views::plan::{Draft, Question, Readings, Standing};
use crate::control::{Answer, Control, Handles, discovered, json};
use crate::published::Mode;

impl Control {
    pub async fn plan(&self, caller: Caller, without: Vec<String>, engines: Option<String>) -> Answer {
        self.preview(caller, Question::Plan { without, engines }).await
    }

    pub async fn plan_reload(&self, caller: Caller) -> Answer {
        let settings = self.handles.settings.clone();
        let loaded = blocking(move || settings.config_on_disk()).await;
        let (config, notes) =
            loaded.map_err(|errors| Refusal::refused("a reload would be refused").because(&errors))?;
        self.preview(caller, Question::Reload { config: config.into(), notes: Note::list(&notes) }).await
    }

    pub async fn plan_drain(&self, caller: Caller, port: String, force: bool) -> Answer {
        self.preview(caller, Question::Drain { port, force }).await
    }

    async fn preview(&self, caller: Caller, question: Question) -> Answer {
        let _turn = self.queues.preview(caller).await;
        let snapshot = discovered(&self.handles)?;
        let handles = self.handles.clone();
        let make_draft = move || {
            let draft = aside(|| Draft::new(snapshot, standing(&handles), question))?;
            Ok((draft.reads(), draft))
        };
        let drafted: Result<_, Refusal> = self.queues.costly.run(caller, make_draft).await;
        let (reads, mut draft) = drafted?;

        let faults = self.handles.fabric_reader.read_tables(&mut draft.view, reads).await;
        let groups = ask_master(&self.handles.client, &draft.snapshot, draft.groups_to_ask_for()).await;
        let readings = Readings { faults, groups };
        self.queues.costly.run(caller, move || json(aside(|| draft.describe(&readings)))).await
    }
}

/// It may read the disk.
fn standing(handles: &Handles) -> Standing {
    let is_watcher = handles.published.mode() == Mode::Watch;
    let awaits_start =
        handles.settings.config().manager.start_inactive && handles.published.state() == SmState::NotActive;
    Standing {
        saved: handles.store.saved(),
        unread_files: if is_watcher { handles.store.unread() } else { Vec::new() },
        is_at_start: is_watcher || awaits_start,
    }
}

/// Those of these multicast groups that the running master's SA shows. It is asked as any host would ask, with no key.
async fn ask_master(client: &Client, snapshot: &Snapshot, mgids: Vec<Gid>) -> BTreeMap<Gid, McMemberRecord> {
    let mut groups = BTreeMap::new();
    let Some(own) = snapshot.fabric.port(snapshot.fabric.local) else { return groups };
    if !own.info.master_sm_lid.is_unicast() || own.info.master_sm_lid == own.info.lid {
        return groups;
    }
    let mut address = snapshot.gsi_address(own.info.master_sm_lid);
    address.sl = own.info.master_sm_sl;
    for mgid in mgids {
        let asked = McMemberRecord { mgid, ..McMemberRecord::default() };
        let mad = Mad::sa_request(Method::GetTable, McMemberRecord::MGID, &asked);
        match client.request(Packet { address, mad }).await {
            Ok(reply) => {
                if let Some(record) = reply.records::<McMemberRecord>().find(|record| record.mgid == mgid) {
                    groups.insert(mgid, record);
                }
            }
            Err(Failure::Refused(_)) => {}
            // An SA that is silent once would cost a timeout for every group.
            Err(Failure::Silent | Failure::Forbidden | Failure::NotSent(_)) => break,
        }
    }
    groups
}
