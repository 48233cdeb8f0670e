//! SMPs that come unasked: traps and SMInfo. They are answered on the thread that receives them, so a master that is
//! busy is never taken for a dead one.

use std::sync::Arc;

use mad_wire::smp::{Notice, SmControl, SmInfo, SmState};
use mad_wire::{Attribute, Class, Key, Lid, Mad, Method, Packet, Status};
use sm_core::election::{Claim, RoleEvent};
use sm_core::smp::Target;
use sm_core::sweep::Trap;

use super::transfer::{self, Piece, Question};
use super::{Handles, m_keys, policy_sync, policy_transfer, token_sync};

pub(crate) fn listen(handles: &Arc<Handles>) {
    for class in [Class::SubnLid, Class::SubnDirected, Class::Vendor] {
        let handler = if class.is_smp() { on_smp } else { on_replica_request };
        let weak = Arc::downgrade(handles);
        handles.client.on_request(class, move |_, packet| {
            if let Some(handles) = weak.upgrade() {
                handler(&handles, packet);
            }
        });
    }
}

fn on_replica_request(handles: &Handles, request: Packet) {
    handles.replica.serve(request, handles.state(), handles.config().keys.sm_key);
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
    if handles.state() != SmState::Master {
        return None;
    }
    if let Some(trap) = Trap::of(&mad.attribute()) {
        handles.traps.post(trap);
    }
    // A port checks the M_Key of a repress as it does that of a Set.
    let snapshot = handles.snapshot();
    let sender = snapshot.plan.as_ref().and_then(|plan| plan.lids.holder(from));
    let key = handles.smps.keyring().read().key(Target::Port(sender.unwrap_or_default()));
    Some(mad.response(Status::OK).with_m_key(key))
}

/// The kernel leaves the M_Key check of SMInfo to the manager. As in OpenSM, the SM_Key is shown to whoever passes it.
fn on_sm_info(handles: &Handles, mad: &Mad) -> Option<Mad> {
    let keys = handles.config().keys.clone();
    let holds_m_key = keys.m_key == Key(0) || mad.m_key() == keys.m_key || mad.m_key() == m_keys::in_force(handles);
    if !holds_m_key && (mad.method() == Method::Set || keys.m_key_protection > 1) {
        return None;
    }
    // At protection level 0 any port shows its M_Key, so a caller proves nothing by having it.
    let passes_m_key_check = holds_m_key || keys.m_key_protection == 0;
    if mad.method() == Method::Get && transfer::is_request(mad) {
        let answer = if passes_m_key_check { on_transfer_request(handles, mad, keys.sm_key) } else { None };
        return Some(answer.unwrap_or_else(|| transfer::refusal(mad)));
    }
    let caller = Claim::read(mad);
    let is_trusted = handles.claim().trusts(&caller);
    if handles.state() == SmState::Standby && passes_m_key_check {
        policy_sync::hear(handles, &caller);
    }
    let mut status = Status::OK;
    if mad.method() == Method::Set {
        let control = SmControl::from_code(u8::try_from(mad.modifier()).unwrap_or(0));
        if handles.change_role(RoleEvent::Control { control, sender: caller, is_trusted }) {
            handles.traps.post_predecessor((control == SmControl::Handover).then_some(caller.info.guid));
        } else {
            status = Status::INVALID_FIELD;
        }
    }
    let mut me = handles.claim();
    if caller.hello.is_some() && me.info.state == SmState::Master && has_changed(handles, &caller) {
        handles.traps.post(Trap::ManagerChanged(caller.info.guid));
    }
    if let (Some(mine), Some(theirs)) = (&mut me.hello, caller.hello)
        && is_trusted
    {
        mine.earlier_key = m_keys::exchange(handles, mad.m_key(), &theirs);
    }
    if !passes_m_key_check {
        me.info.sm_key = Key(0);
        me.hello = None;
    }
    // The request's own `Hello` must not come back as if it were this manager's.
    let mut reply = mad.response(status);
    reply.data_mut().fill(0);
    Some(me.write(reply))
}

/// Answers a manager that reads this one's policy or tokens. It gives `None` if the request is to be refused.
fn on_transfer_request(handles: &Handles, mad: &Mad, sm_key: Key) -> Option<Mad> {
    match Question::read(mad, sm_key)? {
        Question::Policy { since } => Some(transfer::reply(mad, &policy_transfer::summary(handles, since)?)),
        Question::Tokens { digest } => Some(transfer::reply(mad, &token_sync::summary(handles, digest))),
        Question::Piece { digest, number } => {
            let document =
                policy_transfer::document(handles, digest).or_else(|| token_sync::document(handles, digest))?;
            Some(transfer::reply(mad, &Piece::of(&document, number)?))
        }
    }
}

/// Whether a manager's state, rank or policy is other than the master last heard.
fn has_changed(handles: &Handles, caller: &Claim) -> bool {
    !handles.snapshot().peers.iter().filter_map(|peer| peer.claim).any(|known| known.is_like(caller))
}
