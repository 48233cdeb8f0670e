//! The rules for servers that are cabled differently from the others of their unit. [`crate::rails`] defines units and
//! rails.

mod crossed;
mod leaf_name;
mod missing;
mod slow;

use mad_wire::Guid;
use mad_wire::smp::NodeType;
use rsm_text::count;
use rustc_hash::FxHashSet;

use super::diagnosis::Diagnosis;
use super::finding::{servers, some_of};
use super::{Kind, Severity};
use crate::fabric::{Fabric, Node, PortId, server_name};
use crate::rails::{self, CabledServer, Unit};

pub(super) fn check(diagnosis: &mut Diagnosis) {
    let units = rails::units(diagnosis.fabric);
    missing::leaves(diagnosis, &units);
    missing::adapters(diagnosis, &units);
    missing::fewer_rails(diagnosis, &units);
    not_compared(diagnosis, &units);
    crossed::check(diagnosis, &units);
    slow::check(diagnosis, &units);
    unnamed(diagnosis);
}

fn is_unnamed(node: &Node) -> bool {
    node.is_host() && node.info.node_type == NodeType::Ca && server_name(&node.name).is_none()
}

/// The ports of a switch that lead to adapters with no name.
fn unnamed_on(fabric: &Fabric, switch: Guid) -> Vec<PortId> {
    let ports = fabric.node(switch).into_iter().flat_map(Node::ports);
    ports
        .filter(|(_, port)| port.peer.and_then(|far| fabric.node(far.node)).is_some_and(is_unnamed))
        .map(|(id, _)| id)
        .collect()
}

fn ports_of<'a>(servers: impl IntoIterator<Item = &'a CabledServer<'a>>) -> Vec<PortId> {
    servers.into_iter().flat_map(|server| &server.plugs).map(|plug| plug.id).collect()
}

/// On a fabric with rails, it says which servers with several adapters are in no unit.
fn not_compared(diagnosis: &mut Diagnosis, units: &[Unit]) {
    if units.is_empty() {
        return;
    }
    let compared: FxHashSet<&str> = units.iter().flat_map(|unit| &unit.servers).map(|server| server.name).collect();
    let mut others = diagnosis.fabric.servers();
    others.retain(|server| server.adapters.len() > 1 && server.name.is_some_and(|name| !compared.contains(name)));
    if !others.is_empty() {
        let names = servers(others.iter().filter_map(|server| server.name));
        let message = format!(
            "the rails of {names} were not checked, since there are too few similar servers on the same leaves"
        );
        let ports: Vec<PortId> = others.iter().flat_map(|server| server.ports()).collect();
        let action = "`rsmctl doctor --topology` checks them against a cabling plan.";
        diagnosis.add(Kind::NotChecked, Severity::Note, &ports, message, action);
    }
}

/// Reports the adapters that have no host name. It is only a note, since every adapter lacks one while its server is
/// off or boots.
fn unnamed(diagnosis: &mut Diagnosis) {
    let fabric = diagnosis.fabric;
    let adapters: Vec<&Node> = fabric.nodes().filter(|node| is_unnamed(node)).collect();
    if adapters.is_empty() {
        return;
    }
    let ports: Vec<PortId> = adapters.iter().flat_map(|node| node.ports()).map(|(id, _)| id).collect();
    let mut places: Vec<String> = ports.iter().map(|&id| fabric.label(fabric.peer(id).unwrap_or(id))).collect();
    places.sort_by(|a, b| sm_routing::natural_order(a, b));
    let (has, its) = if adapters.len() == 1 { ("has", "its") } else { ("have", "their") };
    let message = format!(
        "{} {has} no host name, so {its} rails were not checked: on {}",
        count(adapters.len(), "adapter"),
        some_of(places.into_iter())
    );
    let action = "Boot those servers, give each a host name, and run rdma-ndd there. Or name the adapters in the node name \
                  map. `rsmctl servers` lists them.";
    diagnosis.add(Kind::UnnamedAdapters, Severity::Note, &ports, message, action);
}
