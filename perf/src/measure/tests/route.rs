//! The choice of ports, GIDs, P_Keys and MTU for a run.

use mad_wire::{Mtu, PKey};

use super::offers;
use crate::fixture::Tree;
use crate::inventory::ports;
use crate::measure::offer::ipoib;
use crate::measure::route::choose;
use crate::measure::{Selection, Spec, Test};

fn spec() -> Spec {
    Spec::new(Test::WriteBw)
}

fn infiniband() -> Tree {
    Tree::new().infiniband("mlx5_0")
}

#[test]
fn the_roce_v2_gid_has_index_3_on_one_host_and_4_on_the_other() {
    let a = Tree::new().roce("mlx5_0", "eth2", 1);
    let b = Tree::new().roce("mlx5_0", "eth2", 2);
    b.gid("mlx5_0", 3, "2001:0db8:0000:0000:0000:0000:0000:0002", "RoCE v2", "eth2");
    b.gid("mlx5_0", 4, "0000:0000:0000:0000:0000:ffff:c000:0202", "RoCE v2", "eth2");
    let route = choose(&spec(), &offers(&a), &offers(&b)).unwrap();
    assert_eq!((route.client.gid.index, route.server.gid.index, route.grh), (3, 4, true));
}

#[test]
fn a_gid_given_at_one_end_is_matched_at_the_other() {
    let a = Tree::new().roce("mlx5_0", "eth2", 1);
    let b = Tree::new().roce("mlx5_0", "eth2", 2);
    let mut clients = offers(&a);
    let narrow = |index| Selection { gid_index: Some(index), ..Selection::default() }.narrow(ports(a.root()).unwrap());
    clients[0].port = narrow(2).unwrap().remove(0);
    assert_eq!(choose(&spec(), &clients, &offers(&b)).unwrap().server.gid.roce_version, Some(1));
    assert!(narrow(4).unwrap_err().to_string().contains("GID 4 is empty"));
}

#[test]
fn infiniband_wins_over_the_management_port_that_the_host_name_leads_to() {
    let mut ends = [1, 2].map(|host| offers(&Tree::new().roce("mlx5_0", "eth0", host).infiniband("mlx5_1")));
    for (offers, host) in ends.iter_mut().zip([1, 2]) {
        for offer in offers {
            offer.dialled = Some([192, 0, 2, host].into());
        }
    }
    let route = choose(&spec(), &ends[0], &ends[1]).unwrap();
    assert_eq!((route.client.device.as_str(), route.server.device.as_str(), route.grh), ("mlx5_1", "mlx5_1", false));
    ends[1][1].port.pkeys.clear();
    assert!(choose(&spec(), &ends[0], &ends[1]).is_err(), "a broken fabric is not covered up by another");
}

#[test]
fn of_two_roce_ports_the_one_that_was_dialled_is_used() {
    let client = offers(&Tree::new().roce("mlx5_0", "eth2", 1));
    let mut server = offers(&Tree::new().roce("mlx5_0", "eth2", 2).roce("mlx5_1", "eth3", 3));
    for offer in &mut server {
        offer.dialled = Some([192, 0, 2, 3].into());
    }
    assert_eq!(choose(&spec(), &client, &server).unwrap().server.device, "mlx5_1");
}

#[test]
fn the_lower_of_two_mtus_is_used_and_named() {
    let mut a = offers(&infiniband());
    let b = offers(&infiniband());
    a[0].abilities.mtu = Mtu(3);
    let route = choose(&spec(), &a, &b).unwrap();
    assert_eq!(route.mtu, 1024);
    assert_eq!(route.notes, ["the client's MTU is 1024 and the server's 4096, so the run uses 1024"]);
}

#[test]
fn a_port_that_demands_a_grh_gets_one_unasked() {
    let a = offers(&infiniband());
    let mut b = offers(&infiniband());
    b[0].abilities.grh_required = true;
    assert!(choose(&spec(), &a, &b).unwrap().grh);
}

#[test]
fn a_partition_is_found_by_its_value_at_each_ends_own_index() {
    let a = infiniband();
    let b = infiniband();
    a.port("mlx5_0", "pkeys/1", "0x0005").port("mlx5_0", "pkeys/2", "0x0006");
    b.port("mlx5_0", "pkeys/10", "0x8005").port("mlx5_0", "pkeys/2", "0x0006");
    let within = |key| choose(&Spec { pkey: Some(PKey(key)), ..spec() }, &offers(&a), &offers(&b));
    let route = within(0x8005).unwrap();
    assert_eq!((route.client.pkey_index, route.server.pkey_index), (1, 10));
    let two_limited = within(6).unwrap_err().to_string();
    assert!(
        two_limited.contains("partition 0x0006") && two_limited.contains("0xffff, 0x0005, 0x0006"),
        "{two_limited}"
    );
}

#[test]
fn rdma_cm_uses_the_ipoib_interface_of_the_partition() {
    let tree = infiniband();
    for (interface, key) in [("ib0", "ff:ff"), ("ib0.8005", "80:05")] {
        let write = |file: &str, text: &str| tree.write(&format!("class/net/{interface}/{file}"), text);
        write("address", "00:00:10:49:fe:80:00:00:00:00:00:00:b8:ce:f6:03:00:12:34:56");
        write("broadcast", &format!("00:ff:ff:ff:ff:12:40:1b:{key}:00:00:00:00:00:00:ff:ff:ff:ff"));
    }
    tree.write("class/net/eth0/address", "b8:ce:f6:12:34:56").port("mlx5_0", "pkeys/1", "0x8005");
    let mut ends = offers(&tree);
    let spec = Spec { rdma_cm: true, pkey: Some(PKey(5)), ..spec() };
    assert!(choose(&spec, &ends, &ends).unwrap_err().to_string().contains("needs an IP address"));
    let interfaces = [("eth0", 1), ("ib0", 2), ("ib0.8005", 3)].map(|(name, n)| (name.into(), [192, 0, 2, n].into()));
    ends[0].ipoib = ipoib(tree.root(), &ends[0].port, interfaces.into_iter());
    assert_eq!(choose(&spec, &ends, &ends).unwrap().client.address, Some([192, 0, 2, 3].into()));
}

#[test]
fn a_port_in_init_is_not_offered_and_the_error_says_so() {
    let tree = infiniband();
    tree.port("mlx5_0", "state", "2: INIT");
    let error = Selection::default().narrow(ports(tree.root()).unwrap()).unwrap_err();
    assert!(matches!(error, crate::Error::Unreachable(_)) && error.to_string().contains("mlx5_0:1 is INIT"), "{error}");
}
