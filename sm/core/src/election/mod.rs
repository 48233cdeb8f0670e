//! Who is master: what managers say of themselves, and the verdict that follows. [`Role`] is the state machine.

mod machine;

use std::cmp::Reverse;

use mad_wire::smp::{SmInfo, SmState};
use mad_wire::{Guid, Key, Layout, Lid, Mad, attribute};

pub use self::machine::{Role, RoleEvent};
use crate::fabric::PortId;

attribute! {
    /// What rsm managers tell each other in the bytes of an SMP that SMInfo leaves unused.
    pub struct Hello {
        192 + 32 => magic: u32,
        /// The sender gave up being master when told to, and does not want it back while there is one.
        224 +  1 => yielding: bool,
        /// The sender cannot get into the devices. It is yielding too, for managers that do not know this bit.
        225 +  1 => is_locked_out: bool,
        /// The sender knows of a manager that may have a later policy than its own.
        226 +  1 => doubts_policy: bool,
        /// In a request, asks for one of the M_Keys that the manager has had before, counting from 1.
        232 +  8 => earlier_key_wanted: u8,
        /// Stands for the rsm managers that the sender knows of, itself included.
        240 + 16 => roster: u16,
        256 + 64 => policy_digest: u64,
        /// Names the state that the master has to share, or that a standby has a copy of.
        320 + 64 => replica: u64,
        /// In a reply, the key that was asked for. In a request, one that the sender offers. 0 is none.
        384 + 64 => earlier_key: Key,
        /// 0 if no QoS policy is in force, as on a manager that knows of none.
        448 + 32 => qos_digest: u32,
        /// Names the shared policy that the sender has on its disk. It is 0 from a manager that shares none.
        480 + 32 => policy_stamp: u32,
    }
}

impl Hello {
    pub const MAGIC: u32 = u32::from_be_bytes(*b"rsm1");

    pub fn shares_policy(&self) -> bool {
        self.policy_stamp != 0
    }

    /// Whether the two would program other P_Keys, and that is not just a change on its way from one to the other.
    pub(crate) fn is_at_odds_with(&self, other: &Hello) -> bool {
        let is_on_its_way = self.shares_policy() && other.shares_policy() && self.policy_stamp != other.policy_stamp;
        self.policy_digest != other.policy_digest && !is_on_its_way
    }
}

/// What a manager says of itself in a Get or a Set of SMInfo, or in the reply to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub info: SmInfo,
    /// Only rsm has one.
    pub hello: Option<Hello>,
}

impl Claim {
    pub fn read(mad: &Mad) -> Claim {
        Claim {
            info: mad.attribute(),
            hello: Some(mad.attribute::<Hello>()).filter(|hello| hello.magic == Hello::MAGIC),
        }
    }

    pub fn write(&self, mad: Mad) -> Mad {
        let mut mad = mad.with(&self.info);
        if let Some(hello) = &self.hello {
            hello.encode(mad.data_mut());
        }
        mad
    }

    /// What managers are ordered by: priority, and then the lower GUID. One that is yielding comes after all that are
    /// not.
    fn rank(&self) -> (bool, u8, Reverse<Guid>) {
        (!self.hello.is_some_and(|hello| hello.yielding), self.info.priority, Reverse(self.info.guid))
    }

    /// Whether the two differ only in what changes all the time, or in a key that one of them withholds.
    pub fn is_like(&self, other: &Claim) -> bool {
        self.steady_part() == other.steady_part()
    }

    fn steady_part(&self) -> Claim {
        let steady = |hello| Hello { replica: 0, roster: 0, earlier_key_wanted: 0, earlier_key: Key(0), ..hello };
        Claim { info: SmInfo { act_count: 0, sm_key: Key(0), ..self.info }, hello: self.hello.map(steady) }
    }

    pub fn outranks(&self, other: &Claim) -> bool {
        // OpenSM cannot see that a manager is yielding, and both sides have to agree.
        let plain = |claim: &Claim| Claim { hello: None, ..*claim }.rank();
        if self.hello.is_some() && other.hello.is_some() {
            self.rank() > other.rank()
        } else {
            plain(self) > plain(other)
        }
    }

    /// A manager with another SM_Key is ignored, as OpenSM does it. With key 0, none is.
    pub fn trusts(&self, other: &Claim) -> bool {
        self.info.sm_key == Key(0) || self.info.sm_key == other.info.sm_key
    }
}

/// Another port that has IsSM set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    pub port: PortId,
    pub guid: Guid,
    pub lid: Lid,
    /// `None` if it did not answer.
    pub claim: Option<Claim>,
    /// It does not accept the M_Key in force, or says that it cannot get into the devices.
    pub lacks_m_key: bool,
}

impl Peer {
    /// Whether it answered, and gave this state.
    pub fn is(&self, state: SmState) -> bool {
        self.claim.is_some_and(|claim| claim.info.state == state)
    }

    /// Whether the two differ only in what changes all the time.
    pub fn is_like(&self, other: &Peer) -> bool {
        let claims_are_alike = match (self.claim, other.claim) {
            (Some(claim), Some(other)) => claim.is_like(&other),
            (claim, other) => claim.is_none() && other.is_none(),
        };
        claims_are_alike && (self.port, self.lacks_m_key) == (other.port, other.lacks_m_key)
    }

    /// Whether it is a standby to which a master with this `master_priority` does not give way.
    pub fn stands_by_within(&self, master_priority: u8) -> bool {
        let is_within = self.claim.is_some_and(|claim| claim.info.priority <= master_priority);
        master_priority > 0 && is_within && self.is(SmState::Standby)
    }

    /// Whether it answered as rsm does.
    pub fn is_rsm(&self) -> bool {
        self.claim.is_some_and(|claim| claim.hello.is_some())
    }
}

/// What a manager should do about its role, given what the others have said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Be master, or stay it.
    Lead,
    /// Stand by, and poll this manager.
    Follow(Peer),
    /// This manager should be master in our place.
    HandOver(Peer),
    /// This is a second master, of lower rank. Change nothing until it has handed over.
    Await(Peer),
}

/// Whether a master hands over to a standby of higher rank. It gives way to a second master of higher rank in any case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preemption {
    Allowed,
    Refused,
}

/// The highest manager that `me` trusts and `accept` takes.
fn best(me: &Claim, peers: &[Peer], accept: impl Fn(&Claim) -> bool) -> Option<(Peer, Claim)> {
    let heard = peers.iter().filter_map(|peer| Some((*peer, peer.claim?)));
    // One that lacks the M_Key is no candidate. If it is master all the same, it has to be reckoned with.
    let counts = |peer: &Peer| !peer.lacks_m_key || peer.is(SmState::Master);
    heard
        .filter(|(peer, claim)| counts(peer) && me.trusts(claim) && accept(claim))
        .max_by_key(|(_, claim)| claim.rank())
}

/// Holds the election, as the manager `me` sees it.
pub fn decide(me: &Claim, preemption: Preemption, peers: &[Peer]) -> Verdict {
    let master = best(me, peers, |claim| claim.info.state == SmState::Master);
    let above = |states: &[SmState]| best(me, peers, |claim| states.contains(&claim.info.state) && claim.outranks(me));
    match (me.info.state, master) {
        (SmState::Master, Some((peer, claim))) if claim.outranks(me) => Verdict::HandOver(peer),
        (SmState::Master, Some((peer, _))) => Verdict::Await(peer),
        (SmState::Master, None) => match above(&[SmState::Standby]) {
            Some((peer, _)) if preemption == Preemption::Allowed => Verdict::HandOver(peer),
            _ => Verdict::Lead,
        },
        (_, Some((peer, _))) => Verdict::Follow(peer),
        (_, None) => {
            above(&[SmState::Standby, SmState::Discovering]).map_or(Verdict::Lead, |(peer, _)| Verdict::Follow(peer))
        }
    }
}

/// Whether `me` may act as master: no other manager is master, or is about to be in its place.
pub fn is_undisputed(me: &Claim, peers: &[Peer]) -> bool {
    decide(me, Preemption::Refused, peers) == Verdict::Lead
}

/// The standby to hand over to when the master is told to go.
pub fn successor(me: &Claim, peers: &[Peer]) -> Option<Peer> {
    best(me, peers, |claim| claim.info.state == SmState::Standby).map(|(peer, _)| peer)
}

#[cfg(test)]
mod tests {
    use SmState::{Discovering, Master, NotActive, Standby};

    use super::*;

    fn claim(guid: u64, priority: u8, state: SmState) -> Claim {
        Claim { info: SmInfo { guid: Guid(guid), sm_key: Key(1), act_count: 0, priority, state }, hello: None }
    }

    fn peer(claim: Claim) -> Peer {
        Peer { port: PortId::default(), guid: claim.info.guid, lid: Lid(1), claim: Some(claim), lacks_m_key: false }
    }

    #[test]
    fn a_starting_manager_follows_any_master_and_the_master_hands_over_by_priority_then_guid() {
        let low = peer(claim(1, 0, Master));
        let high = peer(claim(9, 5, Standby));
        assert_eq!(decide(&claim(9, 5, Discovering), Preemption::Allowed, &[low]), Verdict::Follow(low));
        assert_eq!(decide(&claim(1, 0, Master), Preemption::Allowed, &[high]), Verdict::HandOver(high));
        assert_eq!(decide(&claim(1, 0, Master), Preemption::Refused, &[high]), Verdict::Lead);
        assert_eq!(decide(&claim(1, 5, Master), Preemption::Allowed, &[high]), Verdict::Lead);
    }

    #[test]
    fn of_two_masters_the_lower_gives_way_even_if_told_to_keep_its_place() {
        let a = claim(1, 0, Master);
        let b = claim(2, 0, Master);
        assert_eq!(decide(&a, Preemption::Refused, &[peer(b)]), Verdict::Await(peer(b)));
        assert_eq!(decide(&b, Preemption::Refused, &[peer(a)]), Verdict::HandOver(peer(a)));
    }

    #[test]
    fn silent_inactive_and_foreign_managers_do_not_count() {
        let mut foreign = claim(1, 15, Master);
        foreign.info.sm_key = Key(2);
        let peers = [peer(foreign), peer(claim(2, 15, NotActive)), Peer { claim: None, ..peer(foreign) }];
        assert_eq!(decide(&claim(9, 0, Discovering), Preemption::Allowed, &peers), Verdict::Lead);
    }

    #[test]
    fn a_standby_that_lacks_the_m_key_is_neither_handed_over_to_nor_waited_for() {
        let peers = [Peer { lacks_m_key: true, ..peer(claim(1, 15, Standby)) }];
        assert_eq!(decide(&claim(9, 0, Master), Preemption::Allowed, &peers), Verdict::Lead);
        assert_eq!(decide(&claim(9, 0, Discovering), Preemption::Allowed, &peers), Verdict::Lead);
        assert_eq!(successor(&claim(9, 0, Master), &peers), None);
    }

    #[test]
    fn a_manager_that_was_told_to_hand_over_is_not_handed_back_to() {
        let hello = Some(Hello { magic: Hello::MAGIC, yielding: true, ..Hello::default() });
        let me = Claim { hello: Some(Hello::default()), ..claim(9, 0, Master) };
        let sent = Claim { hello, ..claim(1, 15, Standby) }.write(Mad::get::<SmInfo>(mad_wire::Class::SubnDirected, 0));
        assert_eq!(decide(&me, Preemption::Allowed, &[peer(Claim::read(&sent))]), Verdict::Lead);
        // OpenSM waits for it all the same, so it must not wait for OpenSM.
        assert_eq!(
            decide(&Claim { hello, ..claim(1, 0, Standby) }, Preemption::Allowed, &[peer(claim(9, 0, Standby))]),
            Verdict::Lead
        );
    }
}
