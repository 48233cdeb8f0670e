//! The manager task: it finds out whether it is master or standby, and acts as that until its role changes.
//!
//! [`run`] repeats three steps. It discovers the subnet with Gets alone, asks the other managers for their SMInfo, and
//! then goes on in [`master`] or in [`standby`]. Whatever ends either of those leads back to a new discovery.

mod drains;
mod driver;
mod handles;
mod inbox;
mod link_checks;
mod listener;
mod m_keys;
mod master;
mod observe;
mod passive;
mod peers;
mod policy_sync;
mod policy_transfer;
mod port_commands;
mod report;
mod role;
mod standby;
mod succession;
mod token_sync;
mod transfer;
mod trap_queue;

use std::sync::Arc;
use std::time::Duration;

use mad_wire::Guid;
use mad_wire::smp::SmState;
use sm_core::Snapshot;
use sm_core::election::{self, Peer, Preemption, RoleEvent, Verdict};
use sm_core::sweep::{Cause, Progress, Step};
use tokio::time::{Instant, sleep};

use self::driver::{Driver, Pause};
pub(crate) use self::handles::{FabricReader, Handles};
use self::inbox::Inbox;
pub(crate) use self::listener::listen;
pub(crate) use self::observe::{Tables, observe};
use self::passive::stay_passive;
pub(crate) use self::role::keep_lease;
use crate::command::CommandReceiver;
use crate::events::{Event, ManagerEvent};
use crate::published::{Blindness, Mode};

/// How often to look whether the manager's own link is back.
const LINK_POLL: Duration = Duration::from_millis(500);
/// A manager of higher rank that has not become master by then never will. OpenSM takes a minute by default.
const LONGEST_ELECTION_WAIT: Duration = Duration::from_secs(90);
/// A device can end each term as it begins. After this many such terms in a row, the manager pauses between them.
const MOST_BRIEF_TERMS: u8 = 3;
const BRIEF_TERM: Duration = Duration::from_millis(250);

/// Why a manager ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    /// By [`crate::Command::Stop`].
    Stopped,
    /// [`Mode::Once`] has done what it could.
    Once {
        subnet_up: bool,
    },
    DeviceGone(String),
    /// The port could not be claimed.
    Refused(String),
}

pub(crate) async fn run(handles: &Arc<Handles>, receiver: CommandReceiver) -> Exit {
    m_keys::recall(handles);
    let inbox = Inbox::new(receiver);
    let mut manager = Manager {
        handles,
        inbox,
        cause: Cause::Start,
        last_master: LastMaster::Unknown,
        masterless_since: None,
        brief_terms: 0,
    };
    let roles = async {
        loop {
            if let Err(exit) = manager.take_next_role().await {
                return exit;
            }
        }
    };
    tokio::select! {
        biased;
        never = m_keys::note_each_change(handles) => match never {},
        never = token_sync::keep_in_step(handles) => match never {},
        exit = roles => exit,
    }
}

/// What the last role has shown of the master.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LastMaster {
    Unknown,
    /// It has just failed its polls.
    Lost(Guid),
    /// This manager has just handed the subnet to it.
    Successor,
}

/// What a manager carries from one role to the next.
struct Manager<'a> {
    handles: &'a Arc<Handles>,
    inbox: Inbox,
    /// Of the next reading of the fabric.
    cause: Cause,
    last_master: LastMaster,
    /// Since when it has waited for a manager of higher rank to become master.
    masterless_since: Option<Instant>,
    brief_terms: u8,
}

impl<'a> Manager<'a> {
    async fn take_next_role(&mut self) -> Result<(), Exit> {
        let handles = self.handles;
        if handles.state() == SmState::NotActive {
            stay_passive(handles, &mut self.inbox, std::future::pending::<()>()).await?;
            return Ok(());
        }
        let (driver, peers) = self.discover().await?;
        self.cause = Cause::Takeover;
        match (self.leader_among(&peers), handles.state()) {
            // Another manager may have set either state while the fabric was read.
            (_, SmState::NotActive) => Ok(()),
            (None, _) | (_, SmState::Master) => self.serve_as_master(driver, peers).await,
            (Some(leader), _) => self.stand_by(leader, driver, peers).await,
        }
    }

    /// Discovers the fabric and its managers, and waits for the link if it has to.
    async fn discover(&mut self) -> Result<(Driver<'a>, Vec<Peer>), Exit> {
        let handles = self.handles;
        let last_master = std::mem::replace(&mut self.last_master, LastMaster::Unknown);
        let mut pause = Duration::ZERO;
        loop {
            let cause = self.cause;
            let attempt = async {
                if !pause.is_zero() {
                    sleep(pause).await;
                }
                discover_once(handles, cause, last_master).await
            };
            let blindness = tokio::select! {
                biased;
                exit = self.inbox.defer_until_stop() => return Err(exit),
                found = attempt => match found {
                    Ok(found) => return Ok(found),
                    Err(blindness) => blindness,
                },
            };
            self.inbox.refuse_deferred(&blindness);
            report::blind(handles, &blindness);
            if handles.mode == Mode::Once {
                return Err(Exit::Once { subnet_up: false });
            }
            handles.change_role(match blindness {
                Blindness::LinkDown { .. } => RoleEvent::LinkDown,
                Blindness::OwnPortSilent { .. } | Blindness::SwitchSilent { .. } | Blindness::LockedOut { .. } => {
                    RoleEvent::LockedOut
                }
            });
            handles.publisher.set_progress(Progress::at(Step::WaitingForLink));
            pause = LINK_POLL;
        }
    }

    /// The manager to stand by for, if there is one.
    fn leader_among(&mut self, peers: &[Peer]) -> Option<Peer> {
        let leader = match election::decide(&self.handles.claim(), Preemption::Refused, peers) {
            Verdict::Follow(leader) => Some(leader),
            Verdict::Lead | Verdict::HandOver(_) | Verdict::Await(_) => None,
        };
        let is_waiting = leader.is_some_and(|leader| !leader.is(SmState::Master));
        if !is_waiting {
            self.masterless_since = None;
            return leader;
        }
        let since = *self.masterless_since.get_or_insert_with(Instant::now);
        if since.elapsed() > LONGEST_ELECTION_WAIT {
            self.masterless_since = None;
            return None;
        }
        leader
    }

    async fn serve_as_master(&mut self, driver: Driver<'a>, peers: Vec<Peer>) -> Result<(), Exit> {
        let began = Instant::now();
        let outcome = master::serve(self.handles, &mut self.inbox, driver, peers).await;
        withdraw_plan(self.handles);
        self.handles.settings.shared().end_term();
        outcome?;
        if self.handles.state() == SmState::Standby {
            self.last_master = LastMaster::Successor;
        }
        self.brief_terms = if began.elapsed() < BRIEF_TERM { self.brief_terms.saturating_add(1) } else { 0 };
        if self.brief_terms > MOST_BRIEF_TERMS {
            sleep(BRIEF_TERM).await;
        }
        Ok(())
    }

    async fn stand_by(&mut self, leader: Peer, driver: Driver<'a>, peers: Vec<Peer>) -> Result<(), Exit> {
        let handles = self.handles;
        let view = driver.view().clone();
        let name = view.fabric.label(leader.port);
        if handles.mode == Mode::Once {
            handles.events.record(Event::Manager(ManagerEvent::ManagedByAnother { name }));
            return Err(Exit::Once { subnet_up: false });
        }
        handles.change_role(RoleEvent::Outranked { name });
        driver.publish_as_standby(peers);
        let lost = stay_passive(handles, &mut self.inbox, standby::follow(handles, view, leader)).await?.flatten();
        self.last_master = lost.map_or(LastMaster::Unknown, LastMaster::Lost);
        Ok(())
    }
}

/// Reads the fabric, without waiting for silent hosts, and asks its managers.
async fn discover_once(
    handles: &Handles,
    cause: Cause,
    last_master: LastMaster,
) -> Result<(Driver<'_>, Vec<Peer>), Blindness> {
    handles.traps.forget_fabric();
    let mut driver = Driver::start(handles, cause).await?;
    driver.discover(Pause::WhenSettled).await;
    // The switch at the far end may hold the last of the M_Keys to be tried.
    if observe::check_own_link(handles, &driver.view().fabric).is_err() {
        driver.discover(Pause::WhenIdle).await;
        observe::check_own_link(handles, &driver.view().fabric)?;
    }
    // A host that has not answered yet may be the master. If there is reason to expect one, every host is waited for.
    let expects_master = match last_master {
        LastMaster::Lost(_) => false,
        LastMaster::Successor => true,
        LastMaster::Unknown if handles.state() == SmState::Master || driver.has_discovered_all() => false,
        LastMaster::Unknown => peers::is_master_unseen(handles, driver.view()).await,
    };
    let suspect = if let LastMaster::Lost(guid) = last_master { Some(guid) } else { None };
    if expects_master {
        driver.discover(Pause::WhenIdle).await;
    }
    let peers = peers::ask_all(handles, driver.view().clone(), suspect).await;
    m_keys::check_access(handles, driver.view(), &peers).await?;
    Ok((driver, peers))
}

/// With no plan in the snapshot, the SA and multicast stand down.
fn withdraw_plan(handles: &Handles) {
    let snapshot = handles.snapshot();
    let mut bare = Snapshot::new(snapshot.fabric.clone(), snapshot.directed_routes.clone(), snapshot.config.clone());
    bare.peers = snapshot.peers.clone();
    handles.publisher.set_snapshot(Arc::new(bare));
}
