//! The burn-in on a model of four hosts on one switch, with faults planted.

use std::ops::Range;

use mad_wire::{Gid, Guid, PortNum};
use parking_lot::Mutex;
use sm_api::{BitCounts, CableCondition, CountedCable, CrossedCable, NamedPort, Port};

use super::judge::{Reason, Verdict};
use super::*;
use crate::fixture::Tree;
use crate::{inventory, port_counters};

const HOSTS: usize = 4;
const BYTES_A_SECOND: u64 = 20_000_000_000;

fn endpoints(count: usize) -> Vec<Endpoint> {
    let port = inventory::ports(Tree::new().infiniband("mlx5_0").root()).unwrap().remove(0);
    let host = |number: usize| {
        let mut port = port.clone();
        port.gids[0].gid = Gid::new(Gid::DEFAULT_PREFIX, Guid(number as u64 + 1));
        Endpoint { host: format!("n{number}"), port }
    };
    (0..count).map(host).collect()
}

/// The cable of each host, from the host to the switch.
fn ends(host: usize) -> [Port; 2] {
    let port = |node: String, guid, port| Port { node, guid: Guid(guid), port: PortNum(port), ..Port::default() };
    [port(format!("n{host}"), host as u64 + 1, 1), port("switch".into(), 99, host as u8 + 1)]
}

struct Model {
    cables: Mutex<Vec<CountedCable>>,
    /// What happens to the cables with each run.
    fault: fn(&mut Vec<CountedCable>),
    /// Whether traffic really flows when a run reports success.
    carries: bool,
    seconds: u32,
    broken_routes: Option<BrokenRoutes>,
    /// That of the last host's cable.
    condition: Option<CableCondition>,
    loose_ends: Vec<Port>,
    readings: Mutex<u32>,
    /// The readings that fail, counted from 1.
    outage: Range<u32>,
}

impl Model {
    fn new(fault: fn(&mut Vec<CountedCable>)) -> Model {
        let old = EndCounters { errors: [("SymbolErrorCounter".into(), 900)].into(), ..EndCounters::default() };
        let counters = [Some(old.clone()), Some(old)];
        let cable =
            |host| CountedCable { ports: ends(host), active: true, data_gbps: Some(200.0), counters: counters.clone() };
        Model {
            cables: Mutex::new((0..HOSTS).map(cable).collect()),
            fault,
            carries: true,
            seconds: 10,
            broken_routes: None,
            condition: None,
            loose_ends: Vec::new(),
            readings: Mutex::new(0),
            outage: 0..0,
        }
    }

    fn burn_in(&self, hosts: usize, max_errors: u64) -> Report {
        let endpoints = endpoints(hosts);
        let burn_in = BurnIn {
            endpoints: &endpoints,
            load: self,
            cabling: self,
            progress: &Progress::hidden(),
            between_tries: Duration::ZERO,
        };
        burn_in.run(Plan::new(&endpoints, self).unwrap(), self.seconds, max_errors).unwrap()
    }
}

impl Cabling for Model {
    fn pairs(&self, ports: Option<Vec<Guid>>) -> Result<BurnInPairs> {
        let hosts = ports.unwrap().len();
        let named = |host| NamedPort { port: ends(host)[0].clone(), port_guid: Guid(host as u64 + 1) };
        Ok(BurnInPairs {
            ports: (0..hosts).map(named).collect(),
            rounds: vec![(0..hosts).map(|host| [host, (host + 1) % hosts]).collect()],
            cables: (0..HOSTS)
                .map(|host| CrossedCable {
                    ports: ends(host),
                    crossed: [host < hosts; 2],
                    condition: if host == HOSTS - 1 { self.condition } else { None },
                })
                .collect(),
            broken_routes: self.broken_routes.clone(),
        })
    }

    fn counters(&self) -> Result<CableCounters> {
        *self.readings.lock() += 1;
        if self.outage.contains(&self.readings.lock()) {
            return Err(Error::Unreachable("no daemon".into()));
        }
        Ok(CableCounters {
            cables: self.cables.lock().clone(),
            loose_ends: self.loose_ends.clone(),
            ber_limits: [1e-5, 1e-8],
        })
    }

    fn is_simulated(&self) -> bool {
        false
    }
}

impl Load for Model {
    fn send(&self, ends: [&Endpoint; 2], seconds: u32) -> Result<()> {
        let mut cables = self.cables.lock();
        let bytes = if self.carries { BYTES_A_SECOND * u64::from(seconds) } else { 1 << 20 };
        // The sender's cable is crossed from its first end, and the receiver's from its second.
        for (start, end) in ends.into_iter().enumerate() {
            let Some(cable) = cables.iter_mut().find(|cable| Some(cable.ports[0].guid) == end.guid()) else { continue };
            if let Some(counters) = &mut cable.counters[start] {
                counters.xmit_bytes += bytes;
            }
            if let Some(counters) = &mut cable.counters[1 - start] {
                counters.rcv_bytes += bytes;
            }
        }
        let receiver = cables.iter_mut().filter(|cable| Some(cable.ports[0].guid) == ends[1].guid());
        for bits in receiver.flat_map(|cable| &mut cable.counters).flatten().flat_map(|end| &mut end.bits) {
            bits.seconds += u64::from(seconds);
            bits.received_bits += bytes * 8;
            bits.raw_errors += 1000;
        }
        (self.fault)(&mut cables);
        Ok(())
    }

    fn count(&self, _: &Endpoint) -> Result<EndCounters> {
        unreachable!("the model has no Ethernet")
    }
}

fn switch_end(cables: &mut [CountedCable]) -> &mut EndCounters {
    cables[2].counters[1].as_mut().unwrap()
}

fn add(cables: &mut [CountedCable], counter: &str) {
    *switch_end(cables).errors.entry(counter.into()).or_default() += 1;
}

/// The reasons of the cables that have not passed, by their hosts.
fn reasons(report: &Report) -> Vec<(&str, Reason)> {
    report.cables.iter().filter_map(|cable| Some((cable.from.as_str(), cable.reason?))).collect()
}

#[test]
fn sound_cables_pass_whatever_they_counted_before() {
    let report = Model::new(|cables| add(cables, "PortRcvRemotePhysicalErrors")).burn_in(HOSTS, 0);
    assert!(report.is_fine() && report.cables.iter().all(|cable| cable.bytes == Some([BYTES_A_SECOND * 10; 2])));
    assert_eq!(report.last_line(), "PASS: of 4 cables, 4 passed, 0 failed and 0 not covered, after 10 s in 1 round");
}

#[test]
fn a_cable_passes_only_on_the_word_of_both_its_ends() {
    type Fault = fn(&mut Vec<CountedCable>);
    let cases: [(Fault, Reason, &str); 7] = [
        (|cables| add(cables, "SymbolErrorCounter"), Reason::Errors, "FAIL"),
        (|cables| cables.retain(|cable| cable.ports[0].node != "n2"), Reason::WentDown, "FAIL"),
        (|cables| cables[2].counters[0] = None, Reason::Unread, "INCOMPLETE"),
        (|cables| switch_end(cables).saturated = vec!["PortRcvErrors".into()], Reason::Saturated, "INCOMPLETE"),
        (|cables| switch_end(cables).clears = 1, Reason::Cleared, "INCOMPLETE"),
        (|cables| switch_end(cables).errors.clear(), Reason::Cleared, "INCOMPLETE"),
        (|cables| switch_end(cables).rcv_bytes = 0, Reason::LittleLoad, "INCOMPLETE"),
    ];
    for (fault, reason, word) in cases {
        let report = Model::new(fault).burn_in(HOSTS, 0);
        assert_eq!((reasons(&report), report.is_fine()), (vec![("n2/1", reason)], false));
        assert!(report.last_line().starts_with(word), "{}", report.last_line());
    }
}

/// With ports that have bit error registers, and many errors from before in them.
fn with_registers(fault: fn(&mut Vec<CountedCable>)) -> Model {
    let model = Model::new(fault);
    let old =
        BitCounts { seconds: 5, received_bits: 1 << 30, raw_errors: 9, effective_errors: 1 << 20, symbol_errors: 70 };
    for end in model.cables.lock().iter_mut().flat_map(|cable| &mut cable.counters).flatten() {
        end.bits = Some(Box::new(old));
    }
    model
}

fn register(cables: &mut [CountedCable]) -> &mut BitCounts {
    switch_end(cables).bits.as_mut().unwrap()
}

#[test]
fn bit_errors_fail_a_cable_whose_counters_are_clean() {
    type Fault = fn(&mut Vec<CountedCable>);
    let cases: [(Fault, Reason); 7] = [
        (|cables| register(cables).effective_errors += 10_000, Reason::BitErrors),
        (|cables| register(cables).raw_errors += 10_000_000, Reason::BitErrors),
        (|cables| register(cables).symbol_errors += 1, Reason::Errors),
        (|cables| register(cables).symbol_errors = 0, Reason::Cleared),
        (|cables| register(cables).seconds = 8, Reason::Cleared),
        (|cables| register(cables).received_bits = 1 << 30, Reason::Unread),
        (|cables| switch_end(cables).bits = None, Reason::Unread),
    ];
    for (fault, reason) in cases {
        let report = with_registers(fault).burn_in(HOSTS, 0);
        assert_eq!((reasons(&report), report.is_fine()), (vec![("n2/1", reason)], false));
    }
    let sound = with_registers(|cables| register(cables).effective_errors += 1000).burn_in(HOSTS, 0);
    assert!(sound.is_fine() && sound.findings.is_empty() && sound.cables.iter().all(|it| it.bit_errors_judged));
    let without = Model::new(|_| ()).burn_in(HOSTS, 0);
    assert!(without.findings[0].message.starts_with("4 cables passed by the ports' counters alone"));

    let seen_twice = with_registers(|cables| {
        register(cables).symbol_errors += 1;
        add(cables, "SymbolErrorCounter");
    });
    assert!(seen_twice.burn_in(HOSTS, 4).is_fine());
}

#[test]
fn a_cable_that_is_out_of_service_leaves_no_plain_pass() {
    for (condition, reason, word) in [
        (CableCondition::Missing, Reason::Missing, "INCOMPLETE"),
        (CableCondition::Held, Reason::Held, "INCOMPLETE"),
        (CableCondition::Drained, Reason::Drained, "PARTIAL"),
    ] {
        let model = Model { condition: Some(condition), ..Model::new(|_| ()) };
        if condition == CableCondition::Missing {
            model.cables.lock().pop();
        }
        let report = model.burn_in(3, 0);
        assert_eq!(reasons(&report), [("n3/1", reason)]);
        assert!(report.last_line().starts_with(word), "{}", report.last_line());
    }
    let loose_ends = [0, 7].map(|host| ends(host)[1].clone()).into();
    let report = Model { loose_ends, ..Model::new(|_| ()) }.burn_in(HOSTS, 0);
    assert_eq!(reasons(&report), [("switch/8", Reason::NoFarEnd)]);
    assert!(report.last_line().starts_with("PARTIAL"));
}

#[test]
fn runs_that_report_success_prove_nothing_by_themselves() {
    let report = Model { carries: false, ..Model::new(|_| ()) }.burn_in(HOSTS, 0);
    assert!(report.cables.iter().all(|cable| cable.reason == Some(Reason::LittleLoad)) && !report.is_fine());
}

#[test]
fn some_symbol_errors_can_be_allowed_and_no_loss_of_link() {
    let fails = |fault, allowed| !Model::new(fault).burn_in(HOSTS, allowed).is_fine();
    assert!(
        fails(|cables| add(cables, "SymbolErrorCounter"), 3) && !fails(|cables| add(cables, "SymbolErrorCounter"), 4)
    );
    assert!(fails(|cables| add(cables, "LinkDownedCounter"), 1000));
}

#[test]
fn the_cables_of_other_hosts_are_not_covered_and_no_fault() {
    let report = Model::new(|_| ()).burn_in(3, 0);
    assert_eq!((reasons(&report), report.is_fine()), (vec![("n3/1", Reason::NoRoute)], true));
    assert!(report.last_line().starts_with("PARTIAL"));
}

#[test]
fn a_cable_that_no_route_crosses_is_a_fault_if_it_was_not_up_or_routes_are_broken() {
    let stuck = Model::new(|_| ());
    stuck.cables.lock()[3].active = false;
    let report = stuck.burn_in(3, 0);
    assert_eq!((reasons(&report), report.is_fine()), (vec![("n3/1", Reason::NotUp)], false));

    let broken_routes = Some(BrokenRoutes { count: 2, example: [0, 1].map(|host| ends(host)[0].clone()) });
    let report = Model { broken_routes, ..Model::new(|_| ()) }.burn_in(3, 0);
    assert!(report.last_line().starts_with("INCOMPLETE"));
}

#[test]
fn the_counters_are_read_between_turns_and_an_outage_costs_no_report() {
    let model = Model { seconds: 180, outage: 3..7, ..Model::new(|_| ()) };
    assert!(model.burn_in(HOSTS, 0).is_fine());
    let sound = Model { seconds: 180, ..Model::new(|_| ()) };
    sound.burn_in(HOSTS, 0);
    assert_eq!([model, sound].map(|model| model.readings.into_inner()), [7, 4]);
}

#[test]
fn an_ethernet_cable_needs_every_counter_and_no_lost_packet() {
    let tree = Tree::new().infiniband("mlx5_0");
    tree.port("mlx5_0", "link_layer", "Ethernet").port("mlx5_0", "gid_attrs/ndevs/0", "eth0");
    let end = Endpoint { host: "n".into(), port: inventory::ports(tree.root()).unwrap().remove(0) };
    let read = |words: u64, crc_errors: u8, lost: u8| {
        tree.port("mlx5_0", "counters/port_xmit_data", &words.to_string());
        tree.port("mlx5_0", "counters/port_rcv_data", &words.to_string());
        tree.port("mlx5_0", "hw_counters/packet_seq_err", &lost.to_string());
        tree.write("class/net/eth0/statistics/rx_crc_errors", &crc_errors.to_string());
        port_counters::read(tree.root(), &end.port)
    };
    assert!(read(0, 0, 0).is_err());
    tree.write("class/net/eth0/carrier_down_count", "3");
    let rules = Rules { round_seconds: 10.0, max_errors: 0, seconds_apart: 10 };
    let judge = |words, crc_errors, lost| {
        let cable = rules.judge_host_cable(&end, true, read(0, 0, 0).ok().zip(read(words, crc_errors, lost).ok()));
        (cable.verdict, cable.reason)
    };
    assert_eq!(judge(1 << 35, 0, 0), (Verdict::Passed, None));
    assert_eq!(judge(1 << 35, 1, 0), (Verdict::Failed, Some(Reason::Errors)));
    assert_eq!(judge(1 << 35, 0, 1), (Verdict::NotCovered, Some(Reason::LostPackets)));
    assert_eq!(judge(1 << 25, 0, 0), (Verdict::NotCovered, Some(Reason::LittleLoad)));
    let in_software = Endpoint { port: inventory::Port { software: true, ..end.port.clone() }, ..end.clone() };
    let cable = rules.judge_host_cable(&in_software, true, read(0, 0, 0).ok().zip(read(1 << 20, 0, 2).ok()));
    assert_eq!((cable.verdict, cable.errors[0].by), (Verdict::Passed, 2));
}

#[test]
fn the_time_is_shared_out_among_the_rounds() {
    assert_eq!(turns(3, 200), [(0, 33), (1, 33), (2, 34), (0, 33), (1, 33), (2, 34)]);
    assert_eq!(turns(3, 1), [(0, 1), (1, 1), (2, 1)]);
    assert_eq!(["90", "90s", "1h30m", "2d"].map(duration), [Ok(90), Ok(90), Ok(5400), Ok(172_800)]);
    assert!(["0", "-5m", "8d", "10ms", "1mo", "soon", ""].into_iter().all(|text| duration(text).is_err()));
}
