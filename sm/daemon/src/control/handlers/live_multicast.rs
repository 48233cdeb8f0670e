//! Reading the multicast groups and tables that another master has set up, for the preview of a takeover.

use std::collections::{BTreeMap, BTreeSet};

use mad_io::{Client, Failure};
use mad_wire::sa::{Components, McMemberRecord};
use mad_wire::smp::MftBlock;
use mad_wire::{Class, Gid, Lid, Mad, Method};
use sm_core::Snapshot;
use sm_core::multicast::BlockId;
use sm_core::smp::Target;

use super::master_sa;
use crate::control::Handles;
use crate::control::views::plan::Multicast;
use crate::published::Mode;

pub async fn read(handles: &Handles, snapshot: &Snapshot, multicast: &mut Multicast) {
    read_tables(handles, snapshot, multicast).await;
    let Some(own) = snapshot.fabric.port(snapshot.fabric.local) else { return };
    // A watcher may share its port with the master. A manager would only ask itself.
    let is_own_sa = own.info.master_sm_lid == own.info.lid && handles.published.mode() != Mode::Watch;
    if !is_own_sa {
        let mut sa = Sa { client: &handles.client, snapshot, groups: BTreeMap::new() };
        if sa.ask_for_all(multicast).await.is_ok() {
            multicast.shown = Some(sa.groups);
        }
    }
}

async fn read_tables(handles: &Handles, snapshot: &Snapshot, multicast: &mut Multicast) {
    let mut view = snapshot.view();
    while let block_ids = multicast.tables.take_unread()
        && !block_ids.is_empty()
    {
        let get = |_: &_, block_id: &BlockId| {
            let modifier = MftBlock::modifier(block_id.position, block_id.block);
            Some((Target::switch(block_id.switch), Mad::get::<MftBlock>(Class::SubnDirected, modifier)))
        };
        let reading = handles.smps.sender().run(&mut view, block_ids, get, |_, block_id, outcome| match outcome {
            Ok(reply) => multicast.tables.note_read(block_id, reply.attribute()),
            Err(_) => {
                multicast.tables.note_failure(block_id.switch);
                multicast.unread.insert(block_id.switch);
            }
        });
        reading.await;
    }
}

/// The running master's SA, with the groups that it has shown.
struct Sa<'a> {
    client: &'a Client,
    snapshot: &'a Snapshot,
    groups: BTreeMap<Gid, McMemberRecord>,
}

impl Sa<'_> {
    /// A long table may be refused, and ibsim cuts it short. So each group that it could have left out is asked for
    /// alone: by its MGID, or by an MLID of the blocks that the switches use.
    async fn ask_for_all(&mut self, multicast: &Multicast) -> Result<(), Failure> {
        let any = McMemberRecord::default();
        self.ask(Components::NONE, any).await?;
        for mgid in multicast.mgids() {
            if !self.groups.contains_key(&mgid) {
                self.ask(McMemberRecord::MGID, McMemberRecord { mgid, ..any }).await?;
            }
        }
        let known: BTreeSet<Lid> = self.groups.values().map(|group| group.mlid).collect();
        let highest = multicast.tables.held_mlids().last().copied().unwrap_or(Lid::FIRST_MULTICAST);
        let end_of_block = highest.0 | (MftBlock::LEN as u16 - 1);
        for mlid in (Lid::FIRST_MULTICAST.0..=end_of_block).map(Lid) {
            if !known.contains(&mlid) {
                self.ask(McMemberRecord::MLID, McMemberRecord { mlid, ..any }).await?;
            }
        }
        Ok(())
    }

    /// It fails if the SA is silent, which would cost a timeout for every further question.
    async fn ask(&mut self, components: Components, like: McMemberRecord) -> Result<(), Failure> {
        let mad = Mad::sa_request(Method::GetTable, components, &like);
        match master_sa::ask(self.client, self.snapshot, mad).await {
            Ok(reply) => {
                let records = reply.records::<McMemberRecord>().filter(|record| record.mgid.is_multicast());
                self.groups.extend(records.map(|record| (record.mgid, record)));
                Ok(())
            }
            Err(Failure::Refused(_)) => Ok(()),
            Err(failure) => Err(failure),
        }
    }
}
