//! Reading the version of each Mellanox device's firmware.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use mad_io::{Client, Timing};
use mad_wire::mellanox::{self, GeneralInfo};
use mad_wire::{Address, Class, Guid, Mad, Packet};
use sm_core::Snapshot;
use sm_core::health::Firmware;
use tokio::time::{Instant, timeout_at};

use crate::counters::Pace;

/// Of each model, this many devices are asked first, and the others only if one of those answers.
const SCOUTS: usize = 3;

/// The firmware of each device that answers in time.
pub async fn firmware(client: &Client, snapshot: Arc<Snapshot>, pace: Pace) -> BTreeMap<Guid, Firmware> {
    let (window, time_limit) = match pace {
        Pace::Foreground => (32, Duration::from_secs(5)),
        Pace::Background => (2, Duration::from_secs(30)),
    };
    let timing = Timing { retries: 1, ..crate::settings::timing(&snapshot.config) };
    let models = by_model(&snapshot);
    drop(snapshot);
    let deadline = Instant::now() + time_limit;
    let mut found = BTreeMap::new();
    for is_scouting in [true, false] {
        let mut asked = Vec::new();
        for nodes in models.values() {
            let (scouts, rest) = nodes.split_at(nodes.len().min(SCOUTS));
            if is_scouting {
                asked.extend_from_slice(scouts);
            } else if scouts.iter().any(|(guid, _)| found.contains_key(guid)) {
                asked.extend_from_slice(rest);
            }
        }
        let mut requests = asked.into_iter().map(|(guid, address)| {
            (guid, guid.0, Packet { address, mad: Mad::get::<GeneralInfo>(Class::Mellanox, 0) })
        });
        let mut batch = client.batch_with(window, timing);
        while let Ok(Some((guid, reply))) = timeout_at(deadline, batch.next_from(&mut requests)).await {
            let info = reply.map(|reply| reply.attribute::<GeneralInfo>()).unwrap_or_default();
            let psid = String::from_utf8_lossy(&info.psid).trim_end_matches('\0').to_owned();
            if info.firmware_version() != [0; 3] {
                found.insert(guid, Firmware { psid, version: info.firmware_version() });
            }
        }
    }
    found
}

/// The devices that can be asked, by their device ID.
fn by_model(snapshot: &Snapshot) -> BTreeMap<u16, Vec<(Guid, Address)>> {
    let mut models = BTreeMap::<_, Vec<_>>::new();
    for node in snapshot.fabric.nodes() {
        if node.info.vendor_id == mellanox::VENDOR_ID
            && !node.is_aggregation()
            && let Some(address) = node.end_ports().find_map(|(id, _)| snapshot.agent_address(id))
        {
            models.entry(node.info.device_id).or_default().push((node.guid(), address));
        }
    }
    models
}
