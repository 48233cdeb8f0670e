//! SMPs that come unasked: traps and SMInfo. They are answered on the thread that receives them, so a master that is
//! busy with a sweep is never taken for a dead one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mad_wire::smp::{Notice, SmControl, SmInfo, SmState, trap};
use mad_wire::{Attribute, Class, Guid, Key, Lid, Mad, Method, Packet, Status};
use parking_lot::Mutex;
use sm_core::election::{self, Claim};
use tokio::sync::Notify;

use crate::manager::Handles;
use crate::manager::discovery::Depth;
use crate::sender::Target;

/// The most of each kind of hint that can wait, where the wire decides how many there are.
const MOST: usize = 64;

/// What the master has to look into. However many traps a node sends, they come to one hint.
#[derive(Debug, Default)]
pub(super) struct Hints {
    pub changed: BTreeMap<Lid, Depth>,
    /// Traps that report errors, by subject and number.
    pub alarms: BTreeSet<(Lid, u16)>,
    /// Managers that spoke to this one, and are not as it knows them.
    pub callers: BTreeSet<Guid>,
    /// The manager that handed over to this one.
    pub predecessor: Option<Guid>,
    /// The process did not run for longer than its lease.
    pub woke: bool,
}

#[derive(Default)]
pub(crate) struct Mailbox {
    hints: Mutex<Hints>,
    posted: Notify,
}

impl Mailbox {
    pub(super) fn post(&self, change: impl FnOnce(&mut Hints)) {
        change(&mut self.hints.lock());
        self.posted.notify_one();
    }

    pub(super) fn take(&self) -> Hints {
        std::mem::take(&mut self.hints.lock())
    }

    /// Drops what a discovery that starts now will see for itself.
    pub(super) fn forget_fabric(&self) {
        let mut hints = self.hints.lock();
        *hints = Hints { predecessor: hints.predecessor, ..Hints::default() };
    }

    pub(super) async fn posted(&self) {
        self.posted.notified().await;
    }
}

pub(crate) fn listen(handles: &Arc<Handles>) {
    for class in [Class::SubnLid, Class::SubnDirected, Class::Vendor] {
        let handler = if class.is_smp() {
            on_smp
        } else {
            |handles: &Handles, request| handles.replica.serve(request, handles.state(), handles.config().keys.sm_key)
        };
        let weak = Arc::downgrade(handles);
        handles.client.on_request(class, move |_, packet| {
            if let Some(handles) = weak.upgrade() {
                handler(&handles, packet);
            }
        });
    }
}

fn on_smp(handles: &Handles, request: Packet) {
    let mad = &request.mad;
    let reply = match (mad.method(), mad.attribute_id()) {
        _ if mad.class_version() != 1 => Some(mad.response(Status::BAD_VERSION)),
        (Method::Trap, Notice::ID) => on_trap(handles, mad, request.address.lid),
        (Method::Get | Method::Set, SmInfo::ID) => on_sm_info(handles, mad),
        (Method::Get | Method::Set, _) => Some(mad.response(Status::UNSUPPORTED_ATTRIBUTE)),
        _ => None,
    };
    match reply {
        Some(mad) => handles.client.respond(&Packet { mad, ..request }),
        None => handles.client.count_unexpected(),
    }
}

fn on_trap(handles: &Handles, mad: &Mad, from: Lid) -> Option<Mad> {
    let notice = Some(mad.attribute::<Notice>()).filter(|_| handles.state() == SmState::Master)?;
    let subject = Some(notice.subject()).filter(|lid| lid.is_unicast()).unwrap_or(notice.issuer_lid);
    handles.hints.post(|hints| match notice.trap_number {
        _ if !notice.is_generic => {}
        trap::LINK_STATE_CHANGED => drop(hints.changed.entry(subject).or_insert(Depth::Ports)),
        trap::LOCAL_CHANGE | trap::SYSTEM_IMAGE_CHANGED => drop(hints.changed.insert(subject, Depth::Thorough)),
        number if hints.alarms.len() < MOST => drop(hints.alarms.insert((subject, number))),
        _ => {}
    });
    // A port checks the M_Key of a repress as it does that of a Set.
    let key = handles.smps.keyring().read().key(Target::Port(handles.snapshot().by_lid(from).unwrap_or_default()));
    Some(mad.response(Status::OK).with_m_key(key))
}

/// The kernel leaves the M_Key check of SMInfo to the manager. As in OpenSM, the SM_Key is shown to whoever passes it.
fn on_sm_info(handles: &Handles, mad: &Mad) -> Option<Mad> {
    let keys = handles.config().keys.clone();
    let holds_m_key = keys.m_key == Key(0) || mad.m_key() == keys.m_key;
    if !holds_m_key && (mad.method() == Method::Set || keys.m_key_protection > 1) {
        return None;
    }
    let (caller, mut status) = (Claim::read(mad), Status::OK);
    if mad.method() == Method::Set {
        let control = SmControl::from_code(u8::try_from(mad.modifier()).unwrap_or(0));
        match election::on_control(&handles.claim(), control, &caller) {
            Some(state) => {
                handles
                    .hints
                    .post(|hints| hints.predecessor = (control == SmControl::Handover).then_some(caller.info.guid));
                super::set_state(handles, state, &format!("{control} from {}", caller.info.guid));
            }
            None => status = Status::INVALID_FIELD,
        }
    }
    let mut me = handles.claim();
    if caller.hello.is_some() && me.info.state == SmState::Master && is_news(handles, &caller) {
        handles.hints.post(|hints| hints.callers.extend((hints.callers.len() < MOST).then_some(caller.info.guid)));
    }
    if !holds_m_key && keys.m_key_protection > 0 {
        (me.info.sm_key, me.hello) = (Key(0), None);
    }
    Some(me.write(mad.response(status)))
}

/// Whether a manager's state, rank or policy is other than the master last heard.
fn is_news(handles: &Handles, caller: &Claim) -> bool {
    !handles.snapshot().peers.iter().filter_map(|peer| peer.claim).any(|known| known.is_like(caller))
}
