//! The groups that a takeover deletes, and the switches whose multicast tables it writes.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use mad_wire::sa::JoinState;
use mad_wire::{Guid, Lid, PortNum};
use simfabric::Sim;
use sm_api::{Plan, Subject};
use sm_daemon::{Mode, Store};

use super::process::{Files, Process};
use super::{perhaps_cut, trunks};
use crate::host::{Host, ipv4_group};
use crate::lab::{shape, wait};

fn tables(sim: &Sim) -> BTreeMap<Guid, Vec<Vec<PortNum>>> {
    let table = |switch| (0xc000..0xc008).map(|mlid| sim.mft(switch, Lid(mlid))).collect();
    sim.switches().into_iter().map(|switch| (switch, table(switch))).collect()
}

/// The settings of groups whose values after the takeover begin so.
fn lines(plan: &Plan, after: &str) -> Vec<String> {
    let settings = plan.changes.iter().flat_map(|changes| &changes.settings);
    let found = settings.filter(|it| it.subject == Subject::Groups && it.after.iter().any(|it| it.starts_with(after)));
    found.map(|change| change.setting.clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_watcher_foretells_the_deleted_groups_and_the_trees() {
    let mut switches_written = 0;
    for seed in 0..8 {
        let sim = Sim::new(&shape("fat-tree:4"), seed);
        let files = Files::with_options("");
        let old = Process::start(&sim, 0, Mode::Manage, &files, Store::default()).await;
        let mut mlids = BTreeSet::new();
        for host in Host::several(&sim, [2, 7, 12]) {
            mlids.insert(host.join_broadcast(0x7fff).await.unwrap().mlid);
            mlids.insert(host.join(ipv4_group(9), JoinState::FULL).await.unwrap().mlid);
        }
        wait(1.0).await;
        // With the old master's registry, the groups outlive it. The watcher then shares its port.
        let has_registry = seed % 2 == 0;
        let (host, store) = if has_registry { (0, old.daemon.store.clone()) } else { (1, Store::default()) };
        let beside = Process::start(&sim, host, Mode::Watch, &files, store.clone()).await.plan().await;
        let mut deleted = Vec::new();
        let mut cleared = Vec::new();
        if !has_registry {
            deleted.push(format!("group {}", ipv4_group(9)));
            cleared.extend(mlids.iter().map(|mlid| format!("the tree of MLID {:#06x}", mlid.0)));
        }
        assert_eq!((lines(&beside, "deleted"), lines(&beside, "cleared")), (deleted, cleared), "seed {seed}");

        drop(old);
        let used = trunks(&sim).into_iter().find(|end| sim.mft(end.node, Lid(0xc000)).contains(&end.port));
        if seed < 4 {
            sim.cut(used.unwrap())
        } else {
            perhaps_cut(&sim, &mut Rng::with_seed(seed))
        }
        let before = tables(&sim);
        let plan = Process::start(&sim, host, Mode::Watch, &files, store.clone()).await.plan().await;
        let new = Process::start(&sim, host, Mode::Manage, &files, store).await;
        let written: Vec<Guid> =
            tables(&sim).into_iter().filter(|(it, now)| before[it] != *now).map(|it| it.0).collect();
        let trees = plan.changes.iter().flat_map(|it| &it.settings).filter(|it| it.setting == "the multicast trees");
        assert_eq!(Vec::from_iter(trees.flat_map(|it| &it.ports).map(|port| port.guid)), written, "seed {seed}");
        switches_written += written.len();

        wait(20.0).await;
        let is_served = tables(&sim).values().flatten().any(|ports| !ports.is_empty());
        assert_eq!((new.daemon.multicast_groups().len() == 2, is_served), (has_registry, has_registry), "seed {seed}");
    }
    assert!(switches_written > 0);
}
