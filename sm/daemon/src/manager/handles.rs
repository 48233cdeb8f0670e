//! What the manager is given, and what it gives to the control socket.

use std::collections::BTreeMap;
use std::sync::Arc;

use mad_io::Client;
use mad_wire::Guid;
use mad_wire::smp::SmState;
use sm_api::{Standby, TokenLag};
use sm_config::Config;
use sm_core::Snapshot;
use sm_core::election::Claim;
use sm_core::fabric::{FabricView, PortId};
use sm_core::program::Job;
use sm_core::smp::NodeFault;
use sm_core::sweep::Progress;

use super::observe::{self, Tables};
use super::policy_transfer::Outbox;
use super::trap_queue::TrapQueue;
use super::{policy_sync, token_sync};
use crate::access::Access;
use crate::events::Events;
use crate::published::{Blindness, Mode, Published, Publisher};
use crate::sa::SaControl;
use crate::sender::Smps;
use crate::settings::Settings;
use crate::state::{Replica, Store};

/// All that the manager can reach. Only the manager and the code that assembles it name this type.
pub(crate) struct Handles {
    pub mode: Mode,
    pub client: Client,
    pub smps: Smps,
    pub settings: Arc<Settings>,
    pub store: Store,
    pub events: Events,
    pub publisher: Publisher,
    pub published: Published,
    pub replica: Arc<Replica>,
    pub sa: SaControl,
    pub traps: TrapQueue,
    pub outbox: Outbox,
    pub access: Arc<Access>,
}

impl Handles {
    pub(super) fn config(&self) -> Arc<Config> {
        self.settings.config()
    }

    pub(super) fn snapshot(&self) -> Arc<Snapshot> {
        self.published.snapshot()
    }

    pub(super) fn state(&self) -> SmState {
        self.published.state()
    }

    pub(super) fn claim(&self) -> Claim {
        self.published.claim()
    }
}

/// Reads the fabric for the doctor and for previews. It sends no Set, and works whether or not the manager is running.
#[derive(Clone)]
pub(crate) struct FabricReader(Arc<Handles>);

impl FabricReader {
    pub fn new(handles: Arc<Handles>) -> FabricReader {
        FabricReader(handles)
    }

    /// The nodes, cables, LFTs and P_Key tables as they are now. The snapshot is not published.
    pub async fn read(&self) -> Result<Snapshot, Blindness> {
        let _idle = IdleOnDrop(&self.0.publisher);
        observe::read_fabric(&self.0, Tables::Read).await
    }

    /// The nodes and cables as they are now, and the nodes that failed. The manager's progress is left as it is.
    pub async fn discover(&self) -> Result<(FabricView, BTreeMap<Guid, NodeFault>), Blindness> {
        observe::discover(&self.0, Tables::Skip, |_| {}).await
    }

    /// Waits until the standbys have the policy in force, and says which do not.
    pub async fn await_standbys(&self) -> Vec<Standby> {
        policy_sync::await_standbys(&self.0).await
    }

    /// Waits until the other managers have this one's tokens, and says which do not.
    pub async fn await_tokens(&self) -> Vec<TokenLag> {
        token_sync::await_others(&self.0).await
    }

    /// The manager that a handover would go to, and any reason why it cannot take the policy in force.
    pub async fn successor(&self) -> Option<(String, Option<&'static str>)> {
        policy_sync::successor(&self.0).await
    }

    /// Enters in `view` what the jobs of [`sm_core::program::reads`] find, and gives their faults.
    pub async fn read_tables(&self, view: &mut FabricView, reads: Vec<(PortId, Box<dyn Job>)>) -> Vec<NodeFault> {
        observe::run_jobs(&self.0.smps, view, reads).await
    }
}

/// Ends the progress of a reading, even if its client hangs up.
struct IdleOnDrop<'a>(&'a Publisher);

impl Drop for IdleOnDrop<'_> {
    fn drop(&mut self) {
        self.0.set_progress(Progress::default());
    }
}
