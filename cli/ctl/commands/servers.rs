//! `rsmctl servers`.

use mad_wire::PortNum;
use rsm_text::{Table, count};
use sm_api::{Request, Server, Servers};

use crate::ctl::formatting::{or_dash, port_state};
use crate::ctl::{Outcome, Session};

/// `mlx5_0`, with the port's number if that is not 1.
fn adapter_label(device: &str, port: PortNum) -> String {
    match (device, port) {
        ("", PortNum(1)) => "-".into(),
        (_, PortNum(1)) => device.into(),
        _ => format!("{device}/{port}"),
    }
}

/// Each row with its rail, by which they are sorted.
fn rows(server: &Server) -> Vec<(Option<usize>, [String; 5])> {
    let mut rows = Vec::new();
    for port in &server.ports {
        let note = match &port.belongs_on {
            Some(leaf) => format!("belongs on {}", leaf.node_label()),
            None if port.disputed => "similar servers disagree on which leaf this belongs on".into(),
            None if server.name.is_none() => "its description has no host name".into(),
            None => String::new(),
        };
        let device = if server.name.is_some() { port.device.clone() } else { port.port.guid.to_string() };
        let link = format!("{}x {}", port.lanes.map_or_else(|| "?".into(), |lanes| lanes.to_string()), port.speed);
        let state = port_state(&port.state, port.out_of_reach);
        rows.push((
            port.rail,
            [adapter_label(&device, port.port.port), or_dash(port.leaf.as_ref()), link, state, note],
        ));
    }
    for missing in &server.missing_rails {
        let note = match &missing.belongs_on {
            Some(leaf) => format!("missing; belongs on {}", leaf.node_label()),
            None => "missing".into(),
        };
        rows.push((
            Some(missing.rail),
            [adapter_label(&missing.device, missing.port), "-".into(), "-".into(), "-".into(), note],
        ));
    }
    if server.adapters == 0 {
        rows.push((None, ["-", "-", "-", "-", "not on the fabric"].map(String::from)));
    }
    rows.sort_by_key(|(rail, _)| *rail);
    rows
}

fn render(reply: &Servers) -> String {
    let mut table = Table::new(&["SERVER", "ADAPTER", "RAIL", "LEAF", "LINK", "STATE", "NOTE"]);
    for server in &reply.servers {
        for (rail, [adapter, leaf, link, state, note]) in rows(server) {
            table.row(&[&or_dash(server.name.as_ref()), &adapter, &or_dash(rail), &leaf, &link, &state, &note]);
        }
    }
    let (away, here): (Vec<&Server>, Vec<&Server>) = reply.servers.iter().partition(|server| server.adapters == 0);
    let (named, unnamed): (Vec<&Server>, Vec<&Server>) = here.into_iter().partition(|server| server.name.is_some());
    let adapters = named.iter().map(|server| server.adapters).sum();
    let mut total = format!("{} with {}", count(named.len(), "server"), count(adapters, "adapter"));
    if !unnamed.is_empty() {
        total += &format!(", and {} with no name", count(unnamed.len(), "adapter"));
    }
    if !away.is_empty() {
        total += &format!(", and {} not on the fabric", count(away.len(), "server"));
    }
    let on_rails = match named.iter().filter(|server| server.rails.is_some()).count() {
        0 => "No rails were inferred".into(),
        some => format!("Rails were inferred for {}", count(some, "server")),
    };
    format!("{table}\n{total}. {on_rails}.\n")
}

pub(super) fn run(session: &Session, lists: &[String]) -> Outcome {
    let list = (!lists.is_empty()).then(|| lists.join(","));
    session.show(&session.ask(&Request::Servers { list })?, render)?;
    Ok(true)
}
