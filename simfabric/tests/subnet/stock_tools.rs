//! The outside check on the simulator: OpenSM manages it, and the stock tools read it, through ibsim's shim.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use mad_wire::smp::Capabilities;
use mad_wire::{Key, PKey, PortNum};
use rsm_text::Source;
use simfabric::{Blueprint, Counter, Sim, serve_ibsim};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::topology::cabling;

fn program(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut files = std::env::split_paths(&path).chain(["/usr/sbin".into()]).map(|dir| dir.join(name));
    files.find(|file| file.is_file()).unwrap_or_else(|| panic!("{name} is not installed"))
}

/// The library that connects a program to ibsim's socket in place of a device.
fn shim() -> PathBuf {
    let dirs = [format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH), "/usr/lib64".into()];
    let files = dirs.map(|dir| PathBuf::from(dir).join("umad2sim/libumad2sim.so"));
    files.into_iter().find(|file| file.is_file()).expect("ibsim's libumad2sim.so is not installed")
}

fn eventually(what: &str, check: impl Fn() -> Result<(), String>) {
    let start = Instant::now();
    while let Err(error) = check() {
        assert!(start.elapsed() < Duration::from_secs(60), "{what}: {error}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A simulation that serves a socket of its own.
struct Lab {
    sim: Sim,
    dir: TempDir,
    name: String,
    managers: Vec<Child>,
    _runtime: Runtime,
}

impl Lab {
    fn new(blueprint: &Blueprint) -> Lab {
        let sim = Sim::new(blueprint, 1);
        let dir = TempDir::new().unwrap();
        let name = format!("simfabric{}", dir.path().file_name().unwrap().display());
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let served = sim.clone();
        let socket = name.clone();
        runtime.spawn(async move { serve_ibsim(served, &socket).await.unwrap() });
        eventually("the socket", || {
            let bound = std::fs::read_to_string("/proc/net/unix").unwrap().contains(&format!("@{name}:ctl"));
            if bound { Ok(()) } else { Err("is not bound".into()) }
        });
        Lab { sim, dir, name, managers: Vec::new(), _runtime: runtime }
    }

    /// `host` is empty for the first one.
    fn command(&self, host: &str, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = Command::new(program(words.next().unwrap()));
        let dir = self.dir.path();
        command.args(words).current_dir(dir).env_clear().stdin(Stdio::null());
        command.env("LD_PRELOAD", shim()).env("IBSIM_SOCKNAME", &self.name).env("SIM_HOST", host);
        command.env("OSM_CACHE_DIR", dir).env("OSM_TMP_DIR", dir);
        command
    }

    fn run(&self, host: &str, line: &str) -> String {
        let output = self.command(host, line).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// The value that a tool prints after `name:....`.
    fn field(&self, line: &str, name: &str) -> String {
        let output = self.run("", line);
        let value = output.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_else(|| panic!("no {name} in {output}")).trim_start_matches('.').into()
    }

    fn start_opensm(&mut self, host: &str, settings: &str) {
        let name = format!("opensm{}", self.managers.len());
        let settings = format!("partition_config_file partitions.conf\nqos_policy_file none\n{settings}\n");
        std::fs::write(self.dir.path().join(&name), settings).unwrap();
        let mut command = self.command(host, &format!("opensm -F {name} -f {name}.log -s 0"));
        self.managers.push(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    }

    fn expect_no_violation(&self) {
        assert_eq!(self.sim.violations().iter().take(5).map(ToString::to_string).collect::<Vec<_>>(), [""; 0]);
    }

    fn expect_ibnetdiscover_to_see(&self, blueprint: &Blueprint) {
        let seen = Blueprint::parse(&Source::new("ibnetdiscover", &self.run("", "ibnetdiscover"))).unwrap();
        assert_eq!(cabling(&seen), cabling(blueprint));
        for node in &seen.nodes {
            assert_eq!(node.description, self.sim.description(node.guid));
            for end in &node.end_ports {
                let port = simfabric::PortRef { node: node.guid, port: end.number };
                assert_eq!((end.lid, end.guid), (self.sim.lid(port), self.sim.port_guid(port)));
            }
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        for manager in &mut self.managers {
            let _ = manager.kill();
            let _ = manager.wait();
        }
    }
}

#[test]
#[ignore = "needs ibsim, opensm, smpquery"]
fn opensm_brings_up_a_fat_tree_and_heals_it_and_the_stock_tools_agree() {
    let blueprint = Blueprint::load("fat-tree:4").unwrap();
    let mut lab = Lab::new(&blueprint);
    lab.start_opensm("", "routing_engine updn,minhop");
    let sim = lab.sim.clone();
    eventually("bring-up", || sim.check());
    lab.expect_ibnetdiscover_to_see(&blueprint);

    let host = sim.port("node00009").unwrap();
    let uplink = sim.port("leaf02-00/3").unwrap();
    let lid = sim.lid(host);
    let leaf = sim.lid(uplink);
    assert_eq!(lab.field(&format!("smpquery nodeinfo {lid}"), "Guid"), host.node.to_string());
    for (name, value) in [("LinkState", "Active"), ("NeighborMTU", "4096"), ("LinkSpeedExtActive", "25.78125 Gbps")] {
        assert_eq!(lab.field(&format!("smpquery portinfo {lid} 1"), name), value);
    }
    assert_eq!(lab.field(&format!("smpquery -c nodeinfo {leaf} 0,2"), "Guid"), host.node.to_string());
    assert!(lab.run("node00009", "sminfo").contains("SMINFO_MASTER"));
    assert!(lab.run("node00009", &format!("saquery --src-to-dst {lid}:{leaf}")).contains("PathRecord"));
    let hops = sim.route(sim.port("node00000").unwrap(), host).unwrap();
    let traced = lab.run("", &format!("ibtracert {} {lid}", sim.lid(hops[0])));
    let ports: Vec<_> = traced.lines().filter_map(|line| line.strip_prefix('[')?.split_once(']')).collect();
    assert!(ports.iter().map(|line| line.0.parse().map(PortNum).unwrap()).eq(hops.iter().map(|hop| hop.port)));

    sim.add_errors(uplink, Counter::SymbolErrors, 70_000);
    sim.add_errors(uplink, Counter::XmitData, 1 << 40);
    assert_eq!(lab.field(&format!("perfquery {leaf} 3"), "SymbolErrorCounter"), "65535");
    assert_eq!(lab.field(&format!("perfquery -x {leaf} 3"), "PortXmitData"), (1u64 << 40).to_string());
    lab.run("", &format!("perfquery -R {leaf} 3"));
    assert_eq!(lab.field(&format!("perfquery {leaf} 3"), "SymbolErrorCounter"), "0");

    // OpenSM makes no periodic sweeps here, so only traps can tell it.
    sim.cut(uplink);
    eventually("a cut", || sim.check_reach());
    sim.mend(uplink);
    eventually("a mend", || sim.check_active().and(sim.check_reach()));
    sim.reboot(sim.node("spine01-01").unwrap());
    eventually("a reboot", || sim.check_active().and(sim.check_reach()));
    lab.expect_no_violation();
}

#[test]
#[ignore = "needs ibsim, opensm, smpquery"]
fn opensm_programs_odd_devices_with_keys_partitions_and_qos() {
    let blueprint = Blueprint::parse(&Source::new("sample", include_str!("sample.topo"))).unwrap();
    let mut lab = Lab::new(&blueprint);
    let partitions = "Default=0x7fff : ALL=full;\nblue=0x11 : 0x2c9030000000301=full, 0x2c9030000000400;\n";
    std::fs::write(lab.dir.path().join("partitions.conf"), partitions).unwrap();
    let qos = "qos TRUE\nqos_sl2vl 0,1,2,3,0,1,2,3,0,1,2,3,0,1,2,3\nqos_vlarb_low 0:7,1:9";
    lab.start_opensm("the", &format!("lmc 1\nm_key 0x5ec7e7\nm_key_protection_level 1\n{qos}"));
    let sim = lab.sim.clone();
    eventually("bring-up", || sim.check());
    lab.expect_no_violation();
    lab.expect_ibnetdiscover_to_see(&blueprint);

    let host = sim.port("alpha/1").unwrap();
    let facing = sim.port("spine/5").unwrap();
    assert_eq!((sim.port_info(host).m_key, sim.port_info(host).lmc), (Key(0x5ec7e7), 1));
    assert_eq!(sim.pkeys(host), [PKey(0xffff), PKey(0x8011)]);
    assert!(sim.pkeys(facing).contains(&PKey(0x11)) && sim.port_info(facing).partition_enforcement_inbound);
    assert!(lab.run("", &format!("smpquery pkeys {} 1", sim.lid(host))).contains("0xffff 0x8011 0x0000"));
    assert_eq!(sim.sl_to_vl(facing, PortNum(1)).vls[..6], [0, 1, 2, 3, 0, 1]);
    assert_eq!(sim.vl_arbitration(facing)[0][..2].iter().map(|entry| entry.weight).collect::<Vec<_>>(), [7, 9]);
    assert!(sim.reregistrations(host) > 0);
}

#[test]
#[ignore = "needs ibsim, opensm, smpquery"]
fn a_standby_opensm_takes_over_from_one_that_is_killed() {
    let mut lab = Lab::new(&Blueprint::load("leaf-spine:4").unwrap());
    let sim = lab.sim.clone();
    let [first, second] = ["node00000", "node00005"].map(|name| sim.port(name).unwrap());
    let is_sm = |port| sim.port_info(port).capabilities.contains(Capabilities::IS_SM);
    lab.start_opensm("node00000", "sm_priority 9");
    eventually("bring-up", || sim.check());
    lab.start_opensm("node00005", "sm_priority 1\nsminfo_polling_timeout 200");
    eventually("the standby", || {
        let state =
            if is_sm(second) { lab.run("node00003", &format!("sminfo {}", sim.lid(second))) } else { "none".into() };
        if state.contains("SMINFO_STANDBY") { Ok(()) } else { Err(state) }
    });
    lab.managers[0].kill().unwrap();
    eventually("the takeover", || {
        let master = sim.port_info(first).master_sm_lid;
        if master == sim.lid(second) && !is_sm(first) { sim.check() } else { Err(format!("the master is {master}")) }
    });
    lab.expect_no_violation();
}

#[test]
#[ignore = "needs ibsim, opensm, smpquery, shared/data/topologies"]
fn opensm_brings_up_real_clusters() {
    let folder = crate::real_topologies();
    for name in ["ibtopotool-3", "loginoff", "ufm-small"] {
        let blueprint = Blueprint::load(folder.join(format!("{name}.topo")).to_str().unwrap()).unwrap();
        let mut lab = Lab::new(&blueprint);
        lab.start_opensm("", "");
        eventually(name, || lab.sim.check_active().and(lab.sim.check_lids()).and(lab.sim.check_reach()));
        lab.expect_no_violation();
        lab.expect_ibnetdiscover_to_see(&blueprint);
    }
}
