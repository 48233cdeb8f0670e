//! A fabric with its managers and hosts, and the faults that befall them.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use mad_wire::sa::JoinState;
use mad_wire::smp::PortState;
use mad_wire::{Guid, Key, PKey};
use parking_lot::Mutex;
use simfabric::{PortField, PortRef, Quirk, Refusal, Sim, Violation};
use sm_config::Config;
use sm_daemon::{Command, LoggedEvent, Mode, PortAction, Settings};
use tempfile::TempDir;
use tokio::task::JoinSet;

use super::broken::{Broken, Defect};
use super::disk::{self, Platter};
use super::tenants::Tenants;
use crate::host::{Host, ipv4_group};
use crate::lab::{Frozen, Manager, id, shape, wait, with_partitions};

#[derive(Clone, Copy)]
pub struct Trial {
    pub seed: u64,
    /// Full disks, kills while saving, changes of the M_Key, and commands on ports.
    pub hardships: bool,
    pub kills: bool,
    /// Silent agents, and refused Sets and settings.
    pub bad_devices: bool,
    /// The managers have files, and the partitions change by edits on one of them.
    pub edits: bool,
    pub defect: Option<Defect>,
}

impl Trial {
    pub fn of(seed: u64) -> Trial {
        Trial { seed, hardships: true, kills: true, bad_devices: true, edits: false, defect: None }
    }
}

pub struct Seat {
    pub host: Guid,
    priority: u8,
    pub disk: Arc<Mutex<Platter>>,
    pub manager: Option<Manager>,
    frozen: Option<Frozen>,
    /// What stands for /etc, and the edits that are under way, if the trial has edits.
    etc: Option<TempDir>,
    edits: JoinSet<()>,
}

impl Seat {
    fn order(&self, command: Command) {
        if let Some(daemon) = self.manager.as_ref().map(|manager| manager.daemon.clone()) {
            tokio::spawn(async move { daemon.command(command).await });
        }
    }

    /// The disk catches up.
    fn save(&self) {
        self.manager.iter().filter(|manager| !manager.is_dead()).for_each(|manager| drop(manager.daemon.store.flush()));
    }
}

/// What is checked after each Set.
#[derive(Default)]
pub struct Watch {
    pub faults: Vec<String>,
    /// Closed when this many more Sets have landed.
    victim: Option<(u32, mad_io::Client)>,
}

pub struct Run {
    trial: Trial,
    pub sim: Sim,
    pub random: Rng,
    /// For the hardships, so that a seed has the same other faults without them.
    fate: Rng,
    /// The same for the bad devices.
    devices: Rng,
    has_qos: bool,
    /// One end of each, whether or not it is cut.
    cables: Vec<PortRef>,
    pub seats: Vec<Seat>,
    pub hosts: Vec<Arc<Host>>,
    /// What every manager's file says. It stays 0 in half of the runs.
    pub m_key: Key,
    pub has_changed_m_key: bool,
    /// The devices that refuse to change their NeighborMTU.
    pub refuse_mtu: Vec<Guid>,
    pub m_key_protection: u8,
    /// Which hosts are in partition 1 now. The others of even index are in 2, and the rest in neither.
    members: Vec<bool>,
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
        let mut fate = Rng::with_seed(!seed);
        let spec = ["fat-tree:4".into(), "leaf-spine:4".into(), "ring:5".into(), format!("random:7:{seed}")];
        let sim = Sim::new(&shape(&spec[random.usize(..spec.len())]), seed);
        let hosts = random.choose_multiple(sim.hosts(), if seed.is_multiple_of(2) { 1 } else { 3 });
        let seat = |host| Seat {
            host,
            priority: random.u8(..3),
            disk: Arc::default(),
            manager: None,
            frozen: None,
            etc: None,
            edits: JoinSet::new(),
        };
        let seats = hosts.into_iter().map(seat).collect();
        let watch = Arc::<Mutex<Watch>>::default();
        let ports = host_ports(&sim);
        let shared = watch.clone();
        let tenants = trial.edits.then(|| Tenants::new(&sim));
        let checker = tenants.clone();
        sim.on_set(move |sim, set| {
            if let Some(tenants) = &checker {
                tenants.after_set(sim, set.at);
            }
            let mut watch = shared.lock();
            let is_live = sim.port_info(set.at).state.code() >= PortState::Armed.code();
            if let Some(index) = ports.iter().position(|&port| port == set.at).filter(|index| is_live && index % 2 == 1)
            {
                let beyond = sim.pkeys(set.at).contains(&PKey(0x8002));
                watch
                    .faults
                    .extend(beyond.then(|| format!("host {index} is live with a P_Key that no policy gave it")));
            }
            if let Some((left, client)) = watch.victim.take() {
                if left == 0 { client.close() } else { watch.victim = Some((left - 1, client)) }
            }
        });
        Run {
            hosts: (0..sim.hosts().len()).map(|number| Arc::new(Host::new(&sim, number))).collect(),
            cables: sim.cables().iter().map(|cable| cable.ends[0]).collect(),
            members: vec![false; sim.hosts().len()],
            m_key: Key(u64::from(trial.hardships && fate.bool())),
            has_changed_m_key: false,
            refuse_mtu: Vec::new(),
            m_key_protection: fate.u8(..3),
            devices: Rng::with_seed(seed.rotate_left(32) ^ 0x5eed),
            tenants,
            has_qos: trial.bad_devices && seed % 4 >= 2,
            trial,
            sim,
            random,
            fate,
            seats,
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

    fn start(&mut self, at: usize) {
        let priority = self.seats[at].priority;
        let config = self.config(priority);
        let file = self.settings_file(priority);
        let seat = &mut self.seats[at];
        seat.edits.abort_all();
        seat.frozen = None;
        seat.manager = None;
        let transport = self.sim.attach(Some(&seat.host.to_string()), None).unwrap();
        if matches!(self.trial.defect, Some(Defect::Forgets)) {
            seat.disk = Arc::default();
            seat.etc = None;
        }
        let transport = Broken::wrap(transport, self.trial.defect);
        let store = disk::mount(&seat.disk);
        let Some(tenants) = &self.tenants else {
            seat.manager = Some(Manager::start_on(transport, Mode::Manage, config, store));
            return;
        };
        let etc = seat.etc.get_or_insert_with(|| {
            let etc = tempfile::tempdir().unwrap();
            fs::create_dir(etc.path().join("rsm")).unwrap();
            fs::write(etc.path().join("rsm/partitions.conf"), tenants.first_policy()).unwrap();
            etc
        });
        fs::write(etc.path().join("rsm/rsm.toml"), file).unwrap();
        let settings = Settings::load(Default::default(), Some(etc.path().into()), store.clone()).unwrap();
        tenants
            .note_start(&seat.manager.insert(Manager::with_settings(transport, Mode::Manage, settings, store)).daemon);
    }

    fn reload(&self) {
        for seat in &self.seats {
            let Some(daemon) = seat.manager.as_ref().map(|manager| manager.daemon.clone()) else { continue };
            if let Some(etc) = &seat.etc {
                fs::write(etc.path().join("rsm/rsm.toml"), self.settings_file(seat.priority)).unwrap();
                let daemon = Arc::downgrade(&daemon);
                tokio::spawn(async move { daemon.upgrade()?.reload().await.ok() });
            } else {
                daemon.settings.replace(self.config(seat.priority));
                seat.order(Command::Apply);
            }
        }
    }

    /// Sends edits to the managers, whatever their roles. Now and then one of them is also cut off from the rest.
    pub fn edit_tenants(&mut self) {
        let (Some(tenants), fate) = (&self.tenants, &mut self.fate) else { return };
        for seat in &mut self.seats {
            while seat.edits.try_join_next().is_some() {}
            for manager in seat.manager.iter().filter(|manager| !manager.is_dead()) {
                for _ in 0..fate.usize(..3) {
                    seat.edits.spawn(tenants.edit(&self.sim, manager.daemon.clone(), fate));
                }
            }
            let leaf = self.sim.peer(PortRef::new(seat.host, 1)).filter(|_| fate.u8(..24) == 0);
            let switches = self.sim.switches();
            for ends in self.sim.cables().into_iter().map(|cable| cable.ends) {
                let is_uplink = |end: &PortRef| leaf.is_some_and(|leaf| leaf.node == end.node);
                if ends.iter().any(is_uplink) && ends.iter().all(|end| switches.contains(&end.node)) {
                    self.sim.cut(ends[0]);
                }
            }
        }
    }

    fn hardship(&mut self) {
        let fate = &mut self.fate;
        let seat = fate.choice(&self.seats).unwrap();
        let port = id(*fate.choice(&self.cables).unwrap());
        let kind = fate.u8(..14);
        tracing::info!("hardship {kind}: {port:?}, the manager on {}", seat.host);
        match kind {
            0 => seat.disk.lock().is_full = true,
            1 | 2 if self.trial.kills => {
                seat.disk.lock().victim = seat.manager.as_ref().map(|m| (fate.u32(..4), m.daemon.client.clone()))
            }
            3 | 4 if self.m_key != Key(0) => {
                self.m_key = Key(fate.u64(1..5));
                self.has_changed_m_key = true;
                self.reload();
            }
            5 => {
                let action = fate.choice([PortAction::Drain, PortAction::Release, PortAction::Reset]).unwrap();
                seat.order(Command::Port { port, action, force: false });
            }
            _ => self.seats.iter().filter(|_| fate.bool()).for_each(Seat::save),
        }
    }

    fn spoil_a_device(&mut self) {
        let sim = &self.sim;
        let random = &mut self.devices;
        let mut hosts = sim.hosts();
        hosts.retain(|&host| self.seats.iter().all(|seat| seat.host != host));
        let node = *random.choice(&[hosts.clone(), sim.switches()].concat()).unwrap();
        let kind = random.u8(..16);
        tracing::info!("bad device {kind}: {}", sim.description(node));
        match kind {
            0 => hosts.into_iter().filter(|_| random.bool()).for_each(|host| sim.set_sma_dead(host, true)),
            1 => {
                sim.set_sma_dead(node, true);
                sim.reboot(node);
            }
            2 => sim.set_sma_dead(node, true),
            3 => hosts.into_iter().chain(sim.switches()).for_each(|node| sim.set_sma_dead(node, false)),
            4 => {
                let field = random.choice(PortField::ALL).unwrap();
                sim.add_quirk(node, Quirk::RefusesField(field));
                self.refuse_mtu.extend((field == PortField::NeighborMtu).then_some(node));
            }
            5 => {
                let quirks = [Quirk::RefusesSlToVl, Quirk::RefusesVlArbitration, Quirk::RefusesMulticastFdbTop];
                sim.add_quirk(node, random.choice(quirks).unwrap());
            }
            6 => sim.add_quirk(node, random.choice([Quirk::SettingsApart, Quirk::LateState]).unwrap()),
            7 => sim.refuse_sets(node, random.choice([Refusal::All, Refusal::Tables]).unwrap()),
            _ => {}
        }
    }

    pub fn upset(&mut self) {
        self.edit_tenants();
        if self.trial.bad_devices {
            self.spoil_a_device();
        }
        if self.trial.hardships {
            self.hardship()
        } else {
            self.seats.iter().for_each(Seat::save)
        }

        let sim = self.sim.clone();
        let random = &mut self.random;
        let cable = *random.choice(&self.cables).unwrap();
        let nodes = [sim.hosts(), sim.switches()].concat();
        let node = random.choice(
            nodes.into_iter().filter(|&node| self.seats.iter().all(|seat| seat.host != node)).collect::<Vec<_>>(),
        );
        let node = node.unwrap();
        let at = random.usize(..self.seats.len());
        let seat = &mut self.seats[at];

        let kind = random.u8(..19);
        tracing::info!("upset {kind}: cable {cable}, node {}, seat {at}", sim.description(node));
        match kind {
            0 | 1 => sim.cut(cable),
            2 => self.cables.iter().filter(|_| random.bool()).for_each(|&cable| sim.mend(cable)),
            3 => sim.flap(cable),
            4 => sim.reboot(node),
            5 => sim.power_off(node),
            6 => sim.switches().into_iter().for_each(|switch| sim.power_on(switch)),
            7 => sim.set_loss(random.bool().then_some(node), [0.0, 0.05, 0.3][random.usize(..3)]),
            8 => sim.set_delay(None, Duration::ZERO..=Duration::from_millis(random.u64(..40))),
            9 => sim.duplicate_replies(random.f64() / 4.0),
            10 => sim.drop_traps(random.bool()),
            11..=13 if !self.trial.kills => {}
            11 => (seat.frozen, seat.manager) = (None, None),
            12 => self.start(at),
            13 => self.watch.lock().victim = seat.manager.as_ref().map(|m| (random.u32(..40), m.daemon.client.clone())),
            14 => {
                seat.frozen = seat.frozen.take().map_or_else(|| seat.manager.as_ref().map(|m| m.freeze(&sim)), |_| None)
            }
            15 => seat.order(Command::Handover),
            16 => seat.order(Command::Sweep { reroute: random.bool() }),
            17 => {
                let host = random.choice(&self.hosts).unwrap().clone();
                let group = ipv4_group(random.u32(..3));
                let joins = random.bool();
                let state = JoinState::FULL;
                tokio::spawn(async move {
                    if joins { host.join(group, state).await } else { host.leave(group, state).await }
                });
            }
            _ => {
                self.members.iter_mut().for_each(|member| *member = random.bool());
                self.reload();
            }
        }
    }

    /// Ends the faults that keep SMPs from arriving, starts the managers that are dead, and gives them time.
    pub async fn calm(&mut self) {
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
        self.watch.lock().victim = None;
        for at in 0..self.seats.len() {
            self.seats[at].frozen = None;
            self.seats[at].disk.lock().make_sound();
            if self.seats[at].manager.as_ref().is_none_or(Manager::is_dead) {
                self.start(at);
            }
        }
        wait(90.0).await;
        self.seats.iter().for_each(Seat::save);
    }

    /// Mends every cable and powers every node as well.
    pub async fn make_whole(&mut self) {
        self.cables.iter().for_each(|&cable| self.sim.mend(cable));
        [self.sim.hosts(), self.sim.switches()].concat().into_iter().for_each(|node| self.sim.power_on(node));
        self.calm().await;
    }

    /// What the managers' events and the simulator's violations take. Those lists grow until they are full.
    pub fn bytes_of_records(&self) -> i64 {
        fn bytes<T>(list: &[T], text_len: impl Fn(&T) -> usize) -> usize {
            list.len().next_power_of_two() * size_of::<T>() + list.iter().map(text_len).sum::<usize>()
        }
        let managers = self.seats.iter().filter_map(|seat| seat.manager.as_ref());
        let events = managers.map(|manager| {
            bytes(&manager.daemon.events.after(0), |logged: &LoggedEvent| logged.event.to_string().len())
        });
        (events.sum::<usize>() + bytes(&self.sim.violations(), |violation: &Violation| violation.message.len())) as i64
    }
}
