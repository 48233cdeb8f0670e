//! What the SA tells the rest of the daemon, as plain data.

use std::time::Duration;

use jiff::Timestamp;
use mad_wire::sa::{JoinState, McMemberRecord};
use mad_wire::{Gid, Guid, Lid, Mtu, PKey, Rate};
use sm_core::Snapshot;
use sm_core::fabric::PortId;
use sm_core::sa::Group;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MulticastGroup {
    pub mgid: Gid,
    pub mlid: Lid,
    pub pkey: PKey,
    pub qkey: u32,
    pub mtu: Mtu,
    pub rate: Rate,
    pub sl: u8,
    /// The partition policy names it, so it exists without members too.
    pub from_policy: bool,
    /// By port GUID.
    pub members: Vec<GroupMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupMember {
    pub port: PortId,
    /// The port's own, or the alias that joined.
    pub port_guid: Guid,
    /// Some of `full`, `non-member`, `send-only` and `send-only-full`.
    pub states: Vec<&'static str>,
}

/// The latest refusal of one port by one group. It is forgotten when that join succeeds or is no longer tried.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefusedJoin {
    pub port: PortId,
    pub port_guid: Guid,
    pub mgid: Gid,
    /// `mtu`, `rate`, `partition`, `no_group`, `parameters`, `limit` or `no_mlid`.
    pub kind: &'static str,
    /// What the join needs, such as `MTU 4096`.
    pub asked: String,
    /// What there is, such as `MTU 2048`.
    pub allowed: String,
    /// A sentence with the host, the group and both values. Safe to print.
    pub message: String,
    /// What to do about it.
    pub action: &'static str,
    /// Whether the group is an IPoIB broadcast group, without which the interface has no carrier.
    pub is_broadcast: bool,
    pub time: Timestamp,
    pub count: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SaStats {
    /// Since the start.
    pub requests: u64,
    /// The same by attribute, such as `PathRecord`.
    pub by_attribute: Vec<(&'static str, u64)>,
    /// Requests that got an error status other than "no records".
    pub errors: u64,
    /// Requests that were dropped because their queue was full.
    pub busy: u64,
    /// Waiting now.
    pub queued: usize,
    /// Over the last ten seconds.
    pub per_second: f64,
    /// From arrival to reply, over the last minute or two.
    pub latency_p50: Duration,
    pub latency_p99: Duration,
    pub latency_max: Duration,
    pub groups: usize,
    pub memberships: usize,
    pub services: usize,
    pub subscriptions: usize,
}

const STATE_NAMES: [(JoinState, &str); 4] = [
    (JoinState::FULL, "full"),
    (JoinState::NON_MEMBER, "non-member"),
    (JoinState::SEND_ONLY, "send-only"),
    (JoinState::SEND_ONLY_FULL, "send-only-full"),
];

pub(super) fn describe(Group { record, founder, members }: &Group, snapshot: &Snapshot) -> MulticastGroup {
    let members = members.iter().filter_map(|(&port_guid, member)| {
        let states = STATE_NAMES.iter().filter(|(state, _)| member.state.contains(*state)).map(|named| named.1);
        Some(GroupMember { port: snapshot.by_guid(member.port)?, port_guid, states: states.collect() })
    });
    let McMemberRecord { mgid, mlid, pkey, qkey, mtu, rate, sl, .. } = *record;
    MulticastGroup { mgid, mlid, pkey, qkey, mtu, rate, sl, from_policy: founder.is_none(), members: members.collect() }
}
