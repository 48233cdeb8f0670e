//! Reading the devices again for an audit of the partitions. It sends only Gets, and takes nothing from the manager.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use sm_api::{Refusal, RefusalKind};
use sm_core::program::{Job, ReadPKeys};
use tokio::time::timeout;

use super::partition_file;
use crate::blocking::blocking;
use crate::control::queues::Caller;
use crate::control::views::isolation::{Reading, Scope, judge, tables_to_read};
use crate::control::{Answer, Control, Handles, json};

/// How long to wait for the manager to finish what it is writing. After that the tables are judged as they are.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// A reading during which the policy changed mixes two policies, and is made again.
const TRIES: usize = 3;

impl Control {
    pub async fn isolation(&self, caller: Caller, names: Vec<String>) -> Answer {
        let handles = &self.handles;
        let _turn = self.queues.preview(caller).await;
        for _ in 0..TRIES {
            let config = handles.settings.config();
            let scope = Scope::new(&config.policy, &names)?;
            let _ = timeout(IDLE_TIMEOUT, handles.published.idle()).await;
            let reading = read(handles).await?;
            if Arc::ptr_eq(&config, &handles.settings.config()) {
                let file = partition_file(handles);
                return self.queues.costly.run(caller, move || json(judge(&reading, &config, &scope, file))).await;
            }
        }
        Err(Refusal::new(RefusalKind::Busy, "the partitions kept changing while the devices were read. Try again"))
    }
}

/// Discovers the fabric, and reads the P_Key tables of the end ports and of the switch ports that face them.
pub(super) async fn read(handles: &Handles) -> Result<Reading, Refusal> {
    let (mut view, failures) = handles.fabric_reader.discover().await.map_err(Refusal::unreachable)?;
    let mut jobs = Vec::new();
    for id in tables_to_read(&view.fabric) {
        // A node that has been silent once would cost as many timeouts again.
        if !failures.get(&id.node).is_some_and(|failure| failure.fault.is_silence()) {
            jobs.push((id, Box::new(ReadPKeys) as Box<dyn Job>));
        }
    }
    let mut faults = handles.fabric_reader.read_tables(&mut view, jobs).await;
    faults.extend(failures.into_values());
    let snapshot = handles.published.snapshot();
    let tenancy = handles.tenancy.clone();
    let by_master = snapshot.plan.is_some();
    let inventory = blocking(move || tenancy.inventory(&snapshot)).await;
    Ok(Reading { fabric: view.fabric, faults, inventory, by_master, ended: Timestamp::now() })
}
