//! A simulated fabric with a manager on it, on tokio's paused clock.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use mad_io::{LocalPort, Sink, Transport};
use mad_wire::{Guid, Mad, Packet, PortNum};
use simfabric::{Blueprint, PortRef, Sim};
use sm_config::Config;
use sm_core::fabric::PortId;
use sm_core::problems::Kind;
use sm_daemon::{Daemon, Exit, Mode, Settings, Store};
use tokio::task::JoinHandle;

/// A shape such as `fat-tree:4`.
pub fn shape(spec: &str) -> Blueprint {
    Blueprint::load(spec).unwrap()
}

pub async fn wait(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}

pub fn id(port: PortRef) -> PortId {
    PortId::new(port.node, port.port)
}

/// `tamper` may change each MAD that is sent, and gives false to drop it.
pub fn tampered(
    wire: Arc<dyn Transport>,
    tamper: impl Fn(&mut Mad) -> bool + Send + Sync + 'static,
) -> Arc<dyn Transport> {
    Arc::new(Tampered { wire, tamper })
}

struct Tampered<F> {
    wire: Arc<dyn Transport>,
    tamper: F,
}

impl<F: Fn(&mut Mad) -> bool + Send + Sync> Transport for Tampered<F> {
    fn local_port(&self) -> &LocalPort {
        self.wire.local_port()
    }

    fn start(&self, sink: Sink) {
        self.wire.start(sink);
    }

    fn send(&self, packet: &Packet, reply_within: Option<Duration>) -> std::io::Result<()> {
        let mut packet = packet.clone();
        if (self.tamper)(&mut packet.mad) { self.wire.send(&packet, reply_within) } else { Ok(()) }
    }

    fn claim_sm(&self) -> std::io::Result<()> {
        self.wire.claim_sm()
    }

    fn close(&self) {
        self.wire.close();
    }
}

/// One rsm process.
pub struct Manager {
    pub daemon: Arc<Daemon>,
    transport: Arc<dyn Transport>,
    pub task: JoinHandle<Exit>,
}

/// Thaws its manager when it is dropped.
pub struct Frozen {
    sim: Sim,
    transport: Arc<dyn Transport>,
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.sim.thaw(&*self.transport);
    }
}

impl Manager {
    /// On the first host, unless `host` names another.
    pub fn start(sim: &Sim, host: Option<&str>, mode: Mode, config: Config, store: Store) -> Manager {
        Manager::start_on(sim.attach(host, None).unwrap(), mode, config, store)
    }

    pub fn start_on(transport: Arc<dyn Transport>, mode: Mode, config: Config, store: Store) -> Manager {
        Manager::with_settings(transport, mode, Settings::fixed(config), store)
    }

    pub fn with_settings(transport: Arc<dyn Transport>, mode: Mode, settings: Settings, store: Store) -> Manager {
        // RSM_LOG=1 shows the log of a test that fails.
        if std::env::var_os("RSM_LOG").is_some() {
            let _ = tracing_subscriber::fmt().without_time().with_target(false).with_test_writer().try_init();
        }

        let daemon = Daemon::new(transport.clone(), mode, settings, store);
        Manager { task: tokio::spawn(daemon.clone().run()), daemon, transport }
    }

    /// `kill -9`. What it had saved stays in the store.
    pub fn kill(&self) -> Store {
        self.task.abort();
        self.daemon.client.close();
        self.daemon.store.clone()
    }

    /// `kill -STOP`. Its tasks share the test's clock and cannot be stopped, so it is cut off and its lease runs out.
    pub fn freeze(&self, sim: &Sim) -> Frozen {
        sim.freeze(&*self.transport);
        self.daemon.client.allow_sets_until(tokio::time::Instant::now().checked_sub(Duration::from_nanos(1)));
        Frozen { sim: sim.clone(), transport: self.transport.clone() }
    }

    /// Changes the configuration as a reload does, and waits for the fabric.
    pub async fn reconfigure(
        &self,
        change: impl FnOnce(&mut Config),
    ) -> Result<sm_daemon::Done, sm_daemon::CommandError> {
        let mut config = Config::clone(&self.daemon.config());
        change(&mut config);
        self.daemon.settings.replace(config);
        self.daemon.command(sm_daemon::Command::Apply).await
    }

    /// Whether it has ended, or its port was closed under it.
    pub fn is_dead(&self) -> bool {
        let probe = Mad::new(mad_wire::Class::SubnLid, mad_wire::Method::GetResp, 0, 0);
        let packet = Packet { address: mad_wire::Address::smp(mad_wire::Lid(0)), mad: probe };
        self.task.is_finished() || self.transport.send(&packet, None).is_err()
    }

    pub fn is_up(&self) -> bool {
        self.daemon.published.last_sweep().is_some_and(|sweep| sweep.subnet_up)
    }

    pub fn problems(&self) -> Vec<(Kind, String)> {
        let sweep = self.daemon.published.last_sweep();
        sweep.iter().flat_map(|sweep| &sweep.problems).map(|problem| (problem.kind, problem.message.clone())).collect()
    }

    /// The messages of the problems of one kind.
    pub fn problems_of(&self, kind: Kind) -> Vec<String> {
        self.problems().into_iter().filter(|problem| problem.0 == kind).map(|problem| problem.1).collect()
    }

    /// The messages of the events of one kind.
    pub fn events(&self, kind: &str) -> Vec<String> {
        let events = self.daemon.events.after(0).into_iter().map(|logged| logged.event);
        events.filter(|event| event.kind() == kind).map(|event| event.to_string()).collect()
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A simulated fabric and the manager on its first host. A test causes faults through `sim`, lets time pass with
/// [`wait`], and then looks at both.
pub struct Lab {
    pub sim: Sim,
    pub manager: Manager,
}

impl Deref for Lab {
    type Target = Manager;

    fn deref(&self) -> &Manager {
        &self.manager
    }
}

impl Lab {
    /// A sound subnet, with the simulator's statistics at zero.
    pub async fn up(blueprint: Blueprint) -> Lab {
        Lab::up_with(blueprint, Config::default()).await
    }

    pub async fn up_with(blueprint: Blueprint, config: Config) -> Lab {
        let lab = Lab::start(Sim::new(&blueprint, 1), config);
        wait(1.0).await;
        lab.assert_sound();
        lab.sim.take_stats();
        lab
    }

    pub fn start(sim: Sim, config: Config) -> Lab {
        Lab { manager: Manager::start(&sim, None, Mode::Manage, config, Store::default()), sim }
    }

    /// Kills the manager, and starts it again with what it had saved.
    pub fn restart(&mut self, config: Config) {
        self.manager = Manager::start(&self.sim, None, Mode::Manage, config, self.manager.kill());
    }

    pub fn port(&self, name: &str) -> PortRef {
        self.sim.port(name).unwrap()
    }

    pub fn node(&self, name: &str) -> Guid {
        self.sim.node(name).unwrap()
    }

    /// The ports of a switch that lead to other switches.
    pub fn trunks(&self, switch: &str) -> Vec<PortRef> {
        let node = self.node(switch);
        let switches = self.sim.switches();
        let ends = self.sim.cables().into_iter().flat_map(|cable| cable.ends);
        ends.filter(|end| end.node == node && self.sim.peer(*end).is_some_and(|far| switches.contains(&far.node)))
            .collect()
    }

    pub fn tables(&self) -> BTreeMap<Guid, Vec<PortNum>> {
        self.sim.switches().into_iter().map(|switch| (switch, self.sim.lft(switch))).collect()
    }

    /// The ports that each pair of hosts' packets leave by.
    pub fn routes(&self) -> BTreeMap<(PortRef, PortRef), Vec<PortRef>> {
        let hosts: Vec<PortRef> = self.sim.hosts().into_iter().map(|node| PortRef { node, port: PortNum(1) }).collect();
        let pairs = hosts.iter().flat_map(|&from| hosts.iter().map(move |&to| (from, to)));
        pairs.filter_map(|(from, to)| Some(((from, to), self.sim.route(from, to).ok()?))).collect()
    }

    /// How many routes between hosts cross a cable.
    pub fn load(&self, port: PortRef) -> usize {
        let ends = [Some(port), self.sim.peer(port)];
        self.routes().values().filter(|route| route.iter().any(|hop| ends.contains(&Some(*hop)))).count()
    }

    /// The simulator and the manager agree that all is well, and no device was misused.
    #[track_caller]
    pub fn assert_sound(&self) {
        assert_eq!(self.sim.check(), Ok(()), "{:?}", self.problems());
        assert!(self.sim.violations().is_empty(), "{:?}", &self.sim.violations()[0]);
        assert!(self.is_up(), "{:?}", self.problems());
    }
}

/// The default configuration with the partitions of this `partitions.conf`.
pub fn with_partitions(text: &str) -> Config {
    let source = rsm_text::Source::new("partitions.conf", text);
    Config { policy: sm_config::parse_policy(&source, &Default::default()).unwrap().0, ..Config::default() }
}
