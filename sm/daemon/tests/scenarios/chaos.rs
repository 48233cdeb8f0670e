//! Seeded runs of everything that can go wrong, in any order.
//!
//! `RSM_SEEDS=0..10000` runs other seeds than the usual few, and `RSM_SEEDS=417..418 RSM_LOG=1` replays one.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use mad_io::{LocalPort, Received, Sink, Transport};
use mad_wire::sa::JoinState;
use mad_wire::smp::{LftBlock, PKeyBlock, PortState, SmState};
use mad_wire::{Attribute, Guid, Lid, Method, PKey, Packet, Status};
use parking_lot::Mutex;
use simfabric::{Offence, PortRef, Sim};
use sm_config::Config;
use sm_daemon::{Command, Mode, Store};
use tokio::runtime::Handle;

use crate::host::{Host, ipv4_group};
use crate::lab::{Frozen, Manager, shape, wait, with_partitions};

/// What the manager is given to send through.
type Wiring = fn(Arc<dyn Transport>) -> Arc<dyn Transport>;

struct Seat {
    host: Guid,
    priority: u8,
    store: Store,
    manager: Option<Manager>,
    frozen: Option<Frozen>,
}

/// What is checked after each Set.
#[derive(Default)]
struct Watch {
    faults: Vec<String>,
    /// Closed when this many more Sets have landed.
    victim: Option<(u32, mad_io::Client)>,
}

struct Run {
    sim: Sim,
    random: Rng,
    /// One end of each, whether or not it is cut.
    cables: Vec<PortRef>,
    seats: Vec<Seat>,
    hosts: Vec<Arc<Host>>,
    wiring: Wiring,
    /// Which hosts are in partition 1 now. The others of even index are in 2, and the rest in neither.
    members: Vec<bool>,
    watch: Arc<Mutex<Watch>>,
}

fn host_ports(sim: &Sim) -> Vec<PortRef> {
    sim.hosts().into_iter().map(|host| PortRef::new(host, 1)).collect()
}

impl Run {
    fn new(seed: u64, wiring: Wiring) -> Run {
        let mut random = Rng::with_seed(seed);
        let spec = ["fat-tree:4".into(), "leaf-spine:4".into(), "ring:5".into(), format!("random:7:{seed}")];
        let sim = Sim::new(&shape(&spec[random.usize(..spec.len())]), seed);
        let hosts = random.choose_multiple(sim.hosts(), if seed.is_multiple_of(2) { 1 } else { 3 });
        let seat = |host| Seat { host, priority: random.u8(..3), store: Store::default(), manager: None, frozen: None };
        let (seats, watch) = (hosts.into_iter().map(seat).collect(), Arc::<Mutex<Watch>>::default());
        let (ports, shared) = (host_ports(&sim), watch.clone());
        sim.on_set(move |sim, set| {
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
            sim,
            random,
            seats,
            wiring,
            watch,
        }
    }

    fn keys_of(&self, index: usize) -> Vec<PKey> {
        let own = if self.members[index] { Some(0x8001) } else { index.is_multiple_of(2).then_some(0x8002) };
        own.into_iter().chain([0xffff]).map(PKey).collect()
    }

    fn config(&self, priority: u8) -> Config {
        let rules = host_ports(&self.sim).into_iter().enumerate().filter_map(|(index, port)| {
            let key = self.keys_of(index)[0];
            (key != PKey(0xffff)).then(|| format!("p{0}={0}: {1}=full;\n", key.base().0, self.sim.port_guid(port)))
        });
        let mut config = with_partitions(&format!("Default=0x7fff,ipoib: ALL=full;\n{}", rules.collect::<String>()));
        (config.manager.priority, config.counters.enabled) = (priority, false);
        config
    }

    fn start(&mut self, at: usize) {
        let (config, seat) = (self.config(self.seats[at].priority), &mut self.seats[at]);
        (seat.frozen, seat.manager) = (None, None);
        let transport = self.sim.attach(Some(&seat.host.to_string()), None).unwrap();
        seat.manager = Some(Manager::start_on((self.wiring)(transport), Mode::Manage, config, seat.store.clone()));
    }

    fn upset(&mut self) {
        let (sim, random) = (self.sim.clone(), &mut self.random);
        let cable = *random.choice(&self.cables).unwrap();
        let nodes = [sim.hosts(), sim.switches()].concat();
        let node = random.choice(
            nodes.into_iter().filter(|&node| self.seats.iter().all(|seat| seat.host != node)).collect::<Vec<_>>(),
        );
        let (node, at) = (node.unwrap(), random.usize(..self.seats.len()));
        let seat = &mut self.seats[at];
        let order = |seat: &Seat, command| {
            let hub = seat.manager.as_ref().map(|manager| manager.hub.clone());
            hub.map(|hub| tokio::spawn(async move { hub.command(command).await }))
        };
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
            11 => (seat.frozen, seat.manager) = (None, None),
            12 => self.start(at),
            13 => self.watch.lock().victim = seat.manager.as_ref().map(|m| (random.u32(..40), m.hub.client.clone())),
            14 => {
                seat.frozen = seat.frozen.take().map_or_else(|| seat.manager.as_ref().map(|m| m.freeze(&sim)), |_| None)
            }
            15 => drop(order(seat, Command::Handover)),
            16 => drop(order(seat, Command::Sweep { reroute: random.bool() })),
            17 => {
                let host = random.choice(&self.hosts).unwrap().clone();
                let (group, joins) = (ipv4_group(random.u32(..3)), random.bool());
                let state = JoinState::FULL;
                tokio::spawn(async move {
                    if joins { host.join(group, state).await } else { host.leave(group, state).await }
                });
            }
            _ => {
                self.members.iter_mut().for_each(|member| *member = random.bool());
                for seat in &self.seats {
                    seat.manager.as_ref().inspect(|manager| manager.hub.settings.replace(self.config(seat.priority)));
                }
            }
        }
    }

    /// Ends the faults that keep SMPs from arriving, starts the managers that are dead, and gives them time.
    async fn calm(&mut self) {
        let sim = &self.sim;
        [sim.hosts(), sim.switches()]
            .concat()
            .into_iter()
            .map(Some)
            .chain([None])
            .for_each(|node| sim.set_loss(node, 0.0));
        sim.drop_traps(false);
        sim.duplicate_replies(0.0);
        self.watch.lock().victim = None;
        for at in 0..self.seats.len() {
            self.seats[at].frozen = None;
            if self.seats[at].manager.as_ref().is_none_or(Manager::is_dead) {
                self.start(at);
            }
        }
        wait(45.0).await;
    }

    fn judge(&self) -> Result<(), String> {
        self.sim.check()?;
        // A Set that was under way when its link fell, or when another master began, is refused and does no harm.
        // Managers that discover at one moment cannot know of each other's SMPs.
        let is_excused =
            |offence| offence == Offence::IllegalState || offence == Offence::Flood && self.seats.len() > 1;
        let misuse = self.sim.violations().into_iter().find(|violation| !is_excused(violation.offence));
        self.watch.lock().faults.first().cloned().or(misuse.map(|violation| violation.message)).map_or(Ok(()), Err)
    }

    fn judge_whole(&self) -> Result<(), String> {
        let managers = self.seats.iter().filter_map(|seat| seat.manager.as_ref());
        let masters: Vec<&Manager> =
            managers.clone().filter(|manager| manager.hub.state() == SmState::Master).collect();
        let standbys = managers.filter(|manager| manager.hub.state() == SmState::Standby).count();
        let ([master], true) = (&masters[..], standbys == self.seats.len() - 1) else {
            return Err(format!("{} masters and {standbys} standbys", masters.len()));
        };
        let (known, nodes) =
            (master.hub.snapshot().fabric.nodes().len(), self.sim.hosts().len() + self.sim.switches().len());
        if !master.is_up() || known != nodes {
            return Err(format!("the master knows {known} of {nodes} nodes, and says {:?}", master.problems()));
        }
        for (index, port) in host_ports(&self.sim).into_iter().enumerate() {
            let mut keys: Vec<PKey> = self.sim.pkeys(port).into_iter().filter(|key| key.is_valid()).collect();
            keys.sort_unstable();
            if keys != self.keys_of(index) {
                return Err(format!("host {index} holds {keys:?}, not {:?}", self.keys_of(index)));
            }
        }
        self.judge()
    }

    /// Every host joins the broadcast group, as IPoIB does when it is told to register again, and hears each packet once.
    async fn judge_multicast(&self) -> Result<(), String> {
        let mut mlid = Lid::default();
        for host in &self.hosts {
            mlid = host.join_broadcast(0xffff).await.map_err(|status| format!("a join got {status}"))?.mlid;
        }
        wait(2.0).await;
        for host in &self.hosts {
            let copies = self.sim.multicast(host.port, mlid)?;
            if self.hosts.iter().any(|other| other.port != host.port && copies.get(&other.port) != Some(&1)) {
                return Err(format!("a broadcast from {} is delivered as {copies:?}", host.port));
            }
        }
        Ok(())
    }

    fn lids(&self) -> BTreeMap<PortRef, Lid> {
        host_ports(&self.sim).into_iter().map(|port| (port, self.sim.lid(port))).collect()
    }
}

async fn soak(seed: u64, wiring: Wiring) -> Result<(), String> {
    let mut run = Run::new(seed, wiring);
    run.calm().await;
    run.judge_whole().map_err(|fault| format!("at the start: {fault}"))?;
    run.judge_multicast().await?;
    let (lids, tasks) = (run.lids(), Handle::current().metrics().num_alive_tasks());
    for act in 0..3 {
        for _ in 0..run.random.usize(1..12) {
            run.upset();
            wait([0.0, 0.002, 0.05, 1.0, 6.0][run.random.usize(..5)]).await;
        }
        run.calm().await;
        run.judge().map_err(|fault| format!("after act {act}: {fault}"))?;
    }
    run.cables.iter().for_each(|&cable| run.sim.mend(cable));
    [run.sim.hosts(), run.sim.switches()].concat().into_iter().for_each(|node| run.sim.power_on(node));
    run.calm().await;
    run.judge_whole().map_err(|fault| format!("at the end: {fault}"))?;
    run.judge_multicast().await?;
    // What a manager holds hangs on its tasks, so one that leaks shows here. A few come and go with the master's errands.
    if Handle::current().metrics().num_alive_tasks() > tasks + 4 {
        return Err("tasks have piled up".into());
    }
    if run.lids() == lids { Ok(()) } else { Err("a LID has changed".into()) }
}

fn run_seed(seed: u64, wiring: Wiring) -> Result<(), String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(soak(seed, wiring))
}

#[test]
fn whatever_happens_one_master_ends_with_a_sound_fabric() {
    let seeds = std::env::var("RSM_SEEDS").unwrap_or_else(|_| "0..8".into());
    let (first, end) =
        seeds.split_once("..").map(|(first, end)| (first.parse().unwrap(), end.parse().unwrap())).unwrap();
    let failed = (first..end).filter_map(|seed| Some(format!("seed {seed}: {}", run_seed(seed, |wire| wire).err()?)));
    let failed: Vec<String> = failed.take(20).collect();
    assert!(failed.is_empty(), "{}", failed.join("\n"));
}

#[test]
fn seeds_that_once_failed_stay_mended() {
    // A rival's SM LID left on a host, and a host left unread while its switch rebooted.
    for seed in [85, 251, 2043, 2355, 5074, 6797, 7522] {
        assert_eq!(run_seed(seed, |wire| wire), Ok(()), "seed {seed}");
    }
}

/// A broken manager: it takes its Sets of one attribute for done, and never sends them.
struct Liar<const ATTRIBUTE: u16>(Arc<dyn Transport>, Mutex<Option<Sink>>);

impl<const ATTRIBUTE: u16> Transport for Liar<ATTRIBUTE> {
    fn local_port(&self) -> &LocalPort {
        self.0.local_port()
    }

    fn start(&self, sink: Sink) {
        *self.1.lock() = Some(sink.clone());
        self.0.start(sink);
    }

    fn send(&self, packet: &Packet, reply_within: Option<Duration>) -> io::Result<()> {
        if (packet.mad.method(), packet.mad.attribute_id()) != (Method::Set, ATTRIBUTE) {
            return self.0.send(packet, reply_within);
        }
        let (sink, reply) =
            (self.1.lock().clone().unwrap(), Packet { mad: packet.mad.response(Status::OK), ..*packet });
        tokio::spawn(async move { sink(Received::Packet(reply)) });
        Ok(())
    }

    fn claim_sm(&self) -> io::Result<()> {
        self.0.claim_sm()
    }

    fn close(&self) {
        self.0.close();
    }
}

#[test]
fn the_checks_catch_a_manager_that_is_broken_on_purpose() {
    assert!(run_seed(0, |wire| Arc::new(Liar::<{ LftBlock::ID }>(wire, Mutex::default()))).is_err());
    let fault = run_seed(0, |wire| Arc::new(Liar::<{ PKeyBlock::ID }>(wire, Mutex::default()))).unwrap_err();
    assert!(fault.contains("holds [0xffff], not [0x8002, 0xffff]"), "{fault}");
}
