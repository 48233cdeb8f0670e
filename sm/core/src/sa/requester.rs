//! Who sent a request, and what that port may see.

use mad_wire::sa::Components;
use mad_wire::{Address, Gid, Guid, Key, Lid, Mad, PKey, Packet};

use super::AliasIndex;
use crate::Snapshot;
use crate::fabric::{Node, Port, PortId};

/// An end port that has its LID.
#[derive(Clone, Copy)]
pub(super) struct EndPort<'a> {
    pub id: PortId,
    pub node: &'a Node,
    pub port: &'a Port,
    pub keys: &'a [PKey],
    /// The port's own GUID, or the alias by which it was named.
    pub guid: Guid,
}

impl<'a> EndPort<'a> {
    fn at(snapshot: &'a Snapshot, id: PortId) -> Option<Self> {
        let node = snapshot.fabric.node(id.node)?;
        let port = node.port(id.port)?;
        let keys = snapshot.pkeys_in_force(id).map(|keys| &keys[..]).or_else(|| Some(&snapshot.granted(id)?.keys[..]));
        Some(EndPort { id, node, port, keys: keys.unwrap_or_default(), guid: port.guid })
    }

    pub fn by_lid(snapshot: &'a Snapshot, lid: Lid) -> Option<Self> {
        Self::at(snapshot, snapshot.by_lid(lid)?)
    }

    pub fn by_guid(snapshot: &'a Snapshot, guid: Guid) -> Option<Self> {
        Self::of(snapshot, snapshot.by_guid(guid)?)
    }

    /// The end port that stands for a port: port 0 for any port of a switch, and otherwise the port itself.
    pub fn of(snapshot: &'a Snapshot, id: PortId) -> Option<Self> {
        Self::by_lid(snapshot, snapshot.lid(id)?)
    }

    pub fn all(snapshot: &'a Snapshot) -> impl Iterator<Item = Self> {
        snapshot.fabric.end_ports().filter_map(|(id, ..)| Self::of(snapshot, id).filter(|end| end.id == id))
    }

    pub fn lid(&self) -> Lid {
        self.port.info.lid
    }

    pub fn gid(&self, snapshot: &Snapshot) -> Gid {
        Gid::new(snapshot.prefix(), self.guid)
    }

    /// Whether the port is in the partition, as a member of either kind.
    pub fn holds(&self, pkey: PKey) -> bool {
        pkey.is_valid() && self.keys.iter().any(|key| key.base() == pkey.base())
    }

    /// All ports of a switch, or else this one alone.
    pub fn ports(&self) -> impl Iterator<Item = (PortId, &'a Port)> + use<'a> {
        let id = self.id;
        let is_switch = self.node.is_switch();
        self.node.ports().filter(move |(other, port)| (is_switch || *other == id) && port.is_read())
    }
}

/// The P_Key table of the manager's own port.
pub(super) fn own_keys(snapshot: &Snapshot) -> &[PKey] {
    EndPort::of(snapshot, snapshot.fabric.local).map_or(&[], |end| end.keys)
}

pub(super) fn is_local(snapshot: &Snapshot, gid: Gid) -> bool {
    [Gid::DEFAULT_PREFIX, snapshot.prefix()].contains(&gid.prefix())
}

pub(super) fn can_talk(ours: &[PKey], theirs: &[PKey]) -> bool {
    ours.iter().any(|key| theirs.iter().any(|other| key.reaches(*other)))
}

/// The port that sent a request. Without the SA key it sees only the ports that it shares a partition with, and every
/// answer is filtered through its `sees` methods.
pub struct Requester<'a> {
    pub(super) snapshot: &'a Snapshot,
    aliases: &'a AliasIndex,
    pub(super) end: EndPort<'a>,
    /// Where the request came from.
    pub(super) address: Address,
    /// It presented the SA key.
    pub(super) is_trusted: bool,
}

impl<'a> Requester<'a> {
    /// `None` for a request that gets no reply: one from an unknown LID or, as the specification has it, with a wrong
    /// key.
    pub fn of(snapshot: &'a Snapshot, aliases: &'a AliasIndex, packet: &Packet) -> Option<Self> {
        let key = packet.mad.sa_key();
        let end = EndPort::by_lid(snapshot, packet.address.lid)?;
        let is_trusted = key != Key(0);
        if is_trusted && key != snapshot.config.keys.sa_key {
            return None;
        }
        Some(Requester { snapshot, aliases, end, address: packet.address, is_trusted })
    }

    pub fn guid(&self) -> Guid {
        self.end.port.guid
    }

    /// The port that has this GUID as its own or as an alias.
    pub(super) fn port_by_guid(&self, guid: Guid) -> Option<EndPort<'a>> {
        let by_alias = || Some(EndPort { guid, ..EndPort::by_guid(self.snapshot, self.aliases.port_of(guid)?)? });
        EndPort::by_guid(self.snapshot, guid).or_else(by_alias)
    }

    /// The port that a GID of this subnet names. The link-local prefix is as good as the subnet's.
    pub(super) fn port_by_gid(&self, gid: Gid) -> Option<EndPort<'a>> {
        if is_local(self.snapshot, gid) { self.port_by_guid(gid.guid()) } else { None }
    }

    pub(super) fn sees(&self, other: &EndPort) -> bool {
        self.is_trusted || self.end.id == other.id || can_talk(self.end.keys, other.keys)
    }

    /// Whether the requester may see one `port` of `owner`. It sees a switch's port if it sees the switch, or the end
    /// port that the port faces.
    pub(super) fn sees_port(&self, owner: &EndPort, port: &Port) -> bool {
        let faced = || EndPort::of(self.snapshot, port.peer?).filter(|far| !far.node.is_switch());
        self.sees(owner) || owner.node.is_switch() && faced().is_some_and(|far| self.sees(&far))
    }

    pub(super) fn sees_partition(&self, pkey: PKey) -> bool {
        self.is_trusted || self.end.holds(pkey)
    }

    /// The end port whose LID starts the request's record, or all of them if that component is not in the mask.
    pub(super) fn subjects(&self, request: &Mad) -> impl Iterator<Item = EndPort<'a>> + use<'a> {
        let is_named = request.components().has(Components::bit(0));
        let lid = mad_wire::Field::get(request.data(), 0, 16);
        let one = if is_named { EndPort::by_lid(self.snapshot, lid) } else { None };
        let all = if is_named { None } else { Some(EndPort::all(self.snapshot)) };
        one.into_iter().chain(all.into_iter().flatten())
    }
}
