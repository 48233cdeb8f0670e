//! `rsmctl perf`, `host` and `roce`, with what a daemon on this host can tell them.

use std::collections::BTreeMap;

use mad_wire::Guid;
use rsm_perf::{Cabling, Command, Context, Error, Hop, Manager};
use sm_api::{BurnInPairs, CableCounters, HopCounters, Path, Refusal, RefusalKind, Request};
use sm_core::counters::Counter;

use crate::ctl::session::{SIMULATED, host_config, remark};
use crate::ctl::{Outcome, Session};

pub(super) fn run(session: &Session, command: Command) -> Outcome {
    let mut context = Context { json: session.json(), manager: None, cabling: session, configured_hosts: None };
    if matches!(command, Command::Perf(_)) {
        let daemons_hosts = session.ask_real_daemon::<Option<String>>(&Request::PerfHosts);
        context.manager = daemons_hosts.is_some().then_some(session as &dyn Manager);
        context.configured_hosts = daemons_hosts.flatten().or_else(|| host_config().perf_hosts);
    }
    rsm_perf::run(command, &context).map_err(|error| match error {
        Error::Failed(why) => Refusal::refused(why),
        Error::Usage(why) => Refusal::usage(why),
        Error::Unreachable(why) => Refusal::unreachable(why),
    })
}

impl Manager for Session {
    fn path(&self, from: Guid, to: Guid) -> Option<Vec<Hop>> {
        let path: Path = self.ask_real_daemon(&Request::Path {
            from: from.to_string(),
            to: to.to_string(),
            traffic: Default::default(),
        })?;
        path.obstacle.is_none().then(|| path.hops.into_iter().map(hop).collect())
    }
}

impl Cabling for Session {
    fn pairs(&self, ports: Option<Vec<Guid>>) -> Result<BurnInPairs, Error> {
        self.ask(&Request::BurnInPairs { ports }).map_err(as_error)
    }

    fn counters(&self) -> Result<CableCounters, Error> {
        self.ask(&Request::CableCounters).map_err(as_error)
    }

    fn is_simulated(&self) -> bool {
        let is_simulated = self.claim_simulated();
        if is_simulated {
            remark(SIMULATED);
        }
        is_simulated
    }
}

fn as_error(Refusal { kind, message, .. }: Refusal) -> Error {
    match kind {
        RefusalKind::Refused | RefusalKind::Denied => Error::Failed(message),
        RefusalKind::Usage => Error::Usage(message),
        RefusalKind::Unreachable | RefusalKind::Busy => Error::Unreachable(message),
    }
}

/// Adds up the error and wait counters of a cable's two ends. Zeros are included, since a counter that the first
/// reading lacks is not compared.
fn sum(ends: [HopCounters; 2]) -> BTreeMap<String, u64> {
    let total = |counter: Counter| {
        let [near, far] = ends.each_ref().map(|end| match counter {
            Counter::XmitWait => end.xmit_wait,
            _ => end.errors.get(counter.name()).copied().unwrap_or(0),
        });
        (counter.name().to_owned(), near.saturating_add(far))
    };
    Counter::ALL.into_iter().filter(|&counter| counter.is_error() || counter == Counter::XmitWait).map(total).collect()
}

fn hop(sm_api::Hop { link, counters, .. }: sm_api::Hop) -> Hop {
    let counters = match counters {
        [Some(near), Some(far)] => sum([near, far]),
        // With one end missing, the next reading would seem to rise by that end's whole history.
        _ => BTreeMap::new(),
    };
    // The search for the cable at fault goes by these names, and unmanaged switches all have one description.
    let [from, to] = link.ports.map(|port| sm_api::Port { ambiguous: true, ..port }.to_string());
    Hop { from, to, data_mbps: link.data_gbps.map(|gbps| (gbps * 1000.0).round() as u32), counters }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use simfabric::{Blueprint, Sim};
    use sm_api::Fault;
    use sm_daemon::control::{self, Simulation};
    use sm_daemon::{Daemon, Mode, Settings, Store};
    use tokio::runtime::Runtime;

    use super::*;
    use crate::ctl::Options;

    struct StubSimulation;

    impl Simulation for StubSimulation {
        fn act(&self, _: &[String], _: sm_api::NodeAction) -> Result<(String, bool), Refusal> {
            unreachable!()
        }

        fn send(&self, _: &sm_daemon::control::Flows) -> Result<String, Refusal> {
            unreachable!()
        }

        fn inflict(&self, _: &str, _: &Fault) -> Result<(String, bool), Refusal> {
            unreachable!()
        }
    }

    /// Gives the GUIDs of two hosts on different leaves of a fabric whose switches all have one description.
    fn with_daemon(simulation: Option<Arc<dyn Simulation>>, test: impl FnOnce(&Sim, &Session, [Guid; 2])) {
        let folder = tempfile::tempdir().unwrap();
        let runtime = Runtime::new().unwrap();
        let socket = folder.path().join("socket");
        let _inside = runtime.enter();
        let sim = Sim::new(&Blueprint::load("fat-tree:4").unwrap(), 1);
        for switch in ["leaf00-00", "spine00-00", "spine00-01", "leaf00-01"] {
            sim.set_description(sim.node(switch).unwrap(), "Quantum Mellanox Technologies");
        }
        let settings = Settings::fixed(Default::default());
        let daemon = Daemon::new(sim.attach(None, None).unwrap(), Mode::Manage, settings, Store::default());
        runtime.spawn(daemon.clone().serve_control(control::bind(&socket).unwrap(), simulation));
        let session = Session::new(Options { socket: Some(socket), ..Options::default() });
        let manager = daemon.clone();
        let handle = runtime.handle().clone();
        let manager = std::thread::spawn(move || handle.block_on(manager.run()));
        let swept = async { daemon.published.watch_sweeps().wait_for(Option::is_some).await.map(drop) };
        runtime.block_on(tokio::time::timeout(Duration::from_secs(60), swept)).unwrap().unwrap();

        let fabric = &daemon.snapshot().fabric;
        let guid = |name| fabric.port(fabric.find_port(name).unwrap()).unwrap().guid;
        test(&sim, &session, ["node00000", "node00003"].map(guid));
        let _ = runtime.block_on(daemon.command(sm_daemon::Command::Stop));
        manager.join().unwrap();
    }

    #[test]
    fn the_check_gets_each_cable_by_a_name_of_its_own_with_counters_that_it_can_subtract() {
        with_daemon(None, |sim, session, [from, to]| {
            let hops = session.path(from, to).unwrap();
            let nodes: std::collections::BTreeSet<_> = hops.iter().map(|hop| hop.to.split('/').next()).collect();
            assert_eq!((hops.len(), nodes.len()), (4, 4));
            assert!(hops.iter().all(|hop| hop.data_mbps == Some(100_000) && hop.counters["SymbolErrorCounter"] == 0));

            let host = sim.port("node00003").unwrap();
            sim.add_errors(host, simfabric::Counter::SymbolErrors, 5);
            sim.add_errors(sim.peer(host).unwrap(), simfabric::Counter::SymbolErrors, 2);
            let errors = |hop: Hop| (hop.counters["SymbolErrorCounter"], hop.counters["PortXmitWait"]);
            let later: Vec<_> = session.path(from, to).unwrap().into_iter().map(errors).collect();
            assert_eq!(later, [(0, 0), (0, 0), (0, 0), (7, 0)]);
            assert_eq!(session.path(from, Guid(0xdead)), None);
        });
    }

    #[test]
    fn real_traffic_is_never_judged_by_a_simulations_paths() {
        with_daemon(Some(Arc::new(StubSimulation)), |_, session, [from, to]| {
            assert_eq!((session.path(from, to), session.claim_simulated()), (None, false));
        });
    }
}
