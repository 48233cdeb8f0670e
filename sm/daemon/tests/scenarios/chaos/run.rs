//! A fabric with its managers and hosts.

use std::fs;
use std::sync::Arc;

use fastrand::Rng;
use mad_wire::smp::PortState;
use mad_wire::{Guid, Key, PKey};
use parking_lot::Mutex;
use simfabric::{PortRef, Refusal, Sim, Violation};
use sm_config::Config;
use sm_daemon::{Command, LoggedEvent, Mode, Settings};
use tempfile::TempDir;
use tokio::task::JoinSet;

use super::broken::{Broken, Defect};
use super::disk::{self, DiskState};
use super::tenants::Tenants;
use crate::host::Host;
use crate::lab::{Frozen, Manager, shape, wait, with_partitions};

/// What decides a run. The same trial always has the same faults.
#[derive(Clone, Copy)]
pub struct Trial {
    pub seed: u64,
    /// Whether managers are killed and started again.
    pub kills: bool,
    /// The managers have files, and the partitions change by edits on one of them.
    pub edits: bool,
    pub defect: Option<Defect>,
}

impl Trial {
    pub fn of(seed: u64) -> Trial {
        Trial { seed, kills: true, edits: false, defect: None }
    }
}

/// A host that runs a manager, and what outlasts the manager's process there.
pub struct SmHost {
    pub host: Guid,
    priority: u8,
    pub disk: Arc<Mutex<DiskState>>,
    pub manager: Option<Manager>,
    pub frozen: Option<Frozen>,
    /// What stands for /etc, and the edits that are under way, if the trial has edits.
    etc: Option<TempDir>,
    edits: JoinSet<()>,
}

impl SmHost {
    /// Gives the manager a command, and does not wait for the result.
    pub fn send_command(&self, command: Command) {
        if let Some(daemon) = self.manager.as_ref().map(|manager| manager.daemon.clone()) {
            tokio::spawn(async move { daemon.command(command).await });
        }
    }

    /// Lets the manager's pending writes reach its disk.
    pub fn save(&self) {
        if let Some(manager) = &self.manager
            && !manager.is_dead()
        {
            let _ = manager.daemon.store.flush();
        }
    }
}

/// What is checked after each Set.
#[derive(Default)]
pub struct Watch {
    pub faults: Vec<String>,
    /// Closed when this many more Sets have landed.
    pub kill_after: Option<(u32, mad_io::Client)>,
}

impl Watch {
    fn after_set(&mut self, sim: &Sim, hosts: &[PortRef], at: PortRef) {
        // No policy of a run puts a host of odd index in partition 2.
        if let Some(index) = hosts.iter().position(|&port| port == at)
            && index % 2 == 1
            && sim.port_info(at).state.code() >= PortState::Armed.code()
            && sim.pkeys(at).contains(&PKey(0x8002))
        {
            self.faults.push(format!("host {index} is live with a P_Key that no policy gave it"));
        }
        match self.kill_after.take() {
            Some((0, client)) => client.close(),
            Some((left, client)) => self.kill_after = Some((left - 1, client)),
            None => {}
        }
    }
}

/// One simulated fabric with its managers.
///
/// A test calls [`Run::inject_faults`] for each fault, then [`Run::end_faults`] or [`Run::make_whole`] to let the
/// managers recover, and then one of the checks in `verdicts.rs`.
pub struct Run {
    pub trial: Trial,
    pub sim: Sim,
    pub random: Rng,
    /// The faults of managers and those of devices have generators of their own, so that a new kind of either leaves a
    /// seed's other faults as they were.
    pub manager_random: Rng,
    pub device_random: Rng,
    has_qos: bool,
    /// One end of each, whether or not it is cut.
    pub cables: Vec<PortRef>,
    pub sm_hosts: Vec<SmHost>,
    pub hosts: Vec<Arc<Host>>,
    /// What every manager's file says. It stays 0 in half of the runs.
    pub m_key: Key,
    pub has_changed_m_key: bool,
    /// The devices that refuse to change their NeighborMTU.
    pub refuse_mtu: Vec<Guid>,
    pub m_key_protection: u8,
    /// Which hosts are in partition 1 now. The others of even index are in 2, and the rest in neither.
    pub members: Vec<bool>,
    pub watch: Arc<Mutex<Watch>>,
    pub tenants: Option<Tenants>,
}

pub fn host_ports(sim: &Sim) -> Vec<PortRef> {
    sim.hosts().into_iter().map(|host| PortRef::new(host, 1)).collect()
}

impl Run {
    pub fn new(trial: Trial) -> Run {
        let seed = trial.seed;
        let mut random = Rng::with_seed(seed);
        let mut manager_random = Rng::with_seed(!seed);
        let spec = ["fat-tree:4".into(), "leaf-spine:4".into(), "ring:5".into(), format!("random:7:{seed}")];
        let sim = Sim::new(&shape(&spec[random.usize(..spec.len())]), seed);
        let hosts = random.choose_multiple(sim.hosts(), if seed.is_multiple_of(2) { 1 } else { 3 });
        let sm = |host| SmHost {
            host,
            priority: random.u8(..3),
            disk: Arc::default(),
            manager: None,
            frozen: None,
            etc: None,
            edits: JoinSet::new(),
        };
        let sm_hosts = hosts.into_iter().map(sm).collect();
        let watch = Arc::<Mutex<Watch>>::default();
        let ports = host_ports(&sim);
        let shared = watch.clone();
        let tenants = trial.edits.then(|| Tenants::new(&sim));
        let checker = tenants.clone();
        sim.on_set(move |sim, set| {
            if let Some(tenants) = &checker {
                tenants.after_set(sim, set.at);
            }
            shared.lock().after_set(sim, &ports, set.at);
        });
        Run {
            hosts: (0..sim.hosts().len()).map(|number| Arc::new(Host::new(&sim, number))).collect(),
            cables: sim.cables().iter().map(|cable| cable.ends[0]).collect(),
            members: vec![false; sim.hosts().len()],
            m_key: Key(u64::from(manager_random.bool())),
            has_changed_m_key: false,
            refuse_mtu: Vec::new(),
            m_key_protection: manager_random.u8(..3),
            device_random: Rng::with_seed(seed.rotate_left(32) ^ 0x5eed),
            tenants,
            has_qos: seed % 4 >= 2,
            trial,
            sim,
            random,
            manager_random,
            sm_hosts,
            watch,
        }
    }

    /// What the policy of the moment gives a host, in a trial without edits.
    pub fn keys_of(&self, index: usize) -> Vec<PKey> {
        let own = if self.members[index] { Some(0x8001) } else { index.is_multiple_of(2).then_some(0x8002) };
        own.into_iter().chain([0xffff]).map(PKey).collect()
    }

    fn config(&self, priority: u8) -> Config {
        let rules = host_ports(&self.sim).into_iter().enumerate().filter_map(|(index, port)| {
            let key = self.keys_of(index)[0];
            (key != PKey(0xffff)).then(|| format!("p{0}={0}: {1}=full;\n", key.base().0, self.sim.port_guid(port)))
        });
        let mut config = with_partitions(&format!("Default=0x7fff,ipoib: ALL=full;\n{}", rules.collect::<String>()));
        config.manager.priority = priority;
        config.counters.enabled = false;
        if self.has_qos {
            config.qos = crate::devices::qos(0);
        }
        if self.m_key != Key(0) {
            config.keys.m_key = self.m_key;
            config.keys.m_key_protection = self.m_key_protection;
        }
        config
    }

    /// [`Run::config`] as an rsm.toml, without the partitions.
    fn settings_file(&self, priority: u8) -> String {
        let m_key = self.m_key.0;
        let protection = if self.m_key == Key(0) { 0 } else { self.m_key_protection };
        format!(
            "[manager]\npriority = {priority}\n[counters]\nenabled = false\n[qos]\nenabled = {}\n\
             [keys]\nm_key = {m_key}\nm_key_protection = {protection}\n",
            self.has_qos
        )
    }

    /// Starts a manager, in place of the one that may be running there.
    pub fn start(&mut self, at: usize) {
        let priority = self.sm_hosts[at].priority;
        let config = self.config(priority);
        let file = self.settings_file(priority);
        let sm = &mut self.sm_hosts[at];
        sm.edits.abort_all();
        sm.frozen = None;
        sm.manager = None;
        let transport = self.sim.attach(Some(&sm.host.to_string()), None).unwrap();
        if matches!(self.trial.defect, Some(Defect::Forgets)) {
            sm.disk = Arc::default();
            sm.etc = None;
        }
        let transport = Broken::wrap(transport, self.trial.defect);
        let store = disk::mount(&sm.disk);
        let Some(tenants) = &self.tenants else {
            sm.manager = Some(Manager::start_on(transport, Mode::Manage, config, store));
            return;
        };
        let etc = sm.etc.get_or_insert_with(|| {
            let etc = tempfile::tempdir().unwrap();
            fs::create_dir(etc.path().join("rsm")).unwrap();
            fs::write(etc.path().join("rsm/partitions.conf"), tenants.first_policy()).unwrap();
            etc
        });
        fs::write(etc.path().join("rsm/rsm.toml"), file).unwrap();
        let settings = Settings::load(Default::default(), Some(etc.path().into()), store.clone()).unwrap();
        let manager = Manager::with_settings(transport, Mode::Manage, settings, store);
        tenants.note_start(&manager.daemon);
        sm.manager = Some(manager);
    }

    pub fn reload(&self) {
        for sm in &self.sm_hosts {
            let Some(daemon) = sm.manager.as_ref().map(|manager| manager.daemon.clone()) else { continue };
            if let Some(etc) = &sm.etc {
                fs::write(etc.path().join("rsm/rsm.toml"), self.settings_file(sm.priority)).unwrap();
                let daemon = Arc::downgrade(&daemon);
                tokio::spawn(async move { daemon.upgrade()?.reload().await.ok() });
            } else {
                daemon.settings.replace(self.config(sm.priority));
                sm.send_command(Command::Apply);
            }
        }
    }

    /// Sends edits to the managers, whatever their roles. Now and then one of them is also cut off from the rest.
    pub fn edit_tenants(&mut self) {
        let Some(tenants) = &self.tenants else { return };
        let manager_random = &mut self.manager_random;
        for sm in &mut self.sm_hosts {
            while sm.edits.try_join_next().is_some() {}
            for manager in sm.manager.iter().filter(|manager| !manager.is_dead()) {
                for _ in 0..manager_random.usize(..3) {
                    sm.edits.spawn(tenants.edit(&self.sim, manager.daemon.clone(), manager_random));
                }
            }
            let Some(leaf) = self.sim.peer(PortRef::new(sm.host, 1)) else { continue };
            if manager_random.u8(..24) != 0 {
                continue;
            }
            let switches = self.sim.switches();
            for ends in self.sim.cables().into_iter().map(|cable| cable.ends) {
                if ends.iter().any(|end| end.node == leaf.node) && ends.iter().all(|end| switches.contains(&end.node)) {
                    self.sim.cut(ends[0]);
                }
            }
        }
    }

    /// Ends the faults that keep SMPs from arriving, starts the managers that are dead, and gives them time.
    pub async fn end_faults(&mut self) {
        let sim = &self.sim;
        sim.set_loss(None, 0.0);
        // The settings that devices refuse stay refused to the end.
        for node in [sim.hosts(), sim.switches()].concat() {
            sim.set_loss(Some(node), 0.0);
            sim.set_sma_dead(node, false);
            sim.refuse_sets(node, Refusal::None);
        }
        sim.drop_traps(false);
        sim.duplicate_replies(0.0);
        self.watch.lock().kill_after = None;
        for at in 0..self.sm_hosts.len() {
            self.sm_hosts[at].frozen = None;
            self.sm_hosts[at].disk.lock().make_sound();
            if self.sm_hosts[at].manager.as_ref().is_none_or(Manager::is_dead) {
                self.start(at);
            }
        }
        wait(90.0).await;
        for sm in &self.sm_hosts {
            sm.save();
        }
    }

    /// Reconnects every cable and powers every node as well.
    pub async fn make_whole(&mut self) {
        for &cable in &self.cables {
            self.sim.mend(cable);
        }
        for node in [self.sim.hosts(), self.sim.switches()].concat() {
            self.sim.power_on(node);
        }
        self.end_faults().await;
    }

    /// What the managers' events and the simulator's violations take. Those lists grow until they are full.
    pub fn bytes_of_records(&self) -> i64 {
        fn bytes<T>(list: &[T], text_len: impl Fn(&T) -> usize) -> usize {
            list.len().next_power_of_two() * size_of::<T>() + list.iter().map(text_len).sum::<usize>()
        }
        let managers = self.sm_hosts.iter().filter_map(|sm| sm.manager.as_ref());
        let events = managers.map(|manager| {
            bytes(&manager.daemon.events.after(0), |logged: &LoggedEvent| logged.event.to_string().len())
        });
        (events.sum::<usize>() + bytes(&self.sim.violations(), |violation: &Violation| violation.message.len())) as i64
    }
}
