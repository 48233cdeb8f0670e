//! Clients that stall, flood, talk nonsense or lack the right.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use mad_wire::{Mtu, PKey};
use sm_api::{Attribute, Edit, Fault, File, Membership, PortAction, REQUEST_LIMIT, Reply, Request, encode_request};

use crate::sandbox::{RSMCTL, Run, Sandbox, wait_until, words};

fn connect(sandbox: &Sandbox) -> UnixStream {
    UnixStream::connect(sandbox.path("socket")).unwrap()
}

/// Every request gets one well-formed reply, whatever it is.
fn send(sandbox: &Sandbox, bytes: &[u8]) -> Reply {
    let mut stream = connect(sandbox);
    let mut reply = Vec::new();
    let _ = stream.write_all(bytes).and_then(|()| stream.shutdown(Shutdown::Write));
    let _ = stream.read_to_end(&mut reply);
    let request = String::from_utf8_lossy(&bytes[..bytes.len().min(400)]);
    serde_json::from_slice(&reply).unwrap_or_else(|error| panic!("{error} for {request}\n{}", sandbox.read("log")))
}

fn any_request(random: &mut fastrand::Rng) -> Request {
    const NAMES: [&str; 20] = [
        "node00003",
        "node00012/1",
        "leaf01-00",
        "leaf01-00/3",
        "leaf01-00/0",
        "leaf01-00/255",
        "leaf01-00/4-1",
        "core00-00/2",
        "",
        "/",
        "1",
        "49151",
        "0x0",
        "0xffffffffffffffff",
        "node[0-",
        "node[00001-00004]",
        "é/\u{0}",
        "Default",
        "a",
        "minhop",
    ];
    let mut name = || String::from(NAMES[random.usize(..NAMES.len())]);
    let a = name();
    let b = name();
    let number = random.u8(..);
    let file =
        File { name: a.clone(), text: format!("x={number}, indx0, mtu={} : ALL, 0x{number}=both ;", number % 7) };
    let attributes =
        [Attribute::NodeInfo, Attribute::PortInfo, Attribute::SwitchInfo, Attribute::Pkeys, Attribute::Lft];
    let pkey = random.bool().then(|| PKey(random.u16(..)));
    let mtu = random.bool().then_some(Mtu(number));
    match random.u8(..13) {
        0 => Request::Attribute { attribute: attributes[random.usize(..5)], name: a },
        1 => Request::Path { from: a, to: b, traffic: Default::default() },
        2 => Request::Why { from: a, to: b },
        3 => Request::Plan { without: vec![a], engines: random.bool().then_some(b) },
        4 => Request::PartitionsDiff(file),
        5 => Request::PartitionsEdit(Edit::Apply(file)),
        6 => Request::PartitionsEdit(Edit::Remove { name: a, members: vec![b; random.usize(..2)] }),
        7 => Request::PartitionsEdit(Edit::Add {
            name: "a".into(),
            members: vec![b],
            membership: Membership::Both,
            pkey,
            mtu,
            ipoib: true,
            exclusive: false,
        }),
        8 => {
            Request::Port { port: a, action: [PortAction::Drain, PortAction::Release][random.usize(..2)], force: false }
        }
        9 => Request::Sim { port: a, fault: Fault::Degrade { lanes: Some(number), speed: Some(b) } },
        10 => Request::Sim { port: a, fault: Fault::Errors { per_second: u32::MAX } },
        11 => Request::Events { after: random.u64(..), wait: false },
        _ => [Request::Partitions, Request::Topology, Request::Managers, Request::Groups][random.usize(..4)].clone(),
    }
}

#[test]
fn fuzzed_requests_each_get_a_reply_and_leave_the_subnet_up() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    let mut random = fastrand::Rng::with_seed(1);
    let mut answered = 0;
    for round in 0..1500 {
        let mut bytes = encode_request(&any_request(&mut random));
        for _ in 0..round % 3 {
            let at = random.usize(..bytes.len());
            match random.u8(..4) {
                0 => bytes[at] = random.u8(..),
                1 => bytes.truncate(at + 1),
                2 => drop(bytes.splice(at..at, [b'['; 300])),
                _ => bytes.insert(at, random.digit(10) as u8),
            }
        }
        answered += usize::from(send(&sandbox, &bytes).result.is_ok());
    }
    assert!(answered > 100, "only {answered} requests got past the parser");
    sandbox.run("sweep").exits(0).says("SUBNET UP");
    assert!(!sandbox.read("log").contains("panicked"));
}

#[test]
fn an_endless_request_and_another_version_are_refused() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    assert!(send(&sandbox, &vec![b' '; REQUEST_LIMIT + 1]).result.unwrap_err().message.contains("at most 32 MiB"));
    assert!(send(&sandbox, br#"{"version":2,"request":"status"}"#).result.unwrap_err().message.contains("restart rsm"));
}

#[test]
fn stalled_clients_hold_up_neither_healing_nor_other_clients() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    let stall = |_| {
        let mut stream = connect(&sandbox);
        let _ = stream.write_all(b"{\"vers");
        stream
    };
    let stalled: Vec<UnixStream> = (0..600).map(stall).collect();
    sandbox.run("sim cut leaf01-00/3").exits(0);
    wait_until("the repair", || sandbox.json("status")["links"] == 47);
    let descriptors = fs::read_dir(format!("/proc/{}/fd", sandbox.daemon_id())).unwrap().count();
    assert!(descriptors < 200, "{descriptors} descriptors for {} clients", stalled.len());
}

#[test]
#[ignore = "needs root"]
fn anyone_may_look_and_only_the_owner_may_change() {
    const NOBODY: u32 = 65534;
    assert!(nix::unistd::geteuid().is_root(), "it takes root to be another user");
    let sandbox = Sandbox::simulating("fat-tree:4").with("p.conf", "Default=0x7fff : ALL=limited ;\n");
    // The build folder may be closed to others. A child's copy leaves no descriptor open for a parallel test to inherit.
    Run::of(sandbox.program("cp").args([RSMCTL, "rsmctl"])).exits(0);
    for name in ["", "rsmctl", "p.conf"] {
        fs::set_permissions(sandbox.path(name), Permissions::from_mode(0o755)).unwrap();
    }
    let guest = |arguments: &str| {
        Run::of(sandbox.program(sandbox.path("rsmctl")).args(words(arguments)).uid(NOBODY).gid(NOBODY))
    };
    for query in ["status", "links", "plan", "path node00000 node00005", "smquery lft leaf00-00"] {
        guest(query).exits(0);
    }
    guest("port drain leaf01-00/3 --dry-run").exits(0);
    guest("reload --dry-run").exits(1).says("only root or the daemon's user");
    guest("partitions diff p.conf").exits(1).says("from full to limited");
    let edits = ["partitions apply p.conf", "partitions add a node00001", "partitions remove a"];
    for change in ["sweep", "reload", "handover", "port drain leaf01-00/3", "sim cut leaf01-00/3"].iter().chain(&edits)
    {
        guest(change).exits(1).says("only root or the daemon's user");
    }
    assert_eq!(
        (sandbox.json("status")["links"].as_u64(), sandbox.pkeys("node00001")),
        (Some(48), vec!["0xffff".into()])
    );
}

#[test]
fn a_command_whose_daemon_ends_does_not_go_on_with_the_real_fabric() {
    let sandbox = Sandbox::simulating("fat-tree:4");
    let mut command = sandbox.program(RSMCTL);
    command.args(["counters", "--interval", "5", "-g", "sim0:1"]).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut counters = command.spawn().unwrap();
    let mut remarks = BufReader::new(counters.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(remarks.any(|line| line.contains("watching the counters")));
    drop(sandbox);
    assert!(remarks.last().unwrap().ends_with("socket any more"));
    assert_eq!(counters.wait().unwrap().code(), Some(3));
}

#[test]
fn the_ports_of_a_large_job_fit_in_a_request() {
    let sandbox = Sandbox::simulating("fat-tree:14");
    let top = sandbox.json("top --interval 0.25 --hosts node[00000-00685]");
    assert_eq!(top["ports"], 6 * 686);
}
