//! What `rsmctl sim` does to whole servers and switches: their power and their traffic.

use std::collections::{BTreeMap, BTreeSet};

use mad_wire::Guid;
use rsm_text::{count, node_label, printable};
use simfabric::{Flow, PortRef, Sim};
use sm_api::{NodeAction, Pattern, Refusal};
use sm_core::fabric::server_name;
use sm_daemon::control::Flows;

/// Flows are limited, because the simulator traces each of them again whenever a route changes.
const MOST_FLOWS: usize = 100_000;

#[derive(Clone, Default)]
struct Server {
    adapters: Vec<Guid>,
    /// In the order of their adapters' names, which is that of the rails.
    ports: Vec<PortRef>,
}

/// Groups the adapters into servers by their host names. An adapter without one is a server of its own, named by its
/// GUID.
fn servers(sim: &Sim) -> BTreeMap<String, Server> {
    let mut adapters = sim.adapters();
    // Shorter descriptions come first, so that mlx5_2 is before mlx5_10.
    adapters.sort_by(|(_, a, _), (_, b, _)| (a.len(), a).cmp(&(b.len(), b)));
    let mut servers = BTreeMap::<String, Server>::new();
    for (guid, description, ports) in adapters {
        let server = servers.entry(server_name(&description).map_or(guid.to_string(), String::from)).or_default();
        server.adapters.push(guid);
        server.ports.extend(ports);
    }
    servers
}

/// Boots, hangs, powers or replaces nodes. Says what was done, and whether a link changed.
pub fn act(sim: &Sim, names: &[String], action: NodeAction) -> Result<(String, bool), Refusal> {
    let servers = servers(sim);
    let switches = sim.switches();
    // Every name is looked up first, so that a wrong one changes nothing.
    let mut nodes = BTreeSet::new();
    for name in names {
        match servers.get(name.trim()) {
            Some(server) => nodes.extend(&server.adapters),
            None => {
                nodes.insert(sim.node(name).map_err(Refusal::usage)?);
            }
        }
    }
    let switch_count = nodes.iter().filter(|node| switches.contains(node)).count();
    let what = match (Vec::from_iter(&nodes).as_slice(), switch_count) {
        ([only], _) => node_label(&sim.description(**only), only, false),
        (all, 0) => count(all.len(), "adapter"),
        (all, _) if all.len() == switch_count => count(switch_count, "switch"),
        (all, _) => count(all.len(), "node"),
    };
    if action == NodeAction::Replace && (nodes.len(), switch_count) != (1, 1) {
        return Err(Refusal::usage(format!("name one switch, not {what}")));
    }
    let mut has_changed = false;
    let mut new_guid = Guid(0);
    for node in nodes {
        let was_on = sim.is_powered(node);
        match action {
            NodeAction::Hang => sim.set_hung(node, true),
            NodeAction::PowerOn if was_on => {}
            NodeAction::PowerOff => {
                sim.power_off(node);
                has_changed |= was_on;
            }
            NodeAction::Boot | NodeAction::PowerOn => {
                sim.set_hung(node, false);
                sim.reboot(node);
                has_changed = true;
            }
            NodeAction::Replace => {
                new_guid = sim.replace_node(node);
                has_changed = true;
            }
        }
    }
    let message = match action {
        NodeAction::Boot => format!("booted: {what}"),
        NodeAction::Hang => format!("hung, with the links up: {what}"),
        NodeAction::PowerOff => format!("switched off: {what}"),
        NodeAction::PowerOn => format!("switched on: {what}"),
        NodeAction::Replace => format!("{what} is a new switch with the GUID {new_guid}, and is switched on"),
    };
    Ok((message, has_changed))
}

/// The servers with these names, each once. The name of one adapter means that alone.
fn named(sim: &Sim, servers: &BTreeMap<String, Server>, names: &[String]) -> Result<Vec<Vec<PortRef>>, Refusal> {
    let mut found = Vec::new();
    let mut seen = BTreeSet::new();
    for name in names {
        let ports = match servers.get(name.trim()) {
            Some(server) => server.ports.clone(),
            None => {
                let node = sim.node(name).map_err(Refusal::usage)?;
                servers.values().flat_map(|server| &server.ports).copied().filter(|port| port.node == node).collect()
            }
        };
        let Some(&first) = ports.first() else {
            return Err(Refusal::usage(format!("`{}` is no server with a cable", printable(name))));
        };
        if seen.insert(first) {
            found.push(ports);
        }
    }
    Ok(found)
}

pub fn send(sim: &Sim, Flows { senders, pattern, receivers, load }: &Flows) -> Result<String, Refusal> {
    let servers = servers(sim);
    let senders = match senders {
        Some(names) => named(sim, &servers, names)?,
        None => servers.values().map(|server| server.ports.clone()).filter(|ports| !ports.is_empty()).collect(),
    };
    let receivers = named(sim, &servers, receivers)?;
    let sending: BTreeSet<PortRef> = senders.iter().flatten().copied().collect();
    let mut flows = sim.flows();
    flows.retain(|flow| !sending.contains(&flow.from));
    let others = flows.len();
    if *load == 0 {
        sim.set_flows(&flows);
        return Ok(format!("stopped: the traffic of {}", count(senders.len(), "server")));
    }

    for (at, sender) in senders.iter().enumerate() {
        let mut partners: Vec<&Vec<PortRef>> = match pattern {
            Pattern::Ring => vec![&senders[(at + 1) % senders.len()]],
            Pattern::AllToAll => senders.iter().collect(),
            Pattern::To(_) => receivers.iter().collect(),
        };
        partners.retain(|partner| *partner != sender);
        for (rail, &from) in sender.iter().enumerate() {
            let share = f64::from(*load) / 100.0 / partners.len() as f64;
            flows.extend(partners.iter().map(|partner| Flow { from, to: partner[rail % partner.len()], share }));
        }
        if flows.len() > MOST_FLOWS {
            return Err(Refusal::usage(format!(
                "that makes more than {}. Name fewer servers",
                count(MOST_FLOWS, "flow")
            )));
        }
    }
    if flows.len() == others {
        return Err(Refusal::usage("traffic needs two servers. Name more, or add --to"));
    }
    let paused = flows.len() - sim.set_flows(&flows);
    let mut message = format!(
        "sending at {load}% of line rate: {}, in {}",
        count(senders.len(), "server"),
        count(flows.len() - others, "flow")
    );
    if paused > 0 {
        message += &format!("; {paused} of all {} wait for a route or a server", count(flows.len(), "flow"));
    }
    Ok(message)
}
