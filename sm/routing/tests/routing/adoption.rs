//! A manager starts on a fabric that is already routed.

use sm_routing::{Author, Engine, Lft, Options, Routing, adopt, grade, moved, repair, write_order};

use crate::checker::{assert_sound, detours, host_routes, hosts, leaves, path};
use crate::fabrics::Fabric;
use crate::{after, restarted, routed};

#[test]
fn a_restart_writes_nothing_whatever_the_unused_entries_hold() {
    let fabric = Fabric::shape("fat3 6 --cut 5", 1);
    let pad = |(extra, table): (usize, &Lft)| [&table.to_vec()[..120], &vec![2; 8 + extra % 3 * 64]].concat().into();
    let live: Vec<Lft> = routed(&fabric).tables().iter().enumerate().map(pad).collect();
    let adopted = adopt(fabric.topology(), live.clone(), &Options::default()).unwrap();
    assert!(write_order(&adopted, &live.into_iter().map(Some).collect::<Vec<_>>()).is_empty());
}

#[test]
fn a_cable_mended_after_a_restart_gets_its_very_routes_back() {
    let mut fabric = Fabric::shape("fat3 8", 1);
    let before = routed(&fabric);
    let cable = fabric.between("leaf1-1", "spine1-3");
    let cut = after(&before, &mut fabric, |fabric| fabric.cables[cable].present = false);
    let restored = after(&restarted(&cut, &fabric), &mut fabric, |fabric| fabric.cables[cable].present = true);
    assert!(restored.tables() == before.tables());
}

#[test]
fn what_was_drained_or_shunned_before_a_restart_gets_its_routes_back_when_it_is_released() {
    let drain: fn(&mut Fabric, bool) = |fabric, in_use| fabric.cables[3].present = in_use;
    let distrust: fn(&mut Fabric, bool) = |fabric, in_use| fabric.switches[9].transit = in_use;
    for set_in_use in [drain, distrust] {
        let mut fabric = Fabric::shape("fat2 8", 1);
        let before = routed(&fabric);
        let whole = fabric.clone();
        let avoiding = after(&before, &mut fabric, |fabric| set_in_use(fabric, false));
        // The daemon adopts the tables on all that is cabled, and only then leaves out what is to be avoided.
        let avoiding = after(&restarted(&avoiding, &whole), &mut fabric, |_| ());
        assert_eq!(moved(&before, &after(&avoiding, &mut fabric, |fabric| set_in_use(fabric, true))), 0);
    }
}

#[test]
fn what_changed_while_no_manager_ran_is_repaired_and_the_rest_is_kept() {
    let mut fabric = Fabric::shape("fat2 8", 1);
    let before = routed(&fabric);
    let cable = fabric.between("leaf1", "spine3");
    fabric.cables[cable].present = false;
    let leaf = fabric.switch("new", 2);
    for spine in ["spine0", "spine1"] {
        fabric.cable(leaf, fabric.named(spine));
    }
    fabric.host(fabric.named("leaf2"));
    let adopted = restarted(&before, &fabric);
    assert_eq!((moved(&before, &adopted), detours(&adopted)), (14, 0));
    assert!(adopted.reason().contains("lacked"));
}

#[test]
fn the_tables_of_another_manager_are_repaired_and_not_replaced() {
    let mut fabric = Fabric::shape("fat2 12", 1);
    let mut renamed = fabric.clone();
    for host in &mut renamed.hosts {
        host.name = fabric.rng.u32(..).to_string();
    }
    let theirs = restarted(&routed(&renamed), &fabric);
    let cable = fabric.between("leaf4", "spine2");
    let cut = after(&theirs, &mut fabric, |fabric| fabric.cables[cable].present = false);
    let restored = after(&cut, &mut fabric, |fabric| fabric.cables[cable].present = true);
    assert_eq!(moved(&theirs, &cut), 22);
    let busiest = |routing: &Routing| grade(routing.topology(), routing.tables()).busiest.unwrap().2;
    assert_eq!((moved(&cut, &restored), busiest(&restored)), (22, busiest(&theirs)));
}

#[test]
fn tables_with_only_the_entries_that_hosts_need_are_kept_under_any_engine() {
    let fabric = Fabric::shape("fat3 6 --cut 4", 1);
    let mut renamed = fabric.clone();
    for host in &mut renamed.hosts {
        host.name = renamed.rng.u32(..).to_string();
    }
    let theirs = routed(&renamed);
    let topology = fabric.topology();
    let mut live = vec![vec![255; theirs.tables()[0].len()]; topology.switches.len()];
    for host in hosts(&topology) {
        live[host.switch as usize][host.lid.index()] = host.port.0;
        for leaf in leaves(&topology) {
            for (guid, port) in path(&topology, theirs.tables(), leaf, host, host.lid).unwrap() {
                live[topology.switches.iter().position(|switch| switch.guid == guid).unwrap()][host.lid.index()] = port;
            }
        }
    }
    let live: Vec<Lft> = live.into_iter().map(Lft::from).collect();
    for engines in [vec![], vec![Engine::FatTree, Engine::UpDown], vec![Engine::MinHop], vec![Engine::DownUp]] {
        let options = Options { engines, roots: vec![fabric.switches[0].guid], ..Options::default() };
        let adopted = adopt(topology.clone(), live.clone(), &options).unwrap();
        let repaired = repair(&adopted, topology.clone(), &options).unwrap();
        assert_sound(&repaired);
        assert!(host_routes(&repaired) == host_routes(&theirs), "{options:?}");
        assert_eq!((theirs.author(), repaired.author()), (Author::Rsm, Author::Other));
    }
}

#[test]
fn blank_or_wrong_tables_are_refused() {
    let fabric = Fabric::shape("fat2 8", 1);
    let good = routed(&fabric);
    let topology = fabric.topology();
    assert_eq!(adopt(topology.clone(), Vec::new(), &Options::default()).unwrap_err().unreachable, 12 * 44);

    let [host, stranger] =
        [0, 31].map(|host| topology.endpoints.iter().find(|e| e.guid == fabric.hosts[host].guid).unwrap());
    let spine = topology.switches[host.switch as usize].links[0];
    for (switch, port) in [(stranger.switch, 255), (stranger.switch, stranger.port.0), (host.switch, spine.port.0)] {
        let mut tables = good.tables().to_vec();
        tables[switch as usize].set(host.lid.index(), port);
        let report = adopt(topology.clone(), tables, &Options::default()).unwrap_err();
        assert_eq!(report.example.map(|(_, lid)| lid), Some(host.lid));
    }
}

#[test]
fn a_forwarding_loop_of_an_unused_lid_is_broken_with_one_write() {
    let fabric = Fabric::shape("fat2 8", 1);
    let routing = routed(&fabric);
    let link = routing.topology().switches[0].links[0];
    let mut live = routing.tables().to_vec();
    let unused = live[0].len() - 1;
    live[0].set(unused, link.port.0);
    live[link.peer as usize].set(unused, link.peer_port.0);
    let adopted = adopt(fabric.topology(), live.clone(), &Options::default()).unwrap();
    let entries = [0, link.peer as usize].map(|switch| adopted.tables()[switch][unused]);
    assert_ne!(entries, [link.port.0, link.peer_port.0]);
    assert_eq!(write_order(&adopted, &live.into_iter().map(Some).collect::<Vec<_>>()).concat().len(), 1);
}
