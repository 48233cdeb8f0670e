//! The records that the snapshot holds.

use mad_wire::sa::{LftRecord, LinkRecord, NodeRecord, PortInfoRecord, SmInfoRecord, SwitchInfoRecord};
use mad_wire::smp::{Capabilities, LftBlock, NodeDescription, NodeInfo, PortInfo, SmInfo};
use mad_wire::{Key, Lid, Mad, PortNum};

use super::record_set::{RecordSet, given};
use super::requester::EndPort;
use super::{Answer, Requester};
use crate::fabric::{Port, PortId};

pub(super) fn nodes(request: &Mad, requester: &Requester) -> Answer {
    let asked: NodeRecord = request.attribute();
    let description = given(request, NodeRecord::DESCRIPTION, &asked.description).map(NodeDescription::text);
    let ends: Vec<_> = match given(request, NodeRecord::PORT_GUID, asked.info.port_guid) {
        Some(guid) if !request.components().has(NodeRecord::LID) => {
            EndPort::by_guid(requester.snapshot, guid).into_iter().collect()
        }
        _ => requester.subjects(request).collect(),
    };
    let matches = |end: &EndPort| description.as_ref().is_none_or(|text| *text == *end.node.description);
    let records = ends.into_iter().filter(|end| requester.sees(end) && matches(end)).map(|end| NodeRecord {
        lid: end.lid(),
        info: NodeInfo { port_guid: end.port.guid, local_port: end.id.port, ..end.node.info },
        description: NodeDescription::new(&end.node.description),
    });
    RecordSet::of(request, NodeRecord::LID | NodeRecord::DESCRIPTION, records)
}

pub(super) fn ports(request: &Mad, requester: &Requester) -> Answer {
    use PortInfoRecord as R;
    let asked: R = request.attribute();
    let options = given(request, R::OPTIONS, asked.options).unwrap_or(0);
    let mut special = R::LID | R::OPTIONS;
    let mut needed = PortInfo::default();
    if request.modifier() & R::SOME_CAPABILITIES != 0 {
        special = special | R::CAPABILITIES | R::CAPABILITIES2;
        needed.capabilities = given(request, R::CAPABILITIES, asked.info.capabilities).unwrap_or_default();
        needed.capabilities2 = given(request, R::CAPABILITIES2, asked.info.capabilities2).unwrap_or_default();
    }
    let is_capable = |info: &PortInfo| {
        info.capabilities.contains(needed.capabilities) && info.capabilities2.contains(needed.capabilities2)
    };
    let records = requester.subjects(request).flat_map(|end| {
        let ports = end.ports().filter(move |(_, port)| is_capable(&port.info) && requester.sees_port(&end, port));
        ports.map(move |(id, port)| R { lid: end.lid(), port: id.port, options, info: shown(&end, port, options) })
    });
    RecordSet::of(request, special, records)
}

/// A port's PortInfo as a requester gets it. The M_Key is cleared before any matching, or a host could search for it.
fn shown(end: &EndPort, port: &Port, options: u8) -> PortInfo {
    const QDR: u8 = 4;
    let mut info = PortInfo { m_key: Key(0), ..*port.info };
    // To a requester that does not know extended speeds, such a link is at least the fastest that it does know.
    if options & PortInfoRecord::EXTENDED_SPEEDS == 0
        && end.port.info.capabilities.contains(Capabilities::EXTENDED_SPEEDS)
        && info.link_speed_ext_active != 0
    {
        info.link_speed_enabled |= QDR;
        info.link_speed_supported |= QDR;
        info.link_speed_active |= QDR;
    }
    info
}

pub(super) fn links(request: &Mad, requester: &Requester) -> Answer {
    let snapshot = requester.snapshot;
    let to_lid = given(request, LinkRecord::TO_LID, request.attribute::<LinkRecord>().to_lid);
    let link = |from: &EndPort, id: PortId, port: &Port| {
        let peer = port.peer?;
        let to =
            EndPort::of(snapshot, peer).filter(|to| to_lid.is_none_or(|lid| snapshot.by_lid(lid) == Some(to.id)))?;
        let link = LinkRecord { from_lid: from.lid(), from_port: id.port, to_port: peer.port, to_lid: to.lid() };
        (requester.sees_port(from, port) && requester.sees_port(&to, to.node.port(peer.port)?)).then_some(link)
    };
    let records =
        requester.subjects(request).flat_map(|from| from.ports().filter_map(move |(id, port)| link(&from, id, port)));
    RecordSet::of(request, LinkRecord::FROM_LID | LinkRecord::TO_LID, records)
}

pub(super) fn switches(request: &Mad, requester: &Requester) -> Answer {
    let record = |end: EndPort| Some(SwitchInfoRecord { lid: end.lid(), info: end.node.switch.as_ref()?.info });
    RecordSet::of(
        request,
        SwitchInfoRecord::LID,
        requester.subjects(request).filter(|end| requester.sees(end)).filter_map(record),
    )
}

pub(super) fn managers(request: &Mad, requester: &Requester, me: SmInfo) -> Answer {
    let snapshot = requester.snapshot;
    let lid = given(request, SmInfoRecord::LID, request.attribute::<SmInfoRecord>().lid);
    let others = snapshot.peers.iter().filter_map(|peer| Some((peer.port, peer.claim?.info)));
    let records = [(snapshot.fabric.local, me)].into_iter().chain(others).filter_map(|(id, info)| {
        let end = EndPort::of(snapshot, id).filter(|end| requester.sees(end))?;
        let record = SmInfoRecord { lid: end.lid(), info: SmInfo { sm_key: Key(0), ..info } };
        lid.is_none_or(|lid| snapshot.by_lid(lid) == Some(end.id)).then_some(record)
    });
    RecordSet::of(request, SmInfoRecord::LID, records)
}

pub(super) fn forwarding(request: &Mad, requester: &Requester) -> Answer {
    const LEN: u16 = LftBlock::LEN as u16;
    let asked = given(request, LftRecord::BLOCK, request.attribute::<LftRecord>().block);
    let seen = requester.subjects(request).filter(|end| requester.sees(end));
    let records = seen.filter_map(|end| Some((end.lid(), end.node.switch.as_deref()?))).flat_map(|(lid, switch)| {
        let blocks = (0..=switch.info.linear_fdb_top.0 / LEN).filter(move |&block| asked.is_none_or(|it| it == block));
        blocks.map(move |block| {
            let route = |at: usize| switch.route(Lid(block * LEN + at as u16)).unwrap_or(PortNum::NONE).0;
            LftRecord { lid, block, table: LftBlock { ports: std::array::from_fn(route) } }
        })
    });
    RecordSet::of(request, LftRecord::LID, records)
}
