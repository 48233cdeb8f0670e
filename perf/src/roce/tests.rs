//! The RoCE audit, on trees like /sys.

use std::time::Duration;

use super::audit::{Audit, Intent, Verdict, audit};
use super::dcb::Dcb;
use super::rates::{Rates, Reading};
use super::settings::Settings;
use super::{Examined, describe, roce_ports};
use crate::finding::Severity;
use crate::fixture::Tree;

fn host() -> Tree {
    Tree::new().roce("mlx5_0", "eth2", 1)
}

/// What mlx5 reports after `mlnx_qos --trust dscp --pfc 0,0,0,1,0,0,0,0`.
fn lossless() -> Option<Dcb> {
    Some(Dcb { pfc: Some(vec![3]), dscp: (0..64).map(|dscp| (dscp, dscp / 8)).collect() })
}

fn settings(tree: &Tree, dcb: Option<Dcb>) -> Settings {
    let query = |netdev: &str| {
        assert_eq!(netdev, "eth2");
        dcb.clone().ok_or(std::io::ErrorKind::Unsupported.into())
    };
    Settings::read(tree.root(), &roce_ports(tree.root(), None).unwrap()[0], &query)
}

fn examine(tree: &Tree, dcb: Option<Dcb>, class: Option<u8>, priority: Option<u8>) -> Audit {
    audit(&settings(tree, dcb), Intent { class, priority, gid_index: None })
}

/// The commands that it prints.
fn commands(audit: &Audit) -> Vec<&str> {
    audit.findings.iter().filter(|finding| finding.severity != Severity::Note).map(|f| f.action.as_str()).collect()
}

#[test]
fn a_lossless_host_shows_its_chain_and_what_the_switch_must_match() {
    let settings = settings(&host(), lossless());
    let audit = audit(&settings, Intent { class: Some(106), priority: None, gid_index: Some(3) });
    assert_eq!((audit.verdict, &audit.findings[..]), (Verdict::Lossless, &[][..]));
    let shown = describe(&Examined { settings, audit, rates: Rates::default() });
    for part in [
        "class 106 -> DSCP 26 -> priority 3",
        "24-31 -> 3",
        "4096, from the interface's 9000",
        "GID 3 (192.0.2.1, RoCE v2) on eth2",
        "trust DSCP, and map DSCP 26 to priority 3",
        "have PFC on for priority 3",
        "at a threshold below the one where PFC pauses",
    ] {
        assert!(shown.contains(part), "{part} in {shown}");
    }
}

#[test]
fn the_applications_class_maps_to_a_priority_without_pfc() {
    let audit = examine(&host(), lossless(), Some(160), None);
    assert_eq!(
        audit.findings[0].message,
        "mlx5_0:1: traffic class 160 is DSCP 40, which gets priority 5, and that has no PFC (on: 3)"
    );
    assert_eq!(commands(&audit), ["dcb pfc set dev eth2 prio-pfc 5:on  # or: dcb app replace dev eth2 dscp-prio 40:3"]);
    assert_eq!(
        commands(&examine(&host(), lossless(), Some(160), Some(3))),
        ["dcb app replace dev eth2 dscp-prio 40:3"]
    );
}

#[test]
fn no_priority_is_assumed() {
    let audit = examine(&host(), lossless(), None, None);
    assert_eq!((audit.priority, audit.verdict), (None, Verdict::Unknown));
    assert!(audit.findings[0].message.contains("only DSCP 24-31 gets priority 3"));
    let on_five = lossless().map(|dcb| Dcb { pfc: Some(vec![5]), ..dcb });
    assert_eq!(examine(&host(), on_five, Some(162), None).verdict, Verdict::Lossless);
}

#[test]
fn the_class_is_read_from_rdma_cm_and_the_drivers_overrides_all() {
    let tree = host();
    tree.write("kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_tos", "106");
    assert_eq!(examine(&tree, lossless(), None, None).priority, Some(3));
    tree.device("mlx5_0", "tc/1/traffic_class", "Global tclass=32");
    let audit = examine(&tree, lossless(), Some(106), None);
    assert_eq!((audit.priority, audit.bypass.unwrap().priority), (Some(1), Some(3)));
}

#[test]
fn queue_pairs_that_bypass_a_forced_class_are_traced_too() {
    let tree = host();
    tree.device("mlx5_0", "tc/1/traffic_class", "Global tclass=236");
    let on_seven = || lossless().map(|dcb| Dcb { pfc: Some(vec![7]), ..dcb });
    for (class, verdict) in [(Some(0), Verdict::Faulty), (None, Verdict::Unknown)] {
        let audit = examine(&tree, on_seven(), class, None);
        let [finding] = &audit.findings[..] else { panic!("{audit:?}") };
        assert!(finding.message.ends_with("0, which is DSCP 0 and gets priority 0, without PFC"), "{finding:?}");
        assert!(finding.action.starts_with("export NCCL_IB_TC=236 ") && audit.verdict == verdict);
        let shown = describe(&Examined { settings: settings(&tree, on_seven()), audit, rates: Rates::default() });
        assert!(
            shown.contains("class 236 -> DSCP 59 -> priority 7") && shown.contains("class 0 -> DSCP 0 -> priority 0")
        );
    }
    assert_eq!(examine(&tree, on_seven(), Some(236), None).verdict, Verdict::Lossless);
}

#[test]
fn ecn_has_to_be_on_at_both_ends_of_the_loop() {
    for point in ["roce_np", "roce_rp"] {
        let tree = host();
        let file = format!("class/net/eth2/ecn/{point}/enable/3");
        tree.write(&file, "0");
        for dcb in [lossless(), None] {
            assert_eq!(commands(&examine(&tree, dcb, Some(106), Some(3))), [format!("echo 1 > /sys/{file}")]);
        }
    }
}

#[test]
fn ecn_that_is_off_everywhere_is_a_fault_whatever_the_priority() {
    let tree = host();
    for priority in 0..8 {
        tree.write(&format!("class/net/eth2/ecn/roce_rp/enable/{priority}"), "0");
    }
    assert!(examine(&tree, None, None, None).findings[0].message.contains("roce_rp is off for every priority"));
}

#[test]
fn cnps_that_queue_with_the_data_are_moved() {
    let tree = host();
    tree.write("class/net/eth2/ecn/roce_np/cnp_dscp", "26");
    let audit = examine(&tree, lossless(), Some(106), None);
    assert!(commands(&audit)[0].starts_with("echo 48 > /sys/class/net/eth2/ecn/roce_np/cnp_dscp"));
}

#[test]
fn a_port_as_it_leaves_the_factory_gets_a_command_for_each_fault() {
    let tree = host();
    tree.write("class/net/eth2/mtu", "1500");
    let factory = || Some(Dcb { pfc: Some(Vec::new()), dscp: [].into() });
    assert_eq!(settings(&tree, factory()).mtu, Some(1024));
    let expected = [
        "dcb app replace dev eth2 dscp-prio 26:3",
        "dcb pfc set dev eth2 prio-pfc 3:on",
        "ip link set dev eth2 mtu 4200",
    ];
    assert_eq!(commands(&examine(&tree, factory(), Some(106), Some(3))), expected);
}

#[test]
fn trusting_vlan_tags_is_right_on_a_vlan() {
    let tree = host();
    tree.gid("mlx5_0", 5, "0000:0000:0000:0000:0000:ffff:c633:6401", "RoCE v2", "eth2.100");
    tree.write("class/net/eth2.100/uevent", "DEVTYPE=vlan\nINTERFACE=eth2.100\nIFINDEX=9");
    let audit = examine(&tree, Some(Dcb { pfc: Some(vec![3]), dscp: [].into() }), None, Some(3));
    assert!(commands(&audit).is_empty() && audit.switch[0].contains("PCP"), "{audit:?}");
}

#[test]
fn what_the_kernels_own_driver_hides_is_unknown_and_never_fine() {
    let tree = host();
    std::fs::remove_dir_all(tree.root().join("class/net/eth2/ecn")).unwrap();
    tree.write("kernel/debug/mlx5/0000:3b:00.0/cc_params/np_cnp_dscp", "48");
    assert_eq!(settings(&tree, None).cnp_dscp, Some(48));
    assert_eq!(examine(&tree, lossless(), Some(106), None).verdict, Verdict::Unknown);
    let audit = examine(&tree, None, Some(106), None);
    assert_eq!((audit.verdict, audit.priority, audit.findings.len()), (Verdict::Unknown, None, 4));
}

#[test]
fn a_host_with_only_infiniband_has_nothing_to_audit() {
    assert!(matches!(roce_ports(Tree::new().infiniband("mlx5_0").root(), None), Err(crate::Error::Unreachable(_))));
}

#[test]
fn rates_count_four_byte_words_and_survive_a_reset() {
    let tree = host();
    let port = &roce_ports(tree.root(), None).unwrap()[0];
    let read = |words: u64, events: u64, handled: u64| {
        let set = |file, value: u64| tree.port("mlx5_0", file, &value.to_string());
        set("counters/port_xmit_data", words);
        set("hw_counters/rp_cnp_handled", handled);
        for file in ["hw_counters/np_cnp_sent", "hw_counters/packet_seq_err", "hw_counters/local_ack_timeout_err"] {
            set(file, events);
        }
        let ethtool =
            format!("NIC statistics:\n     rx_prio3_pause: {events}\n     rx_prio3_pause_duration: {words}\n");
        Reading::take(tree.root(), port, Some("eth2"), Some(&ethtool))
    };
    let before = read(1000, 10, 500);
    let expected = Rates {
        tx_gbps: Some(96.0),
        pauses_received: Some(20.0),
        cnps_sent: Some(20.0),
        retransmits: Some(40.0),
        ..Rates::default()
    };
    assert_eq!(read(6_000_001_000, 50, 3).since(&before, Duration::from_secs(2)), expected);
}
