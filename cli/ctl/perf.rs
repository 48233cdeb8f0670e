//! `rsmctl perf`, `host` and `roce`, with what a daemon on this host can tell them.

use std::collections::BTreeMap;
use std::process::ExitCode;

use mad_wire::Guid;
use rsm_perf::{Command, Context, Hop, Manager};
use rsm_text::printable;
use sm_api::{Path, Request};

use super::Session;
use super::direct::host_config;

pub(super) fn run(session: &Session, command: Command) -> ExitCode {
    let is_perf = matches!(command, Command::Perf(_));
    let daemons = is_perf.then(|| session.ask_real::<Option<String>>(&Request::PerfHosts)).flatten();
    let manager = daemons.is_some().then_some(session as &dyn Manager);
    let configured_hosts = daemons.flatten().or_else(|| is_perf.then(host_config)?.perf_hosts);
    rsm_perf::run(command, &Context { json: session.json(), manager, configured_hosts })
}

impl Manager for Session {
    fn path(&self, from: Guid, to: Guid) -> Option<Vec<Hop>> {
        let path: Path = self.ask_real(&Request::Path { from: from.to_string(), to: to.to_string() })?;
        path.obstacle.is_none().then(|| path.hops.into_iter().map(hop).collect())
    }
}

fn hop(sm_api::Hop { link, counters }: sm_api::Hop) -> Hop {
    // With one end missing, the next reading would seem to rise by that end's whole history.
    let counters = match counters {
        [Some(near), Some(far)] => {
            let sum = |(name, total): (String, u64)| (total.saturating_add(far.get(&name).copied().unwrap_or(0)), name);
            near.into_iter().map(sum).map(|(total, name)| (name, total)).collect()
        }
        _ => BTreeMap::new(),
    };
    // The search for the cable at fault goes by these names, and unmanaged switches all have one description.
    let [from, to] = link
        .ports
        .map(|port| format!("{} ({})/{}", printable(port.name.as_ref().unwrap_or(&port.node)), port.guid, port.port));
    Hop { from, to, data_mbps: link.data_gbps.map(|gbps| (gbps * 1000.0).round() as u32), counters }
}
