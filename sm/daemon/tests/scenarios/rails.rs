//! Miswirings of rail-optimised trees are found with no plan, and other ways of cabling raise no alarm.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use mad_wire::{Guid, LinkSpeed, LinkWidth};
use simfabric::{Blueprint, PortRef, Sim};
use sm_api::Request;
use sm_config::Config;
use sm_core::health::{Finding, Kind, Report, Severity};
use sm_daemon::{Daemon, Mode, Settings, Store};

use crate::doctor::spec;
use crate::lab::shape;

/// What a doctor with no daemon says of the servers, without its notes.
async fn findings(blueprint: &Blueprint) -> Vec<Finding> {
    let transport: Arc<dyn mad_io::Transport> = Sim::new(blueprint, 0).attach(None, None).unwrap();
    let daemon = Daemon::new(transport, Mode::Watch, Settings::fixed(Config::default()), Store::default());
    daemon.discover().await.unwrap();
    let reply = daemon.answer(Request::Doctor { cabling: false }).await.unwrap();
    let mut report: Report = serde_json::from_str(reply.get()).unwrap();
    let is_ours = |kind| matches!(kind, Kind::CrossedRails | Kind::MissingRail | Kind::SlowLink);
    report.findings.retain(|finding| is_ours(finding.kind) && finding.severity != Severity::Note);
    report.findings
}

/// The servers that each kind of finding names.
fn blamed(findings: &[Finding]) -> BTreeSet<(Kind, String)> {
    let ends = findings.iter().flat_map(|finding| finding.ports.iter().map(|end| (finding.kind, &end.node)));
    ends.filter_map(|(kind, node)| Some((kind, node.split_once(' ')?.0.to_owned()))).collect()
}

fn adapter(blueprint: &mut Blueprint, server: usize, rail: usize) -> Guid {
    spec(blueprint, &format!("gpu{server:03} mlx5_{rail}")).guid
}

fn cable_of(blueprint: &mut Blueprint, server: usize, rail: usize) -> &mut simfabric::Cable {
    let guid = adapter(blueprint, server, rail);
    blueprint.cables.iter_mut().find(|cable| cable.ends[1].node == guid).unwrap()
}

fn exchange(blueprint: &mut Blueprint, a: (usize, usize), b: (usize, usize)) {
    let first = cable_of(blueprint, a.0, a.1).ends[0];
    let second = std::mem::replace(&mut cable_of(blueprint, b.0, b.1).ends[0], first);
    cable_of(blueprint, a.0, a.1).ends[0] = second;
}

fn remove(blueprint: &mut Blueprint, name: &str) {
    let guid = spec(blueprint, name).guid;
    blueprint.cables.retain(|cable| cable.ends.iter().all(|end| end.node != guid));
}

fn rename(blueprint: &mut Blueprint, old: &str, new: &str) {
    spec(blueprint, old).description = new.into();
}

#[tokio::test(start_paused = true)]
async fn seeded_miswirings_are_all_found_and_no_other_server_is_blamed() {
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let units = random.usize(2..=3);
        let size = random.usize(5..=8);
        let rails = [2, 4, 8][random.usize(..3)];
        let mut blueprint = shape(&format!("rails:{units}:{size}:{rails}"));
        // Each unit has two servers that may be miswired, and so keeps a majority. The manager's is left alone.
        let mut spare: Vec<usize> = (0..units).flat_map(|unit| [unit * size + 1, unit * size + 3]).collect();
        random.shuffle(&mut spare);
        let mut wanted = BTreeSet::new();
        while let [.., other, server] = spare[..] {
            spare.pop();
            let mut order: Vec<usize> = (0..rails).collect();
            random.shuffle(&mut order);
            let a = order[0];
            let b = order[1];
            let kind = match random.u8(..5) {
                0 => {
                    remove(&mut blueprint, &format!("gpu{server:03} mlx5_{a}"));
                    Kind::MissingRail
                }
                1 if rails > 2 => {
                    exchange(&mut blueprint, (server, a), (server, b));
                    exchange(&mut blueprint, (server, a), (server, order[2]));
                    Kind::CrossedRails
                }
                choice @ (2 | 3) => {
                    // The same rail of another unit is as wrong as another rail.
                    let theirs = if choice == 2 && other / size != server / size { a } else { b };
                    exchange(&mut blueprint, (server, a), (other, theirs));
                    wanted.insert((Kind::CrossedRails, format!("gpu{other:03}")));
                    spare.pop();
                    Kind::CrossedRails
                }
                _ => {
                    exchange(&mut blueprint, (server, a), (server, b));
                    Kind::CrossedRails
                }
            };
            wanted.insert((kind, format!("gpu{server:03}")));
        }
        let found = findings(&blueprint).await;
        assert_eq!(blamed(&found), wanted, "seed {seed}: {found:#?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_finding_says_what_to_do_with_the_hands() {
    let mut blueprint = shape("rails:2:6:4");
    exchange(&mut blueprint, (1, 2), (1, 3));
    exchange(&mut blueprint, (2, 0), (2, 1));
    exchange(&mut blueprint, (2, 0), (2, 2));
    exchange(&mut blueprint, (7, 0), (8, 1));
    remove(&mut blueprint, "gpu009 mlx5_2");
    let actions: Vec<String> = findings(&blueprint).await.into_iter().map(|finding| finding.action).collect();
    let wanted = [
        "Plug in the cable of mlx5_2 at both ends, or replace it. If `ibstat` on gpu009 lacks the adapter, reseat that.",
        "At gpu001, exchange the cables of mlx5_2 and mlx5_3.",
        "At gpu002, unplug these cables, and move them from mlx5_0 to mlx5_2, from mlx5_1 to mlx5_0, from mlx5_2 to mlx5_1.",
        "Move the cable of mlx5_0 from unit1-rail1/3 to unit1-rail0/2, which the cable of gpu008 mlx5_1 has to leave.",
        "Move the cable of mlx5_1 from unit1-rail0/2 to unit1-rail1/3, which the cable of gpu007 mlx5_0 has to leave.",
    ];
    assert_eq!(actions, wanted);
}

#[tokio::test(start_paused = true)]
async fn a_leaf_that_was_never_seen_is_one_finding_with_its_name_and_its_servers() {
    for (rails, severity) in [(2, Severity::Warning), (4, Severity::Error), (8, Severity::Error)] {
        for rail in [0, rails - 1] {
            let mut blueprint = shape(&format!("rails:2:4:{rails}"));
            remove(&mut blueprint, &format!("unit1-rail{rail}"));
            let found = findings(&blueprint).await;
            let [finding] = &found[..] else { panic!("{found:#?}") };
            assert_eq!((finding.kind, finding.severity), (Kind::MissingRail, severity));
            let named = format!("is unit1-rail{rail}: 4 servers (gpu[004-007]) have no mlx5_{rail}");
            assert!(finding.message.contains(&named), "{}", finding.message);
            assert_eq!(finding.ports.len(), 4 * (rails - 1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_majority_no_side_is_taken() {
    let mut blueprint = shape("rails:1:4:4");
    for server in [1, 2] {
        exchange(&mut blueprint, (server, 0), (server, 1));
    }
    let found = findings(&blueprint).await;
    assert!(found.len() == 1 && found[0].message.contains("no majority"), "{found:#?}");
    assert_eq!(blamed(&found).len(), 4);
}

#[tokio::test(start_paused = true)]
async fn most_servers_may_each_have_a_fault_of_their_own() {
    let mut blueprint = shape("rails:1:4:4");
    exchange(&mut blueprint, (1, 0), (1, 1));
    exchange(&mut blueprint, (2, 2), (2, 3));
    remove(&mut blueprint, "gpu003 mlx5_1");
    let wanted = [(Kind::CrossedRails, "gpu001"), (Kind::CrossedRails, "gpu002"), (Kind::MissingRail, "gpu003")];
    assert_eq!(blamed(&findings(&blueprint).await), wanted.map(|(kind, name)| (kind, name.into())).into());
}

#[tokio::test(start_paused = true)]
async fn adapters_that_linux_has_renumbered_are_not_crossed() {
    let mut blueprint = shape("rails:1:6:4");
    remove(&mut blueprint, "gpu003 mlx5_1");
    for (old, new) in [("1", "gone"), ("2", "1"), ("3", "2")] {
        rename(&mut blueprint, &format!("gpu003 mlx5_{old}"), &format!("gpu003 mlx5_{new}"));
    }
    let found = findings(&blueprint).await;
    assert_eq!(blamed(&found), [(Kind::MissingRail, "gpu003".into())].into());
    assert!(found[0].action.contains("the adapter for unit0-rail1"), "{found:#?}");
}

#[tokio::test(start_paused = true)]
async fn service_hosts_other_names_and_unnamed_adapters_on_the_rails_are_no_fault() {
    let mut blueprint = shape("rails:2:6:4");
    for rail in 0..4 {
        rename(&mut blueprint, &format!("gpu002 mlx5_{rail}"), &format!("gpu002 HCA-{}", rail + 1));
        rename(&mut blueprint, &format!("gpu003 mlx5_{rail}"), "MT4129 ConnectX7 Mellanox Technologies");
    }
    rename(&mut blueprint, "gpu004 mlx5_2", "MT4129 ConnectX7 Mellanox Technologies");
    for (name, leaf) in [("login1 mlx5_0", 0), ("ufm mlx5_0", 2), ("ufm mlx5_1", 3), ("gpu008 mlx5_9", 1)] {
        let leaf = spec(&mut blueprint, &format!("unit1-rail{leaf}"));
        leaf.ports += 1;
        let leaf = leaf.guid;
        let host = blueprint.host(name, 1);
        blueprint.cable(leaf, host);
    }
    assert_eq!(findings(&blueprint).await, []);
}

/// One spine, and a server's adapter on the leaf that `leaf_of` gives.
fn cabled(servers: usize, adapters: usize, mut leaf_of: impl FnMut(usize, usize) -> usize) -> Blueprint {
    let mut blueprint = Blueprint::default();
    let hosts: Vec<Guid> = (0..servers * adapters)
        .map(|n| blueprint.host(&format!("n{:02} mlx5_{}", n / adapters, n % adapters), 1))
        .collect();
    let spine = blueprint.switch("spine", 64);
    let mut leaves = BTreeMap::new();
    for (n, host) in hosts.into_iter().enumerate() {
        let number = leaf_of(n / adapters, n % adapters);
        let (leaf, used) = leaves.entry(number).or_insert_with(|| {
            let leaf = blueprint.switch(&format!("leaf{number}"), 40);
            blueprint.cable_ports(PortRef::new(leaf, 40), PortRef::new(spine, number as u8 + 1));
            (leaf, 0)
        });
        *used += 1;
        blueprint.cable_ports(PortRef::new(*leaf, *used), PortRef::new(host, 1));
    }
    blueprint
}

#[tokio::test(start_paused = true)]
async fn fabrics_without_rails_give_no_finding() {
    let mut fabrics: Vec<Blueprint> = ["fat-tree:4", "ring:4", "rails:2:4:1", "rails:3:2:4"].map(shape).into();
    // Leaves that are filled one after the other, so that some servers straddle two.
    for (adapters, ports) in [(2, 3), (2, 5), (2, 8), (3, 4), (4, 6), (4, 9), (4, 18), (8, 12), (8, 18), (8, 20)] {
        fabrics.push(cabled(12, adapters, |server, adapter| (server * adapters + adapter) / ports));
    }
    let mut random = Rng::with_seed(1);
    fabrics.push(cabled(24, 2, |server, adapter| server / 8 * 2 + (server + adapter) % 2));
    fabrics.push(cabled(24, 2, |server, adapter| (server + adapter) % 5));
    fabrics.push(cabled(24, 4, |server, adapter| (server * 4 + adapter) % 6));
    fabrics.extend([2, 4].map(|adapters| cabled(24, adapters, |_, _| random.usize(..6))));
    // Two rails on each leaf, and a leaf for storage that all units share.
    fabrics.push(cabled(12, 4, |server, adapter| server / 4 * 2 + adapter / 2));
    fabrics.push(cabled(12, 3, |server, adapter| if adapter == 2 { 9 } else { server / 4 * 2 + adapter }));
    for (number, blueprint) in fabrics.iter().enumerate() {
        assert_eq!(findings(blueprint).await, [], "fabric {number}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_rail_shows_where_the_links_of_its_leaf_hide_it() {
    let mut blueprint = shape("rails:3:4:2");
    for cable in &mut blueprint.cables {
        cable.speed = LinkSpeed::Hdr;
    }
    cable_of(&mut blueprint, 1, 0).width = LinkWidth::from_lanes(2).unwrap();
    for server in 4..8 {
        cable_of(&mut blueprint, server, 1).speed = LinkSpeed::Edr;
    }
    let messages: Vec<String> = findings(&blueprint).await.into_iter().map(|finding| finding.message).collect();
    let wanted = [
        "gpu001 mlx5_0/1 <-> unit0-rail0/2 runs at 2x HDR (100 Gb/s), but mlx5_0 runs at 4x HDR (200 Gb/s) in 11 similar servers",
        "4 links from unit1-rail1 to gpu[004-007] run at 4x EDR (100 Gb/s), but mlx5_1 runs at 4x HDR (200 Gb/s) in 8 similar servers",
    ];
    assert_eq!(messages, wanted);
}

#[tokio::test(start_paused = true)]
async fn an_unnamed_adapter_elsewhere_on_the_leaf_hides_no_missing_rail() {
    let mut blueprint = shape("rails:1:6:4");
    let leaf = spec(&mut blueprint, "unit0-rail2");
    leaf.ports += 1;
    let leaf = leaf.guid;
    let host = blueprint.host("MT4129 ConnectX7 Mellanox Technologies", 1);
    blueprint.cable(leaf, host);
    remove(&mut blueprint, "gpu003 mlx5_2");
    assert_eq!(blamed(&findings(&blueprint).await), [(Kind::MissingRail, "gpu003".into())].into());
}

#[tokio::test(start_paused = true)]
async fn two_leaves_of_four_that_are_missing_are_faults() {
    let mut blueprint = shape("rails:2:4:4");
    remove(&mut blueprint, "unit1-rail1");
    remove(&mut blueprint, "unit1-rail2");
    assert_eq!(findings(&blueprint).await.len(), 2);
}
