//! The QoS policy in the SA, between managers and in previews. tests/system/test_qos.py has OpenSM judge the paths.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;

use fastrand::Rng;
use mad_wire::pma::ClassPortInfo;
use mad_wire::sa::{Components, MultiPathRecord, PathRecord};
use mad_wire::{Mad, Method, Mtu, PKey};
use rsm_text::Source;
use simfabric::Sim;
use sm_api::{Plan, Request, Subject};
use sm_config::{Config, parse_qos_policy};
use sm_core::problems::Kind;
use sm_core::sa::{AliasIndex, Requester, RouteIndex, Traffic, answer_immediately};
use sm_daemon::{Mode, Settings, Store};

use crate::host::Host;
use crate::lab::{Lab, Manager, shape, wait};
use crate::previews::process::{Files, Process, write};

const LUSTRE: u64 = 0x106_03db;

fn lustre_on(sl: u8) -> String {
    format!("qos-ulps\n default : 0\n any, service-id {LUSTRE:#x} : {sl}\nend-qos-ulps\n")
}

fn with_policy(text: &str) -> Config {
    let mut config = Config { qos: crate::devices::qos(0), ..Config::default() };
    config.policy.qos = true;
    config.qos_policy = parse_qos_policy(&Source::new("qos", text), &config).unwrap().0.map(Arc::new);
    config
}

#[tokio::test(start_paused = true)]
async fn a_multipath_query_gets_the_level_of_each_pair() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let [a, b, server] = Host::several(&sim, [1, 2, 5]);
    let text = format!(
        "port-groups port-group\n name: s\n port-guid: {}\n end-port-group end-port-groups\n\
         qos-levels qos-level\n name: bulk\n sl: 5\n mtu-limit: 3\n end-qos-level end-qos-levels\n\
         qos-match-rules qos-match-rule\n destination: s\n qos-class: 8\n qos-level-name: bulk\n\
         end-qos-match-rule end-qos-match-rules\n{}",
        server.guid,
        lustre_on(1)
    );
    let _lab = Lab::start(sim, with_policy(&text));
    wait(1.0).await;
    let class = Components::bit(8);
    let service_id = Components::bit(16) | Components::bit(21);
    let usual = (0, Mtu::B4096);
    for (components, expected) in [
        (Components::NONE, [usual, usual]),
        (class, [usual, (5, Mtu(3))]),
        (class | service_id, [(1, Mtu::B4096), (5, Mtu(3))]),
    ] {
        let mut asked = MultiPathRecord { sources: 1, targets: 2, service_id_low: LUSTRE, ..Default::default() };
        asked.path[9] = 8 << 4;
        let mut mad = Mad::sa_request(Method::GetMulti, MultiPathRecord::COUNTS | components, &asked);
        for (at, host) in [&a, &b, &server].into_iter().enumerate() {
            mad.put((80 + 16 * at) * 8, 128, host.gid());
        }
        let paths: Vec<_> = a.send(mad).await.unwrap().records::<PathRecord>().map(|it| (it.sl, it.mtu)).collect();
        assert_eq!(paths, expected);
    }
    let info = a.ask(Method::Get, Components::NONE, &ClassPortInfo::default()).await.unwrap();
    assert_eq!(info.capabilities2 & 2, 2, "the SA says that it supports QoS");
}

#[tokio::test(start_paused = true)]
async fn managers_with_different_policies_say_so() {
    let lab = Lab::up_with(shape("leaf-spine:4"), with_policy(&lustre_on(1))).await;
    let standby = Manager::start(&lab.sim, Some("node00005"), Mode::Manage, with_policy(""), Store::default());
    let differs = |manager: &Manager| manager.problems().iter().any(|(kind, _)| *kind == Kind::QosPolicyDiffers);
    for (text, expected) in [(String::new(), true), (format!("# ours\n{}", lustre_on(1)), false), (lustre_on(2), true)]
    {
        wait(2.0).await;
        standby.reconfigure(|config| *config = with_policy(&text)).await.unwrap();
        wait(2.0).await;
        assert_eq!([differs(&lab), differs(&standby)], [expected; 2], "{text}");
    }
}

#[test]
fn the_last_good_policy_outlasts_a_restart_but_opens_no_partitions() {
    let etc = tempfile::tempdir().unwrap();
    let store = Store::default();
    let put = |name: &str, text: &str| fs::write(etc.path().join("opensm").join(name), text).unwrap();
    let start = || Settings::load(Default::default(), Some(etc.path().into()), store.clone());
    fs::create_dir(etc.path().join("opensm")).unwrap();
    put("opensm.conf", "qos TRUE\n");
    put("qos-policy.conf", &lustre_on(16));
    assert!(start().is_err());
    put("qos-policy.conf", &lustre_on(1));
    let good = start().unwrap().config();

    put("qos-policy.conf", &lustre_on(16));
    let restarted = start().unwrap();
    assert_eq!((restarted.config(), restarted.refused()[0].line()), (good, Some(3)));
    put("partitions.conf", "tenant=1 : 0x1=ful1 ;");
    assert!(start().is_err());
}

/// Its numbers are few, so that [`every_sl`] can try them all.
fn random_policy(random: &mut Rng, hosts: &[Host]) -> String {
    if random.u8(..6) == 0 {
        return "# none\n".into();
    }
    let mut text = String::from("port-groups\n");
    for (name, members) in ["partition: a", "node-type: SWITCH, SELF", "pkey: 2"].into_iter().enumerate() {
        let guid = hosts[random.usize(..hosts.len())].guid;
        text += &format!("port-group\nname: g{name}\nport-guid: {guid}\n{members}\nend-port-group\n");
    }
    text += "end-port-groups\nqos-levels\n";
    for sl in 0..6 {
        text += &format!("qos-level\nname: l{sl}\nsl: {sl}\nend-qos-level\n");
    }
    text += "end-qos-levels\nqos-match-rules\n";
    for _ in 0..random.u8(..5) {
        text += &format!("qos-match-rule\nqos-level-name: l{}\n", random.u8(..6));
        for key in ["source: g", "destination: g", "service-id: 1-", "qos-class: "] {
            if random.u8(..3) == 0 {
                text += &format!("{key}{}\n", random.u8(..3));
            }
        }
        text += if random.u8(..4) == 0 { "pkey: 0x7fff\nend-qos-match-rule\n" } else { "end-qos-match-rule\n" };
    }
    text + &format!("end-qos-match-rules\nqos-ulps\ndefault : {}\nend-qos-ulps\n", random.u8(..2))
}

/// The SL of every kind of query between every two end ports.
fn every_sl(master: &Process, host: &Host) -> Vec<u8> {
    let snapshot = master.daemon.snapshot();
    let routes = RouteIndex::new(snapshot.clone());
    let lids: Vec<_> = snapshot.fabric.end_ports().map(|(.., port)| port.info.lid).collect();
    let mut sls = Vec::new();
    for number in 0..4 * 4 * 2 {
        let some = |value: u16| value.checked_sub(1);
        let pkey = some(number / 16).map(|_| PKey::DEFAULT);
        let traffic = Traffic { service_id: some(number % 4).map(u64::from), qos_class: some(number / 4 % 4), pkey };
        for (&slid, &dlid) in lids.iter().flat_map(|slid| lids.iter().map(move |dlid| (slid, dlid))) {
            let packet = host.packet(traffic.request(slid, dlid));
            let no_aliases = AliasIndex::default();
            let reply =
                answer_immediately(&packet.mad, &Requester::of(&snapshot, &no_aliases, &packet).unwrap(), &routes);
            sls.push(reply.unwrap().attribute::<PathRecord>().sl);
        }
    }
    sls
}

fn foretold_sls(plan: &Plan) -> BTreeSet<(u8, u8)> {
    let changes = plan.changes.as_ref().unwrap().settings.iter().filter(|change| change.subject == Subject::PathSls);
    let sl = |text: &Option<String>| text.as_ref().unwrap().parse::<u8>().unwrap();
    changes.map(|change| (sl(&change.before), sl(&change.after))).collect()
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_lists_just_the_changes_of_sl_that_the_reload_makes() {
    let sim = Sim::new(&shape("leaf-spine:2"), 1);
    let mut files = Files::with_options("qos TRUE\n");
    let master = Process::start(&sim, 0, Mode::Manage, &files, Store::default()).await;
    let hosts = [Host::new(&sim, 0), Host::new(&sim, 1).trusted()];
    let mut before = every_sl(&master, &hosts[1]);
    let mut random = Rng::with_seed(1);
    let mut rounds_with_changes = 0;
    for round in 0..60 {
        // A group that names a partition changes with it, though the policy stays.
        if round % 3 == 2 {
            let [a, b] = [random.usize(..2), random.usize(..2)].map(|host| hosts[host].guid);
            files.partitions = format!("Default=0x7fff : ALL=full ;\na=1 : {a} ;\nb=2 : {b} ;\n");
            write(&master.etc, &files);
        } else {
            fs::write(master.etc.path().join("opensm/qos-policy.conf"), random_policy(&mut random, &hosts)).unwrap();
        }
        let plan = master.ask(Request::PlanReload).await.unwrap();
        master.daemon.answer(Request::Reload).await.unwrap();
        let after = every_sl(&master, &hosts[1]);
        let made: BTreeSet<_> = before.iter().copied().zip(after.iter().copied()).filter(|(a, b)| a != b).collect();
        assert_eq!(foretold_sls(&plan), made, "round {round}");
        assert!(plan.changes.unwrap().not_compared.is_empty());
        rounds_with_changes += usize::from(!made.is_empty());
        before = after;
    }
    assert!((20..60).contains(&rounds_with_changes), "{rounds_with_changes}");
}

#[tokio::test(start_paused = true)]
async fn a_watcher_tells_which_limits_of_paths_a_takeover_would_change() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let _master = Process::start(&sim, 0, Mode::Manage, &Files::with_options("qos TRUE\n"), Store::default()).await;
    let policy = tempfile::NamedTempFile::new().unwrap();
    for (limit, option, expected) in [
        ("", "", &[][..]),
        ("mtu-limit: 2\n", "", &[(Subject::Mtus, "the MTU")]),
        ("rate-limit: 3\n", "", &[(Subject::Other, "the rate")]),
        ("packet-life: 9\n", "", &[(Subject::Other, "the packet lifetime")]),
        ("", "max_rate_enum 7\n", &[(Subject::Other, "the rate")]),
    ] {
        let levels = format!("qos-levels\nqos-level\nname: DEFAULT\nsl: 0\n{limit}end-qos-level\nend-qos-levels\n");
        fs::write(policy.path(), levels).unwrap();
        let files = Files::with_options(&format!("qos TRUE\nqos_policy_file {}\n{option}", policy.path().display()));
        let changes =
            Process::start(&sim, 1, Mode::Watch, &files, Store::default()).await.plan().await.changes.unwrap();
        let of_paths =
            changes.settings.iter().filter_map(|it| Some((it.subject, it.setting.split_once(" of paths")?.0)));
        assert_eq!(of_paths.collect::<Vec<_>>(), expected, "{limit}{option}");
        let gap = changes.not_compared.iter().find(|gap| gap.subjects.contains(&Subject::PathSls)).unwrap();
        assert_eq!(gap.subjects, [Subject::PathSls, Subject::Mtus, Subject::Other]);
        assert_eq!(gap.reason.ends_with("of which 0 would stay"), !expected.is_empty(), "{}", gap.reason);
    }
}
