//! A term as master.
//!
//! Five things run side by side: the driver with its reconciler, the dealings with other managers, the judging of
//! sweeps, the commands, and the configuration. None of the others can hold up the driver.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use sm_config::Config;
use sm_core::election::{self, Peer, RoleEvent};
use sm_core::fabric::Fabric;
use sm_core::plan::{Earlier, LidMap, Lids};
use sm_core::sweep::{self, TermEnd};
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::driver::{Driver, ReconcilerHandle, Term};
use super::inbox::Inbox;
use super::report::{self, Report};
use super::succession::Succession;
use super::{Exit, Handles, drains, m_keys, policy_sync, port_commands};
use crate::command::{Answer, Command, CommandError, Done, PendingCommand};
use crate::events::{Event, ManagerEvent};
use crate::published::Mode;

/// How often a new M_Key that could not be saved is tried again.
const KEY_RETRY: Duration = Duration::from_secs(10);

/// Returns when the role has changed, or with the reason for the manager to end.
pub(super) async fn serve(
    handles: &Arc<Handles>,
    inbox: &mut Inbox,
    mut driver: Driver<'_>,
    peers: Vec<Peer>,
) -> Result<(), Exit> {
    if !handles.change_role(RoleEvent::Elected { is_alone: peers.iter().all(|peer| peer.claim.is_none()) }) {
        return Ok(());
    }
    // With a second master, nothing is written until one of the two has handed over.
    if !election::is_undisputed(&handles.claim(), &peers) {
        handles.change_role(RoleEvent::RivalFound);
    }
    handles.settings.read_guid2lid_again().await;
    policy_sync::begin_term(handles, driver.view(), &peers).await;
    let source = handles.config();
    let config = m_keys::secure(handles, source.clone(), &driver.view().fabric).await;
    let saved = handles.store.saved();
    if handles.mode == Mode::Once {
        check_for_lids(handles, &driver.view().fabric, &config, &saved.lid_map)?;
    }
    driver.elect(config.clone(), peers.clone(), saved);

    let (reconciler, messages) = ReconcilerHandle::new();
    let (reports, report_receiver) = mpsc::unbounded_channel::<Report>();
    let (role_commands, role_command_receiver) = mpsc::unbounded_channel();
    let term = Term { messages, poll_wanted: reconciler.poll_wanted.clone(), reports };
    let master = Arc::new(Master {
        handles: handles.clone(),
        reconciler,
        programmed: Mutex::new(Programmed { source, config }),
        port_turn: Mutex::default(),
    });
    let succession = Succession::new(handles, &master.reconciler, peers);
    let end = tokio::select! {
        biased;
        outcome = succession.run(role_command_receiver) => return outcome,
        end = driver.run(term) => end,
        never = report::follow_sweeps(handles, &master.reconciler, report_receiver) => match never {},
        never = master.serve_commands(inbox, role_commands) => match never {},
        never = master.follow_configuration() => match never {},
    };
    handles.change_role(match end {
        Some(TermEnd::OwnLinkDown) => RoleEvent::LinkDown,
        Some(TermEnd::Overruled { name, .. }) => RoleEvent::Overruled { name },
        Some(TermEnd::LockedOut) => RoleEvent::LockedOut,
        None => {
            return Err(Exit::Once { subnet_up: handles.published.last_sweep().is_some_and(|sweep| sweep.subnet_up) });
        }
    });
    Ok(())
}

/// A single run changes nothing on a subnet that it cannot bring up whole for want of LIDs.
fn check_for_lids(handles: &Handles, fabric: &Fabric, config: &Config, saved: &LidMap) -> Result<(), Exit> {
    let earlier = if config.subnet.reassign_lids { Earlier::Disregarded } else { Earlier::Nothing };
    let lids = Lids::assign(fabric, &config.subnet, saved, earlier);
    if lids.unserved.is_empty() {
        return Ok(());
    }
    handles.events.record(Event::Manager(ManagerEvent::TooFewLids { needed: lids.needed, limit: lids.limit }));
    Err(Exit::Once { subnet_up: false })
}

/// The configuration that the reconciler was last given.
struct Programmed {
    /// As it is in the settings.
    source: Arc<Config>,
    /// The same, unless its M_Key could not be saved.
    config: Arc<Config>,
}

/// What the master's commands share.
struct Master {
    handles: Arc<Handles>,
    reconciler: ReconcilerHandle,
    programmed: Mutex<Programmed>,
    /// Commands on ports go one at a time, since each checks that the hosts can do without its cable.
    port_turn: Mutex<()>,
}

impl Master {
    /// Runs each command as a task, so that a drain or a stop does not wait for a sweep.
    async fn serve_commands(
        self: &Arc<Self>,
        inbox: &mut Inbox,
        role_commands: mpsc::UnboundedSender<PendingCommand>,
    ) -> Infallible {
        let mut running = JoinSet::new();
        loop {
            let (command, answer) = tokio::select! {
                pending = inbox.next() => pending,
                Some(_) = running.join_next() => continue,
            };
            if matches!(command, Command::Handover | Command::Stop) {
                let _ = role_commands.send((command, answer));
                continue;
            }
            let master = self.clone();
            running.spawn(async move {
                let _ = answer.send(master.carry_out(command).await);
            });
        }
    }

    async fn carry_out(&self, command: Command) -> Answer {
        match command {
            Command::Sweep { reroute } => self.sweep(reroute).await,
            Command::Apply => self.apply().await,
            Command::Port { port, action, force } => {
                let _turn = self.port_turn.lock().await;
                port_commands::run(&self.handles, &self.reconciler, port, action, force).await
            }
            Command::Drain { drain, force } => {
                let _turn = self.port_turn.lock().await;
                drains::drain(&self.handles, &self.reconciler, drain, force).await
            }
            Command::Release(release) => {
                let _turn = self.port_turn.lock().await;
                drains::release(&self.handles, &self.reconciler, release).await
            }
            // These go to `Succession`, and never come here.
            Command::Handover | Command::Stop => Err(CommandError::Interrupted),
        }
    }

    async fn sweep(&self, reroute: bool) -> Answer {
        self.reconciler.command(sweep::Command::HeavySweep { reroute }).await?;
        self.outcome()
    }

    async fn apply(&self) -> Answer {
        let applied = self.configure().await;
        applied.await?;
        self.outcome()
    }

    fn outcome(&self) -> Answer {
        let sweep = self.handles.published.last_sweep().ok_or(CommandError::Interrupted)?;
        if sweep.subnet_up { Ok(Done::SubnetUp(sweep)) } else { Err(CommandError::Incomplete(sweep)) }
    }

    /// Gives the reconciler the configuration in force. The future that this returns ends when the fabric has it.
    async fn configure(&self) -> impl Future<Output = Result<(), CommandError>> + use<> {
        let mut programmed = self.programmed.lock().await;
        let source = self.handles.config();
        let config = if source.keys.m_key == programmed.config.keys.m_key {
            source.clone()
        } else {
            m_keys::secure(&self.handles, source.clone(), &self.reconciler.view().await.fabric).await
        };
        *programmed = Programmed { source, config: config.clone() };
        self.reconciler.command(sweep::Command::Configure(config))
    }

    async fn follow_configuration(&self) -> Infallible {
        let mut changes = self.handles.settings.changes();
        loop {
            let source = changes.borrow_and_update().clone();
            if !Arc::ptr_eq(&source, &self.programmed.lock().await.source) {
                drop(self.configure().await);
            }
            // A new M_Key that could not be saved is taken up as soon as the disk is sound again.
            let is_unchanged = timeout(KEY_RETRY, changes.changed()).await.is_err();
            let is_held_back = self.programmed.lock().await.config.keys.m_key != source.keys.m_key;
            if is_unchanged && is_held_back && self.handles.store.flush_within(m_keys::DISK_TIMEOUT).await.is_ok() {
                drop(self.configure().await);
            }
        }
    }
}
