//! `rsmctl nodes`, `links` and `groups`.

use rsm_text::Table;
use sm_api::{Groups, Links, NodeKind, Nodes, Request, host_list, partition_label};

use crate::ctl::formatting::{self, or_dash};
use crate::ctl::{Outcome, Session};

pub(super) fn nodes(session: &Session) -> Outcome {
    session.show(&session.ask(&Request::Nodes)?, |reply: &Nodes| {
        let mut table = Table::new(&["KIND", "GUID", "PORT", "PORT GUID", "LID", "STATE", "NAME"]);
        for (node, end) in reply.nodes.iter().flat_map(|node| node.ports.iter().map(move |end| (node, end))) {
            let kind = match node.kind {
                NodeKind::Switch => "switch",
                NodeKind::Host => "host",
                NodeKind::Router => "router",
                NodeKind::Aggregation => "aggregation",
            };
            let lids = end.lid.range(end.lmc).skip(1).last().map(|last| format!("-{last}")).unwrap_or_default();
            let lids = format!("{}{lids}", end.lid);
            let name = node.port(end.port).node_label();
            let state = formatting::port_state(&end.state, node.out_of_reach);
            table.row(&[&kind, &node.guid, &end.port, &end.port_guid, &lids, &state, &name]);
        }
        table.to_string()
    })?;
    Ok(true)
}

pub(super) fn links(session: &Session) -> Outcome {
    session.show(&session.ask(&Request::Links)?, |reply: &Links| {
        let mut table = Table::new(&["PORT", "PEER", "STATE", "LINK", "Gb/s", "MTU", "NOTE"]);
        for link in &reply.links {
            let [near, far] = &link.ports;
            let note = link.avoided.as_deref().unwrap_or_default();
            table.row(&[
                near,
                far,
                &formatting::port_state(&link.state, link.out_of_reach),
                &formatting::width_and_speed(link),
                &or_dash(link.rate_gbps),
                &or_dash(link.mtu),
                &note,
            ]);
        }
        for loose in &reply.loose_ports {
            let state = if loose.state == "disabled" { "Down" } else { "-" };
            table.row(&[&loose.port, &"-", &state, &"-", &"-", &"-", &loose.state]);
        }
        table.to_string()
    })?;
    Ok(true)
}

pub(super) fn groups(session: &Session) -> Outcome {
    session.show(&session.ask(&Request::Groups)?, |reply: &Groups| {
        let mut table = Table::new(&["MGID", "MLID", "PARTITION", "MTU", "Gb/s", "SL", "MEMBERS", "HOSTS"]);
        for group in &reply.groups {
            let mtu = or_dash(group.mtu);
            let rate = or_dash(group.rate_gbps);
            let partition = partition_label(group.partition.as_deref(), group.pkey);
            let hosts = host_list(group.members.iter().map(|member| &member.port));
            table.row(&[&group.mgid, &group.mlid, &partition, &mtu, &rate, &group.sl, &group.members.len(), &hosts]);
        }
        table.to_string()
    })?;
    Ok(true)
}
