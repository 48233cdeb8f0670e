//! The manager's life: finding its role, and playing it.

mod apply;
mod discovery;
mod handles;
mod inbox;
mod lease;
mod listener;
mod m_keys;
mod master;
mod observe;
mod onlooker;
mod peers;
mod standby;

use std::sync::Arc;
use std::time::Duration;

use mad_wire::Guid;
use mad_wire::smp::SmState;
use sm_core::Snapshot;
use sm_core::election::{self, Peer, Verdict};

use tokio::time::{Instant, sleep};

pub(crate) use handles::{FabricReader, Handles};
pub(crate) use lease::keep_lease;
pub(crate) use listener::{Mailbox, listen};
pub(crate) use observe::observe;
pub(crate) use peers::survey;

use self::inbox::Inbox;
use self::onlooker::look_on;
use crate::manager::discovery::discover;
use crate::manager::observe::{Start, publish_unplanned, report_blind};
use crate::sender::{FabricView, Failures};
use crate::settings::timing;

use crate::command::CommandReceiver;
use crate::published::Mode;

/// How often to look whether the manager's own link is back.
const LINK_POLL: Duration = Duration::from_millis(500);

/// A manager of higher rank that has not become master by then never will. OpenSM takes a minute by default.
const LONGEST_INTERREGNUM: Duration = Duration::from_secs(90);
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

/// A fabric as it was just read, with the other managers on it.
struct Finding {
    site: FabricView,
    failures: Failures,
    peers: Vec<Peer>,
    start: Start,
}

pub(crate) async fn run(handles: &Arc<Handles>, receiver: CommandReceiver) -> Exit {
    m_keys::recall(handles);
    let inbox = Inbox::new(receiver);
    let mut career = Career { handles, inbox, cause: "start", suspect: None, masterless_since: None, brief_terms: 0 };
    loop {
        if let Err(exit) = career.play_next_role().await {
            return exit;
        }
    }
}

/// What a manager carries from one role to the next.
struct Career<'a> {
    handles: &'a Arc<Handles>,
    inbox: Inbox,
    /// Of the next reading of the fabric.
    cause: &'static str,
    /// The master that has just failed its polls.
    suspect: Option<Guid>,
    /// Since when it has waited for a manager of higher rank to become master.
    masterless_since: Option<Instant>,
    brief_terms: u8,
}

impl Career<'_> {
    async fn play_next_role(&mut self) -> Result<(), Exit> {
        let handles = self.handles;
        handles.client.set_timing(timing(&handles.config()));
        m_keys::note(handles, handles.config().keys.m_key);
        if handles.state() == SmState::NotActive {
            return look_on(handles, &mut self.inbox, std::future::pending::<()>()).await.map(drop);
        }
        let finding = find(handles, &mut self.inbox, self.cause, self.suspect.take()).await?;
        self.cause = "takeover";
        match (self.leader_among(&finding.peers), handles.state()) {
            // Another manager may have set either state while the fabric was read.
            (_, SmState::NotActive) => Ok(()),
            (None, _) | (_, SmState::Master) => self.lead(finding).await,
            (Some(leader), _) => self.follow(leader, finding).await,
        }
    }

    /// The manager to stand by for, if there is one.
    fn leader_among(&mut self, peers: &[Peer]) -> Option<Peer> {
        let leader = match election::decide(&self.handles.claim(), true, peers) {
            Verdict::Follow(leader) => Some(leader),
            Verdict::Lead | Verdict::HandOver(_) | Verdict::Await(_) => None,
        };
        let is_waiting = leader.is_some_and(|leader| !leader.is(SmState::Master));
        self.masterless_since = is_waiting.then(|| self.masterless_since.unwrap_or_else(Instant::now));
        let is_in_vain = self.masterless_since.take_if(|since| since.elapsed() > LONGEST_INTERREGNUM).is_some();
        leader.filter(|_| !is_in_vain)
    }

    async fn lead(&mut self, finding: Finding) -> Result<(), Exit> {
        let began = Instant::now();
        let outcome = master::reign(self.handles, &mut self.inbox, finding).await;
        withdraw_plan(self.handles);
        outcome?;
        self.brief_terms = if began.elapsed() < BRIEF_TERM { self.brief_terms.saturating_add(1) } else { 0 };
        if self.brief_terms > MOST_BRIEF_TERMS {
            sleep(BRIEF_TERM).await;
        }
        Ok(())
    }

    async fn follow(&mut self, leader: Peer, Finding { site, failures, peers, start }: Finding) -> Result<(), Exit> {
        let (handles, name) = (self.handles, site.fabric.label(leader.port));
        if handles.mode == Mode::Once {
            handles.events.error("role", format!("{name} manages this subnet, so nothing was changed"));
            return Err(Exit::Once { subnet_up: false });
        }
        set_state(handles, SmState::Standby, &format!("behind {name}"));
        publish_unplanned(handles, &site, &failures, peers, start);
        self.suspect = look_on(handles, &mut self.inbox, standby::follow(handles, site, leader)).await?.flatten();
        Ok(())
    }
}

/// Discovers the fabric and its managers, and waits for the link if it has to. `suspect` has just failed its polls.
async fn find(
    handles: &Handles,
    inbox: &mut Inbox,
    cause: &'static str,
    suspect: Option<Guid>,
) -> Result<Finding, Exit> {
    let mut is_waiting = false;
    loop {
        let look = async {
            if is_waiting {
                sleep(LINK_POLL).await;
            }
            let start = Start::now(handles, cause);
            handles.hints.forget_fabric();
            m_keys::note(handles, handles.config().keys.m_key);
            let (mut site, failures) = discover(handles).await?;
            let peers = survey(handles, &mut site, suspect).await;
            Ok::<_, String>(Finding { site, failures, peers, start })
        };
        let why = tokio::select! {
            biased;
            exit = inbox.defer_until_stop() => return Err(exit),
            found = look => match found {
                Ok(finding) => return Ok(finding),
                Err(why) => why,
            },
        };
        inbox.refuse_deferred(&why);
        report_blind(handles, &why);
        if handles.mode == Mode::Once {
            return Err(Exit::Once { subnet_up: false });
        }
        set_state(handles, SmState::Discovering, "waiting for the link");
        handles.report("waiting for the link", 0, 0);
        is_waiting = true;
    }
}

fn set_state(handles: &Handles, state: SmState, why: &str) {
    if handles.state() != state {
        handles.replica.forget_copy();
    }
    let changed = handles.publisher.set_state(state);
    if state != SmState::Master {
        handles.client.allow_sets_until(None);
    }
    if changed {
        let name = match state {
            SmState::NotActive => "NOT ACTIVE".into(),
            other => other.to_string().to_uppercase(),
        };
        handles.events.info("role", format!("Entering {name} state: {why}"));
    }
}

/// With no plan in the snapshot, the SA and multicast stand down.
fn withdraw_plan(handles: &Handles) {
    let snapshot = handles.snapshot();
    let mut bare = Snapshot::new(snapshot.fabric.clone(), snapshot.paths.clone(), snapshot.config.clone());
    bare.peers = snapshot.peers.clone();
    handles.publisher.set_snapshot(Arc::new(bare));
}
