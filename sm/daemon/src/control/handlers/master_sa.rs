//! Asking the SA of a master that runs elsewhere. It is asked as any host would ask, with no key.

use mad_io::{Client, Failure};
use mad_wire::{Mad, Packet};
use sm_core::Snapshot;

/// A port that knows of no master has no one to ask, which counts as silence.
pub async fn ask(client: &Client, snapshot: &Snapshot, mad: Mad) -> Result<Mad, Failure> {
    let own = snapshot.fabric.port(snapshot.fabric.local).ok_or(Failure::Silent)?;
    // A watcher may run beside the master on one port. The port's SM LID stays when that master has gone.
    let has_gone = own.info.master_sm_lid == own.info.lid && !own.is_manager();
    if !own.info.master_sm_lid.is_unicast() || has_gone {
        return Err(Failure::Silent);
    }
    let address = snapshot.fabric.gsi_address(own.info.master_sm_lid);
    client.request(Packet { address, mad }).await
}
