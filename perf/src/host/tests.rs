//! The audit, on trees like /sys.

use super::*;
use crate::fixture::Tree;

/// Four hosts with one cabled port and one spare, after `spoil` has been at the third.
fn cluster(spoil: impl Fn(&Tree)) -> HostInfos {
    let host = |number| {
        let tree = Tree::new().infiniband("mlx5_0").infiniband("mlx5_1");
        tree.port("mlx5_1", "state", "1: DOWN").port("mlx5_1", "phys_state", "3: Disabled");
        tree.write("class/dmi/id/product_name", "R760");
        if number == 3 {
            spoil(&tree);
        }
        (format!("n{number}"), HostInfo::read(tree.root()))
    };
    (1..=4).map(host).collect()
}

fn problems(host_infos: &HostInfos) -> Vec<String> {
    let findings = audit(host_infos);
    findings[..faults(&findings)].iter().map(|finding| finding.message.clone()).collect()
}

#[test]
fn similar_hosts_share_a_row_and_a_spare_port_is_no_problem() {
    let host_infos = cluster(|_| ());
    assert_eq!(problems(&host_infos), [""; 0]);
    let row =
        "n[1-4]  mlx5_0:1  InfiniBand  ACTIVE  200 Gb/sec (4X HDR)  20.39.1002  mlx5_core 24.10-1.1.4  16 GT/s x16";
    assert!(table(&host_infos).to_string().contains(row), "{}", table(&host_infos));
    assert_eq!(to_json(&host_infos, &[])["ports"][0]["data_gbps"], 200.0);
}

#[test]
fn the_odd_one_out_is_named() {
    let slow = cluster(|tree| {
        tree.port("mlx5_0", "rate", "50 Gb/sec (1X HDR)");
    });
    assert_eq!(
        problems(&slow),
        ["n3 mlx5_0:1: the rate is 50 Gb/sec (1X HDR), and 200 Gb/sec (4X HDR) on 3 similar ports"]
    );
    let old = cluster(|tree| {
        tree.device("mlx5_0", "fw_ver", "20.28.1002");
    });
    assert_eq!(problems(&old), ["n3 mlx5_0:1: the firmware is 20.28.1002, and 20.39.1002 on 7 similar ports"]);
    let driver = cluster(|tree| {
        tree.write("module/mlx5_core/version", "5.8-1.0.1");
    });
    assert!(problems(&driver)[0].starts_with("n3 mlx5_0:1, n3 mlx5_1:1: the driver is mlx5_core 5.8-1.0.1, and"));
    let down = cluster(|tree| {
        tree.port("mlx5_0", "state", "1: DOWN").port("mlx5_0", "phys_state", "2: Polling");
    });
    assert!(problems(&down).contains(&"n3 mlx5_0:1: the port is DOWN (Polling)".into()));
}

#[test]
fn a_host_that_lost_an_adapter_is_named_unless_it_is_another_model() {
    let lose = |tree: &Tree| std::fs::remove_file(tree.root().join("class/infiniband/mlx5_1")).unwrap();
    assert_eq!(problems(&cluster(lose)), ["n3: 1 port, but 2 on 3 similar hosts"]);
    assert_eq!(problems(&cluster(lose).split_off(2)), [""; 0]);
    let smaller = cluster(|tree| lose(tree.write("class/dmi/id/product_name", "R660")));
    assert_eq!(problems(&smaller), [""; 0]);
}

#[test]
fn a_port_in_the_wrong_mode_is_down_and_not_spare() {
    let wrong = cluster(|tree| {
        tree.port("mlx5_0", "link_layer", "Ethernet").port("mlx5_0", "state", "1: DOWN");
        tree.port("mlx5_1", "state", "4: ACTIVE");
    });
    assert!(problems(&wrong).iter().any(|problem| problem.starts_with("n3 mlx5_0:1: the port is DOWN")));
}

#[test]
fn a_link_at_sdr_is_a_problem_with_no_other_to_compare() {
    let tree = Tree::new().infiniband("mlx5_0");
    tree.port("mlx5_0", "rate", "10 Gb/sec (4X SDR)");
    let found = || problems(&vec![("n1".into(), HostInfo::read(tree.root()))]);
    assert_eq!(found(), ["n1 mlx5_0:1: the rate is only 10 Gb/sec (4X SDR)"]);
    tree.device("mlx5_0", "device/max_link_speed", "2.5 GT/s PCIe");
    assert_eq!(found(), [""; 0]);
}

#[test]
fn the_bridge_to_nvlink_is_left_out() {
    let tree = Tree::new().infiniband("mlx5_0").infiniband("mlx5_1");
    assert_eq!(HostInfo::read(tree.root()).unwrap().ports.len(), 2);
    tree.device("mlx5_1", "device/vpd", "MLX:SMDL=SW_MNG");
    assert!(HostInfo::read(tree.root()).unwrap_err().to_string().contains("manage NVLink switches"));
}

#[test]
fn another_model_may_have_other_firmware_and_rate() {
    let mixed = cluster(|tree| {
        tree.device("mlx5_0", "board_id", "MT_0000000010").device("mlx5_0", "fw_ver", "16.35.2000");
        tree.port("mlx5_0", "rate", "100 Gb/sec (4X EDR)");
    });
    assert_eq!(problems(&mixed), [""; 0]);
}

#[test]
fn half_a_pcie_link_is_a_problem_and_a_virtual_function_has_none() {
    let narrow = cluster(|tree| {
        tree.device("mlx5_0", "device/current_link_width", "8");
    });
    let expected =
        "n3 mlx5_0:1: PCIe runs at 16 GT/s x8 of the adapter's 16 GT/s x16, which limits the port to 107 Gb/s";
    assert_eq!(problems(&narrow)[0], expected);
    let function = cluster(|tree| {
        tree.device("mlx5_0", "device/current_link_speed", "Unknown");
    });
    assert_eq!(problems(&function), [""; 0]);
}

#[test]
fn a_low_memlock_limit_and_a_lost_host_are_problems() {
    let mut host_infos = cluster(|_| ());
    host_infos[0].1.as_mut().unwrap().memlock = Some(Memlock::Bytes(8 << 20));
    host_infos[1].1 = HostInfo::read(Tree::new().root());
    let found = problems(&host_infos);
    assert!(found[0].starts_with("n2: no RDMA device") && found[1] == "n1: the memlock limit is 8 MiB", "{found:?}");
}
