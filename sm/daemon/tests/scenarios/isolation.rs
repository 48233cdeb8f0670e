//! The audit of partitions, on devices that enforce P_Keys and keep an M_Key, which ibsim's do not.

use std::collections::BTreeSet;

use mad_wire::smp::PKeyBlock;
use mad_wire::{Attribute, Key, PKey};
use rsm_text::Severity;
use simfabric::{Refusal, Sim};
use sm_api::{Isolation, Request};
use sm_config::Membership::{Full, Limited};
use sm_config::{Config, Enforcement, Member, Membership};
use sm_daemon::{Mode, Store};

use crate::counters::ask;
use crate::host::tenants;
use crate::lab::{Lab, Manager, shape, wait};

/// Partitions 1, 2 and so on of the hosts with these numbers.
fn policy(sim: &Sim, partitions: &[&[(usize, Membership)]]) -> Config {
    let guid = |number: usize| sim.port_guid(sim.port(&format!("node{number:05}")).unwrap());
    let members: Vec<Vec<_>> =
        partitions.iter().map(|members| members.iter().map(|&(number, kind)| (guid(number), kind)).collect()).collect();
    tenants(&members.iter().map(Vec::as_slice).collect::<Vec<_>>())
}

async fn up(partitions: &[&[(usize, Membership)]]) -> Lab {
    let sim = Sim::new(&shape("fat-tree:4"), 1);
    let config = policy(&sim, partitions);
    let lab = Lab::start(sim, config);
    wait(1.0).await;
    lab
}

const TWO: [&[(usize, Membership)]; 2] = [&[(1, Full), (2, Full)], &[(3, Full), (4, Full)]];

async fn audit(manager: &Manager, names: &[&str]) -> Isolation {
    ask(manager, Request::Isolation { names: names.iter().map(|&name| name.into()).collect() }).await
}

fn kinds(isolation: &Isolation) -> Vec<&str> {
    let findings = isolation.findings.iter().filter(|finding| finding.severity != Severity::Note);
    findings.map(|finding| finding.kind.as_str()).collect()
}

#[tokio::test(start_paused = true)]
async fn each_gap_in_the_m_key_and_in_enforcement_is_a_warning_and_no_reply_holds_the_key() {
    let lab = up(&TWO).await;
    let found = audit(&lab, &[]).await;
    assert_eq!((kinds(&found), found.m_key.none, found.enforcement.both_ways), (vec!["no_m_key"], 36, 16));

    lab.reconfigure(|config| config.keys.m_key = Key(0x5ec2_e75e_c2e7)).await.unwrap();
    assert_eq!(kinds(&audit(&lab, &[]).await), ["readable_m_key"]);
    lab.reconfigure(|config| config.keys.m_key_protection = 2).await.unwrap();
    let found = audit(&lab, &[]).await;
    assert_eq!((kinds(&found), found.m_key.protected, found.isolated), (vec![], 36, true));
    let text = serde_json::to_string(&found).unwrap();
    assert!(!text.contains("5ec2e75ec2e7") && !text.contains(&0x5ec2_e75e_c2e7_u64.to_string()));

    lab.reconfigure(|config| {
        config.keys.m_key_lease = 60;
        config.policy.enforcement = Enforcement::Inbound;
    })
    .await
    .unwrap();
    let found = audit(&lab, &[]).await;
    assert_eq!((kinds(&found), found.enforcement.one_way), (vec!["not_enforced", "m_key_lease"], 16));
}

#[tokio::test(start_paused = true)]
async fn a_watcher_that_lacks_the_m_key_does_not_call_it_protected() {
    let lab = up(&TWO).await;
    let mut config = Config::clone(&lab.daemon.config());
    config.keys.m_key = Key(5);
    lab.reconfigure(|config| (config.keys.m_key, config.keys.m_key_protection) = (Key(7), 1)).await.unwrap();
    let watcher = Manager::start(&lab.sim, Some("node00009"), Mode::Watch, config, Store::default());
    wait(2.0).await;
    let found = audit(&watcher, &[]).await;
    assert_eq!((kinds(&found), found.m_key.other), (vec!["other_m_key"], 36));
}

#[tokio::test(start_paused = true)]
async fn a_host_that_keeps_its_old_key_is_an_error_and_talks_only_if_its_switch_port_lets_it() {
    for (enforcement, open) in [(Enforcement::Both, 0), (Enforcement::Inbound, 1), (Enforcement::Off, 1)] {
        let lab = up(&TWO).await;
        lab.sim.refuse_sets(lab.node("node00002"), Refusal::Attribute(PKeyBlock::ID));
        let moved = policy(&lab.sim, &[&[(1, Full)], &[(2, Full), (3, Full), (4, Full)]]).policy;
        let _ = lab.reconfigure(|config| config.policy = sm_config::Policy { enforcement, ..moved }).await;
        let found = audit(&lab, &[]).await;
        assert_eq!((found.isolated, found.open_pair_count), (false, open), "{enforcement:?}: {:?}", found.findings);
        let stray = found.findings.iter().find(|finding| finding.kind == "stray_key").unwrap();
        assert_eq!(stray.message.contains("Only the switch port stops it"), open == 0);
    }
}

#[tokio::test(start_paused = true)]
async fn shared_storage_opens_its_own_pairs_and_not_those_of_its_clients() {
    let lab = up(&[TWO[0], TWO[1], &[(5, Full), (1, Limited), (3, Limited)]]).await;
    let all = audit(&lab, &[]).await;
    let open: Vec<_> = all.open_pairs.iter().map(|pair| pair.tenants.map(|pkey| pkey.0)).collect();
    assert_eq!(open, [[1, 3], [2, 3]]);
    let clients = audit(&lab, &["1", "2"]).await;
    assert!(clients.isolated);
    assert!(clients.findings.iter().any(|it| it.kind == "common_peer" && it.message.starts_with("node00005")));
}

#[tokio::test(start_paused = true)]
async fn the_manager_is_no_tenant_as_self_and_is_one_by_its_guid_whichever_manager_is_asked() {
    let lab = up(&TWO).await;
    lab.reconfigure(|config| {
        config.manager.priority = 9;
        for partition in &mut config.policy.partitions[1..] {
            partition.members.push((Member::Manager, Full));
        }
    })
    .await
    .unwrap();
    let config = Config { policy: lab.daemon.config().policy.clone(), ..Config::default() };
    let standby = Manager::start(&lab.sim, Some("node00009"), Mode::Manage, config, Store::default());
    wait(5.0).await;
    for manager in [&lab.manager, &standby] {
        let found = audit(manager, &[]).await;
        assert!(found.isolated, "{:?}", found.findings);
    }

    let alone = up(&[&[(0, Full), (1, Full)]]).await;
    assert_eq!(kinds(&audit(&alone, &[]).await), ["open_default", "no_m_key"]);
    let none = Lab::up(shape("fat-tree:4")).await;
    assert_eq!(kinds(&audit(&none, &[]).await), ["no_tenants", "no_m_key"]);
}

#[tokio::test(start_paused = true)]
async fn a_dead_agent_on_a_host_or_a_switch_means_that_it_cannot_tell() {
    for name in ["node00009", "leaf01-00"] {
        let lab = up(&TWO).await;
        lab.sim.set_sma_dead(lab.node(name), true);
        let found = audit(&lab, &[]).await;
        assert!(!found.isolated && !found.unread.is_empty() && found.open_pair_count == 0, "{name}: {found:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_open_pairs_of_random_policies_are_those_that_the_devices_tables_give() {
    let lab = up(&TWO).await;
    let mut rng = fastrand::Rng::with_seed(7);
    let mut counts = BTreeSet::new();
    for _ in 0..40 {
        let mut member = || (rng.usize(..16), if rng.bool() { Full } else { Limited });
        let partitions: Vec<[_; 2]> = (0..6).map(|_| [member(), member()]).collect();
        let config = policy(&lab.sim, &partitions.iter().map(|members| &members[..]).collect::<Vec<_>>());
        lab.reconfigure(|old| *old = config).await.unwrap();

        let keys_of = |tenant: u16| -> Vec<PKey> {
            let members = partitions[usize::from(tenant) - 1].iter();
            members.flat_map(|(number, _)| lab.sim.pkeys(lab.port(&format!("node{number:05}")))).collect()
        };
        let talk = |&[a, b]: &[u16; 2]| keys_of(a).iter().any(|x| keys_of(b).iter().any(|y| x.reaches(*y)));
        let open: BTreeSet<[u16; 2]> = (1..=6).flat_map(|a| (a + 1..=6).map(move |b| [a, b])).filter(talk).collect();
        for names in [&[][..], &["4"], &["2", "3", "5"]] {
            let named = |pair: &&[u16; 2]| {
                pair.iter().filter(|tenant| names.contains(&&*tenant.to_string())).count() >= names.len().min(2)
            };
            let found = audit(&lab, names).await;
            let mut pairs: Vec<_> = found.open_pairs.iter().map(|pair| pair.tenants.map(|pkey| pkey.0)).collect();
            for pair in pairs.iter_mut() {
                pair.sort_unstable();
            }
            pairs.sort_unstable();
            assert_eq!(pairs, open.iter().filter(named).copied().collect::<Vec<_>>(), "{partitions:?} {names:?}");
            assert!(pairs.is_empty() || !found.isolated);
        }
        counts.insert(open.len());
    }
    assert!(counts.len() > 4);
}
