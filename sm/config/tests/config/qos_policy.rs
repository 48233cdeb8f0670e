//! QoS policy files. tests/system/test_qos.py compares their effect with OpenSM's.

use mad_wire::{Mtu, PortNum, Rate};
use sm_config::{Config, QosPolicy, Ranges, load_saved, load_with_last_qos_policy, parse_qos_policy};

use super::*;

const EVERYTHING: &str = include_str!("../data/qos-policy.conf");
const LUSTRE: &str = "qos-ulps\n default : 0\n any, service-id 0x10603db : 1\nend-qos-ulps\n";

fn parse(text: &str) -> Result<(Option<QosPolicy>, Vec<Diagnostic>), Vec<Diagnostic>> {
    parse_qos_policy(&Source::new("qos", text), &Config::default())
}

fn policy(text: &str) -> QosPolicy {
    parse(text).unwrap_or_else(|errors| panic!("{}\nin\n{text}", shown(&errors))).0.unwrap()
}

fn ulps(lines: &str) -> String {
    format!("qos-ulps\ndefault : 0\n{lines}\nend-qos-ulps\n")
}

/// The entries start in line 3.
fn block(name: &str, entries: &str) -> String {
    format!("{name}s\n{name}\n{entries}\nend-{name}\nend-{name}s\n{}", ulps(""))
}

#[test]
fn every_keyword_has_its_meaning() {
    let (policy, notes) = parse(EVERYTHING).unwrap();
    let QosPolicy { groups, rules, default } = policy.unwrap();
    assert_eq!((notes, default.sl), (vec![], 0));
    assert_eq!(groups[0].guids.as_slice(), [1..=1, 5..=5, 16..=31].map(|it| host(*it.start()).0..=host(*it.end()).0));
    assert_eq!(groups[0].port_names, [("oss01 mlx5_0".into(), PortNum(1)), ("oss02".into(), PortNum(2))].into());
    let others = &groups[1];
    assert_eq!((others.pkeys.as_slice(), others.partitions.len()), (&[2..=3][..], 1));
    assert_eq!(
        [others.has_cas, others.has_switches, others.has_routers, others.has_manager],
        [false, false, true, true]
    );

    let rule = &rules[0];
    let level = &rules[0].level;
    assert_eq!((rule.line, &rule.sources[..], &rule.destinations[..]), (46, &[1, 0][..], &[0][..]));
    assert_eq!((rule.classes.as_slice(), rule.pkeys.first()), (&[7..=9, 11..=11][..], Some(0x7fff)));
    assert_eq!((level.mtu_limit, level.rate_limit, level.packet_life), (Some(Mtu::B2048), Some(Rate(7)), Some(16)));
    let sls: Vec<u8> = rules.iter().map(|rule| rule.level.sl).collect();
    assert_eq!(sls, [12, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 0]);
    let services = [0x1_7530..=0x1_753a, 0x1_0000..=0x1_ffff, 0x106_48ca..=0x106_48ca, 0x106_0384..=0x106_0384];
    for (rule, ids) in rules[7..].iter().zip(services) {
        assert_eq!(rule.service_ids, Ranges::from_iter([ids]));
    }
}

#[test]
fn a_file_reads_the_same_however_it_is_saved() {
    let clean = policy(EVERYTHING).digest();
    for text in [
        format!("\u{feff}{}", EVERYTHING.replace('\n', "\r\n")),
        EVERYTHING.replace("    ", "\t"),
        EVERYTHING.replace("    ", "\u{a0}").replace(": ", "\u{a0}:\u{a0}"),
        EVERYTHING.replace("qos-", "QoS-").replace("port-guid", "Port-GUID").replace("0x", "0X"),
        EVERYTHING.replace('\n', "\n\n# a remark\n") + "# no line end",
        EVERYTHING.replace("\"oss01 mlx5_0/P1\"", "\u{201c}oss01 mlx5_0/P1\u{201d}").replace("7-9", "7 \u{2013} 9"),
        EVERYTHING.replace("0x0002c90300000005", "0002:c903:0000:0005,").replace("0x11 ", "0000:0000:0000:0011 "),
        EVERYTHING.replace("torage", "ervers").replace("0x13-0x14", "0x14,\n0x13\n"),
    ] {
        assert_eq!(policy(&text).digest(), clean, "{text}");
    }
    let one_line = "qos-ulps default: 0 any, service-id 0x10603db: 1 end-qos-ulps";
    assert_eq!(policy(one_line).digest(), policy(LUSTRE).digest());
}

#[test]
fn the_digest_sees_every_change_and_is_the_same_in_every_release() {
    let mut digests = std::collections::HashSet::from([policy(EVERYTHING).digest()]);
    for (old, new) in [
        ("sl: 12", "sl: 13"),
        ("mtu-limit: 4", "mtu-limit: 3"),
        ("rate-limit: 7", ""),
        ("packet-life: 16", "packet-life: 0"),
        ("pkey: 0xffff", "pkey: 2"),
        ("0x8003", "0x8004"),
        ("/P2", "/P1"),
        ("partition: Default", ""),
        ("ROUTER", "CA"),
        ("0x0002c90300000005", "0x6"),
        ("7-9", "7-8"),
        ("destination: storage", ""),
        ("target-port-guid 0x11", "source-port-guid 0x11"),
        ("default                       : 0", "default : 1"),
    ] {
        assert!(digests.insert(policy(&EVERYTHING.replace(old, new)).digest()), "{old}");
    }
    assert_eq!(policy(EVERYTHING).digest(), 233_469_177);
}

#[test]
fn an_error_has_its_line_and_its_fix() {
    for (text, line, fix) in [
        (ulps("ipoib : 16"), 3, "from 0 to 15"),
        (ulps("ipoib\nsdp : 1"), 3, "end it with a colon and the SL"),
        (ulps("ipoib :\nsdp : 1"), 3, "end it with a colon and the SL"),
        (ulps("ipoib : 1 2"), 3, "end it with a colon and the SL"),
        (ulps("ipiob : 1"), 3, "did you mean `ipoib`?"),
        (ulps("any : 1"), 3, "follow it with a comma and service-id"),
        (ulps("any, service_id 7 : 1"), 3, "did you mean `service-id`?"),
        (ulps("any, service-id 7 9 : 1"), 3, "with commas between them"),
        (ulps("any, service-id 0x10000000000000000 : 1"), 3, "is no service ID"),
        (ulps("sdp, port-num 70000 : 1"), 3, "is no port number"),
        (ulps("any, pkey : 1"), 3, "has no value"),
        ("qos-ulps\nipoib : 1\nend-qos-ulps".into(), 1, "add `default : 0`"),
        ("\nqos-ulps\ndefault : 0\n".into(), 2, "add `end-qos-ulps`"),
        ("qos-ulps\ndefault : 0\nqos-levels\n".into(), 3, "close that first, with `end-qos-ulps`"),
        (format!("Our QoS policy\n{LUSTRE}"), 1, "A comment starts with `#`"),
        (block("qos-level", "name: a"), 2, "add `sl: 0`"),
        (block("qos-level", "name: a\nsl: 1\nsl: 2"), 5, "keep one"),
        (block("qos-level", "name: a\nsl 1"), 4, "write `sl: VALUE`"),
        (block("qos-level", "mtu-limit: 4096"), 3, "write 5, which is the code of 4096 bytes"),
        (block("qos-level", "rate-limit: 100"), 3, "write 16, which is the code of 100 Gb/s"),
        (block("qos-level", "packet-life: 64"), 3, "from 0 to 63"),
        (block("qos-level", "mtu_limit: 4"), 3, "did you mean `mtu-limit`?"),
        (block("port-group", "port-guid: 0x1"), 2, "add `name: NAME`"),
        (block("port-group", "port-guid: 0x1,\n0x2g"), 4, "is no port GUID"),
        (block("port-group", "port-name: node01"), 3, "/P and the port's number"),
        (block("port-group", "node-type: HCA"), 3, "did you mean `CA`?"),
        (block("port-group", "pkey: 0x18001"), 3, "is no P_Key"),
        (block("qos-match-rule", "qos-class: 1"), 2, "add `qos-level-name: NAME`"),
        (block("qos-match-rule", "qos-level-name: fast"), 3, "define it in `qos-levels`"),
        (EVERYTHING.replace("destination: storage", "destination: storgae"), 48, "did you mean `storage`?"),
    ] {
        let errors = parse(&text).expect_err(&text);
        assert_eq!(errors[0].line(), Some(line), "{}", shown(&errors));
        assert_says(&errors, fix);
    }
}

#[test]
fn what_would_surprise_its_author_is_said() {
    for (text, words) in [
        (block("port-group", "name: a\nport-name: node01 mlx5_0/P1"), "names the node `node01mlx5_0`"),
        (block("port-group", "name: a\npartition: default"), "did you mean `Default`?"),
        (block("qos-level", "name: default\nsl: 2"), "the default is SL 2 and not 0"),
        (block("qos-level", "name: a\nsl: 2\nend-qos-level\nqos-level\nname: A\nsl: 3"), "is never used"),
        (block("qos-level", "name: a\nsl: 2\npath-bits: 1"), "has no effect"),
        (ulps("ipoib : 2"), "give the partition `sl=2`"),
        (ulps("ipoib, pkey 5 : 0"), "OpenSM would ignore the whole policy"),
        (format!("qos-setup\nvlarb-tables\nend-vlarb-tables\nend-qos-setup\n{LUSTRE}"), "has no effect"),
    ] {
        assert_says(&parse(&text).expect(&text).1, words);
    }
    let site = Site::with(&[("opensm/opensm.conf", "qos TRUE\nqos_sl2vl 0,15\n"), ("opensm/qos-policy.conf", LUSTRE)]);
    assert_says(&site.load("").unwrap().notes, "drop SL 1, so this traffic gets no path");
}

#[test]
fn a_policy_past_a_limit_is_refused() {
    assert_eq!(policy(&ulps(&"sdp : 1\n".repeat(10_000))).rules.len(), 10_000);
    let sources = format!("qos-level-name: a\nsource: {}", "a,".repeat(100_001));
    for (text, words) in [
        (ulps(&"sdp : 1\n".repeat(10_001)), "more than 10,000 rules"),
        (block("qos-match-rule", &sources), "more than 100,000 source and destination names"),
        (",".repeat(2_000_000), "more than 1,000,000 words"),
    ] {
        assert_says(&parse(&text).unwrap_err(), words);
    }
}

#[test]
fn the_policy_is_found_where_opensm_finds_it_and_only_with_qos_on() {
    let rules = |loaded: Loaded| loaded.config.qos_policy.map(|policy| policy.rules.len());
    for place in ["opensm/qos-policy.conf", "rdma/qos-policy.conf", "rsm/qos-policy.conf"] {
        let site = Site::with(&[(place, LUSTRE), ("mine", EVERYTHING)]);
        assert_eq!(["", "-Q", "-Q -Y @/mine"].map(|it| rules(site.load(it).unwrap())), [None, Some(1), Some(13)]);
    }
    let site = Site::with(&[("opensm/opensm.conf", "qos TRUE\nqos_policy_file @/mine\n"), ("mine", LUSTRE)]);
    let loaded = site.load("").unwrap();
    let imported = sm_config::import_opensm(&read(&site.path("opensm/opensm.conf"))).unwrap().0;
    assert_eq!(configure(&imported).unwrap().config, loaded.config);
    assert_eq!(load_saved(&site.flags(""), &loaded.sources).unwrap().config, loaded.config);

    let missing = site.load("-Y @/absent").unwrap();
    assert_says(&missing.notes, "does not exist, so rsm runs without it");
    assert_eq!((missing.config.qos_policy, missing.lost), (None, vec!["-Y (--qos_policy_file)".to_owned()]));
}

#[test]
fn a_policy_in_force_ends_only_on_purpose() {
    let site = Site::with(&[("opensm/qos-policy.conf", LUSTRE)]);
    let good = site.load("-Q").unwrap();
    let path = site.write("opensm/qos-policy.conf", "\n");
    assert_says(&site.reload("-Q", &good).unwrap_err(), "is empty");
    fs::remove_file(&path).unwrap();
    assert_says(&site.reload("-Q", &good).unwrap_err(), "was in use and is now missing");

    site.write("opensm/qos-policy.conf", "qos-ulps");
    let search = Search { system: Some(site.path("")), previous: Some(good.sources.clone()), ..Search::default() };
    assert_eq!(load_with_last_qos_policy(&site.flags("-Q"), &search).unwrap().config, good.config);

    site.write("opensm/qos-policy.conf", "# no policy\n");
    let ended = site.reload("-Q", &good).unwrap();
    fs::remove_file(&path).unwrap();
    assert_eq!(site.reload("-Q", &ended).unwrap().config.qos_policy, None);
}
