//! rsm.toml.

use std::time::Duration;

use mad_wire::{Key, Mtu, Rate};
use sm_config::{Config, Member, Membership, sample};

use super::*;

/// The sample with each line that starts with `mark` and then a key or a table switched on.
fn uncommented(mark: &str) -> String {
    let is_setting = |rest: &&str| {
        rest.starts_with("[[") || rest.split_once(" = ").is_some_and(|(key, _)| !key.contains(' ') && !key.is_empty())
    };
    sample().lines().map(|line| format!("{}\n", line.strip_prefix(mark).filter(is_setting).unwrap_or(line))).collect()
}

#[test]
fn the_sample_and_the_defaults_that_it_shows_change_nothing() {
    assert!(uncommented("#").contains("\npriority = 0"));
    for text in [sample(), &uncommented("#")] {
        let loaded = configure(text).unwrap();
        assert_eq!((loaded.config, loaded.notes), (Config::default(), vec![]));
    }
}

#[test]
fn the_samples_examples_load_and_paths_start_from_its_folder() {
    let dump = "Unicast lids [0x0-0x1] of switch Lid 1 guid 0x0002c90300000009 (s):\n0x0001 000\n";
    let files = [("rsm/roots", "0x9\n"), ("rsm/tables.dump", dump), ("rsm/node-name-map", "0x9 \"spine #1\"\n")];
    let site = Site::with(&files);
    site.write("rsm/qos-policy.conf", "qos-ulps\ndefault : 3\nend-qos-ulps\n");
    site.write("rsm/hosts", "0x9\n");
    site.write("rsm/ports", "0x9 1 2\n");
    site.write("rsm/rsm.toml", &uncommented("# "));
    let config = site.load("-Q").unwrap().config;
    assert_eq!((config.routing.roots, config.routing.file.len()), (vec![Guid(9)], 1));
    assert_eq!((config.node_names[&Guid(9)].as_str(), config.subnet.max_mtu), ("spine #1", Some(Mtu::B2048)));
    assert_eq!(config.qos_policy.unwrap().default.sl, 3);
    assert_eq!(config.qos.unwrap().router.sl_to_vl[7], 3);
    assert_eq!(partition(&config.policy, 2).groups[0].rate, Rate(16));
}

#[test]
fn the_18_port_sample_keeps_compute_and_storage_apart() {
    let loaded = configure(EIGHTEEN_PORTS).unwrap();
    let policy = &loaded.config.policy;
    let on = |ports| [(Member::SwitchPorts { switch: "leaf01".into(), ports }, Membership::Full)];
    assert_eq!(partition(policy, 1).members, on(1..=16));
    assert_eq!(partition(policy, 2).members, on(17..=18));
    assert_eq!(
        partition(policy, 0x7fff).members,
        [(Member::All, Membership::Limited), (Member::Manager, Membership::Full)]
    );
    assert_eq!((partition(policy, 1).groups[0].mtu, loaded.notes), (Mtu::B4096, vec![]));
    assert!(loaded.sources.policy_path().unwrap().ends_with("conf"));
}

#[test]
fn values_are_read_as_people_write_them() {
    let text = "manager.sweep_interval = '1m 30s'\nmanager.timeout = '0.5s'\nmanager.metrics = 9315\n\
                subnet = { max_mtu = '4K', prefix = 'fe80:0:0:12::', timeout = 20 }\nkeys.m_key = 0xdead_beef_0000_0001";
    let Config { manager, subnet, keys, .. } = configure(text).unwrap().config;
    assert_eq!((manager.sweep_interval, manager.timeout), (Some(Duration::from_secs(90)), Duration::from_millis(500)));
    assert_eq!(manager.metrics.unwrap().to_string(), "127.0.0.1:9315");
    assert_eq!(
        (subnet.max_mtu, subnet.prefix, subnet.subnet_timeout),
        (Some(Mtu::B4096), Some(0xfe80 << 48 | 0x12), 20)
    );
    assert_eq!(keys.m_key, Key(0xdead_beef_0000_0001));
}

#[test]
fn the_more_exact_member_decides_whatever_the_order() {
    let text = "[[partition]]\nname='a'\npkey=1\nfull=['0x1', 'ALL_CAS']\nlimited=['MF0;sw:QM8700/U1/1-2,9', 'ALL']\n\
                [[partition.group]]\nmgid='ff12::7'\nscope=5\nmtu=512\nrate='2.5 Gb/s'";
    let policy = policy(text);
    let ports = |ports| Member::SwitchPorts { switch: "MF0;sw:QM8700/U1".into(), ports };
    let Partition { members, groups, .. } = partition(&policy, 1).clone();
    let order: Vec<_> = members.into_iter().map(|(member, _)| member).collect();
    assert_eq!(order, [Member::All, Member::Cas, ports(1..=2), ports(9..=9), Member::Port(Guid(1))]);
    assert_eq!((groups[0].mgid.to_string(), groups[0].mtu, groups[0].rate), ("ff15::7".into(), Mtu(2), Rate::SLOWEST));
}

#[test]
fn a_group_has_its_partitions_traffic_class_unless_it_names_another() {
    let text = "[[partition]]\nname='a'\npkey=1\nipoib=true\ntraffic_class=96\n[[partition.group]]\n\
                mgid='ff12:401b::1'\n[[partition.group]]\nmgid='ff12::7'\ntraffic_class=0";
    let classes: Vec<_> = partition(&policy(text), 1).groups.iter().map(|group| group.traffic_class).collect();
    assert_eq!(classes, [96, 96, 0]);
}

#[test]
fn mistakes_are_named_with_their_line_and_cure() {
    let a = "[[partition]]\nname = 'a'\npkey = 1\n";
    for (text, line, words) in [
        ("version = 2\n[future]\nx = 1".into(), 1, "upgrade rsm"),
        ("[manager]\nprioirty = 3".into(), 2, "did you mean `priority`?"),
        ("[manager]\nlmc = 3".into(), 2, "write `lmc` under [subnet]"),
        ("version = 1\nsm_priority = 3".into(), 2, "write `priority` under [manager]"),
        ("[manager]\npriority = 16".into(), 2, "from 0 to 15"),
        ("[manager]\npriority = [1]".into(), 2, "a single value"),
        ("[manager]\nsweep_interval = 10".into(), 2, "with its unit"),
        ("[manager]\nsweep_interval = 10s".into(), 2, "double quotes"),
        ("[manager]\npriority\u{a0}= 1".into(), 2, "no-break"),
        ("[routing]\nengines = ['ftre']".into(), 2, "did you mean `ftree`?"),
        ("[[partitions]]\nname = 'a'".into(), 1, "did you mean `partition`?"),
        ("[partition]\nname = 'a'".into(), 1, "in double brackets"),
        ("[[partition]]\nname = 'a'".into(), 1, "lacks a `name` or a `pkey`"),
        (format!("{a}mtu = 9000"), 4, "4096"),
        (format!("{a}ful = ['ALL']"), 4, "did you mean `full`?"),
        (format!("{a}full = ['node01']"), 4, "turns host names into GUIDs"),
        (format!("{a}full = ['leaf/9-1']"), 4, "rising port numbers"),
        (format!("{a}full = ['0x1']\nlimited = ['0x01']"), 5, "also listed under `full`"),
        (format!("{a}[[partition]]\nname = 'b'\npkey = 0x8001"), 4, "a second partition with P_Key 0x0001"),
        (format!("[policy]\nfile = '/dev/null'\n{a}"), 2, "both here and in another file"),
    ] {
        let errors = configure(&text).expect_err(&text);
        assert_eq!(errors[0].line(), Some(line), "{text}");
        assert_says(&errors, words);
    }
}

#[test]
fn a_misspelt_table_does_not_drop_a_partition_from_a_checked_file() {
    let text = EIGHTEEN_PORTS.replace("[[partition]]\nname = \"storage\"", "[[partiton]]\nname = \"storage\"");
    assert_says(&parse(&text).unwrap_err(), "did you mean `partition`?");
    assert_says(&parse(sample()).unwrap_err(), "defines no partition");
}
