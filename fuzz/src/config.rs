//! rsm.toml, opensm.conf and partitions, and the saved copy of them. No target opens a file that its input names.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use mad_wire::{Guid, PKey};
use rsm_text::Source;
use serde_json::json;
use sm_config::edit::{self, NewPartition};
use sm_config::{
    Config, Flags, Loaded, Member, Membership, Partition, Policy, PolicyText, import_opensm, load_saved, parse_policy,
};
use sm_core::Snapshot;
use sm_core::plan::{Members, pkey_table};
use sm_core::sa::{Changes, Registry};
use sm_daemon::Store;

use crate::lab::{Manager, SUBNET, ring, simulate, wait};
use crate::{Inputs, Used, accepted, files_in, sample, show, text};

/// Loads one file from a saved copy, which needs no disk.
pub fn load(role: &str, text: &str) -> Option<Loaded> {
    let copy = json!({ "files": { role: { "path": "input", "text": text } }, "pkeys": {} });
    accepted(load_saved(&Flags::default(), &serde_json::from_value(copy).unwrap())).inspect(|it| show(&it.notes))
}

/// The same for a file that is read only if `key` of opensm.conf names it.
pub fn load_named(role: &str, key: &str, text: &str) -> Option<Loaded> {
    let settings = json!({ "path": "opensm.conf", "text": format!("{key} input\n") });
    let copy = json!({ "files": { "settings": settings, role: { "path": "input", "text": text } }, "pkeys": {} });
    accepted(load_saved(&Flags::default(), &serde_json::from_value(copy).unwrap())).inspect(|it| show(&it.notes))
}

/// An import means what its opensm.conf means.
pub fn settings(input: &[u8]) -> Used {
    let source = text(input)?;
    let config = load("settings", &source.text)?.config;
    // An import would read the QoS policy, and makes paths absolute.
    let names_a_file = ["_file", "_map"].iter().any(|word| source.text.to_ascii_lowercase().contains(word));
    if !names_a_file
        && let Some((imported, _)) = accepted(import_opensm(&source))
        && !imported.contains("_key =")
    {
        assert_eq!(load("settings", &imported).map(|loaded| loaded.config), Some(config), "{imported}");
    }
    Some(())
}

/// No configuration has the manager misuse a device.
pub fn configured(input: &[u8]) -> Used {
    let config = load("settings", &text(input)?.text)?.config;
    simulate(async {
        let sim = ring();
        let manager = Manager::start(&sim, config, Store::default());
        wait(0.5).await;
        manager.assert_alive().await;
        assert!(sim.violations().is_empty(), "{:?}", sim.violations()[0]);
    });
    Some(())
}

pub fn settings_seeds() -> Inputs {
    let conf = "guid 0x1\nm_key_lease_period 5\nsweep_interval 3\nrouting_engine updn,nue\nqos TRUE\nqos_sl2vl 0,1\n\
                qos_ca_vlarb_low 0:4\nmax_op_vls 2\nsubnet_prefix 0xfe80000000000001\nfdr10 1\npacket_life_time 0x13\n";
    let tuned = "lmc 2\nlmc_esp0 TRUE\nmax_neighbor_mtu 4\nmax_wire_smps 0\ntransaction_timeout 9\npart_enforce in\n\
                 sminfo_polling_timeout 500\nmaster_sm_priority 14\nsm_sl 1\nno_partition_enforcement TRUE\n";
    let devices = "force_link_speed 3\nforce_link_speed_ext 30\nforce_link_width 2\nfdr10 2\ncongestion_control TRUE\n\
                   cc_sw_cong_setting_control_map 5\ncc_sw_cong_setting_victim_mask 0x6\ncc_cct 0:0,1:8\n\
                   cc_ca_cong_setting_control_map 1\ncc_ca_cong_setting_ccti_timer 0 150\n";
    let keys = "[keys]\nm_key = 0x5\nm_key_protection = 2\nm_key_lease = '5s'\n[qos]\nenabled = true\n\
                ca.sl_to_vl = [1, 15]\n[perf]\nhosts = ['n[1-4]']\n";
    let lines = sm_config::sample().lines().map(|line| match line.strip_prefix('#') {
        Some(uncommented) if line.contains(" = ") => uncommented,
        _ => line,
    });
    let is_setting = |line: &&str| !line.starts_with([' ', '#']) && !line.contains("file") && !line.contains("_map");
    let every_key = lines.filter(is_setting).take_while(|line| !line.contains("[[")).collect::<Vec<_>>().join("\n");
    [conf, tuned, devices, keys, &every_key].map(Vec::from).into()
}

pub fn last_good(input: &[u8]) -> Used {
    let sources = serde_json::from_slice(input).ok()?;
    program(accepted(load_saved(&Flags::default(), &sources))?.config.policy);
    Some(())
}

pub fn last_good_seeds() -> Inputs {
    let file = |text| json!({ "path": "/site/file", "text": text });
    let files = json!({
        "settings": file("routing_engine file\nlfts_file /site/file"),
        "partitions": file("a : ALL ; b=2, ipoib : SELF ; c : 0x1 ;"),
        "roots": file("0x1"),
        "tables": file("Unicast guid 0x1\n0x1 1"),
        "node_names": file("0x1 one"),
    });
    vec![
        json!({ "files": files, "policy": "partitions", "pkeys": { "a": "0x0009", "c": "0x0002" } }).to_string().into(),
    ]
}

fn policy(source: &Source) -> Option<Policy> {
    let base = Policy { qos: true, allow_both: true, ..Policy::default() };
    accepted(parse_policy(source, &base)).map(|(policy, _)| policy)
}

/// Makes the P_Key tables and the groups of a policy.
fn program(policy: Policy) {
    let pkeys: HashSet<_> = policy.partitions.iter().map(|partition| partition.pkey).collect();
    assert!(pkeys.len() == policy.partitions.len() && pkeys.contains(&PKey::DEFAULT));
    assert!(pkeys.iter().all(|pkey| pkey.is_valid() && !pkey.is_full()));
    let fabric = &SUBNET.fabric;
    let members = Members::resolve(&SUBNET.fabric, &policy);
    for port in fabric.ports() {
        let table = pkey_table(fabric, &members, &policy, port).unwrap_or_default();
        assert!(table.iter().all(|key| !key.is_valid() || pkeys.contains(&key.base())), "{table:?}");
    }
    let holds_default = |id| members.of(id).unwrap().keys.iter().any(|key| key.base() == PKey::DEFAULT);
    assert!(fabric.end_ports().all(|(id, ..)| holds_default(id)));
    let mut snapshot = Snapshot::clone(&SUBNET);
    snapshot.config = Arc::new(Config { policy, ..Config::default() });
    Registry::new(None, &snapshot, Default::default(), Duration::ZERO, &mut Changes::default());
}

pub fn partitions(input: &[u8]) -> Used {
    let policy = policy(&text(input)?)?;
    let reversed = Policy { partitions: policy.partitions.iter().rev().cloned().collect(), ..policy };
    assert_eq!(reversed.digest(), policy.digest());
    program(policy);
    Some(())
}

/// Each edit does what it was asked and no more, or is refused for a reason that the manual gives.
pub fn edits(input: &[u8]) -> Used {
    let source = text(input)?;
    let one = Guid(1);
    let removed = edit::remove(&source, "compute", None);
    let before = policy(&source)?;
    let read_back = |text: &str| policy(&Source::new("edited", text)).unwrap_or_else(|| panic!("{text}"));
    if let Ok(text) = removed {
        assert!(read_back(&text).partitions.iter().all(|left| left.name != "compute"), "{text}");
    }
    if let Ok(text) = edit::replace(None, &source) {
        assert_eq!(read_back(&text).digest(), before.digest(), "{text}");
    }
    let add = |source| edit::add(source, "compute", &[(one, "one".into())], Membership::Full, &NewPartition::default());
    let added = match add(&source) {
        Ok(text) => Source::new("added", &text),
        Err(error) => {
            let reasons = ["both claim", "which are exclusive", "more than one"];
            assert!(reasons.iter().any(|why| error.message.contains(why)), "{error}");
            return None;
        }
    };
    assert_eq!(add(&added).unwrap(), added.text);
    let [ours, theirs] = [&source, &added].map(|source| PolicyText::read(source, &before).map(|read| read.0));
    if let (Ok(ours), Ok(theirs)) = (ours, theirs) {
        let unknown = edit::Touched::default();
        let merged = edit::merge(&ours, &theirs, edit::Precedence::Equal { ours: &unknown, theirs: &unknown });
        assert!(merged.is_ok_and(|merged| merged.text.parse(&before).is_ok()), "{}", added.text);
    }
    let taken_out = edit::remove(&added, "compute", Some(&[one])).ok();
    for text in taken_out.iter().chain([&added.text]) {
        let after = read_back(text);
        let rest = |partition: &Partition| {
            let others = partition.members.iter().filter(|(member, _)| *member != Member::Port(one));
            (others.cloned().collect::<Vec<_>>(), partition.groups.clone())
        };
        for old in &before.partitions {
            assert_eq!(after.partitions.iter().find(|new| new.pkey == old.pkey).map(rest), Some(rest(old)), "{text}");
        }
    }
    Some(())
}

pub fn partition_seeds() -> Inputs {
    let toml = "[[partition]]\nname = 'compute'\npkey = 1\nindex0 = true\nlimited = ['0x1', # one\n  '0x2']\n\
                full = [\n  'leaf001/1-4,9',\n]\n[[partition.group]]\nmgid = 'ff12::1'\nrate = 2.5\n";
    let conf = "compute=1:0x1,\n 0x2 # two\n;b=2:0x1;\ncompute:\n 0x3,\n 0x1;";
    let files = files_in("sm/config/tests/data/accept").into_iter().filter(|path| path.extension().unwrap() == "conf");
    let files = files.map(|path| std::fs::read(path).unwrap()).chain([sample("configs/18-port-switch.toml")]);
    files.chain([toml, toml, toml, conf, conf].map(Vec::from)).collect()
}
