//! `rsmctl partitions` on a real manager's files, under a folder that stands for /etc.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use mad_wire::{Mtu, PKey};
use serde::de::DeserializeOwned;
use simfabric::{Blueprint, Quirk, Sim};
use sm_api::{Edit, Edited, File, Membership, Refusal, Request, Why};
use sm_daemon::{Daemon, Mode, Settings, Store};

use crate::lab::{Lab, shape, wait};

async fn manage(blueprint: &Blueprint, etc: &Path) -> (Sim, Arc<Daemon>) {
    let sim = Sim::new(blueprint, 1);
    let settings = Settings::load(Default::default(), Some(etc.into()), Store::default()).unwrap();
    let daemon = Daemon::new(sim.attach(None, None).unwrap(), Mode::Manage, settings, Store::default());
    tokio::spawn(daemon.clone().run());
    wait(1.0).await;
    (sim, daemon)
}

async fn ask<T: DeserializeOwned>(daemon: &Arc<Daemon>, request: Request) -> Result<T, Refusal> {
    Ok(serde_json::from_str(daemon.answer(request).await?.get()).unwrap())
}

async fn add(daemon: &Arc<Daemon>, hosts: &str) -> Result<Edited, Refusal> {
    let name = "storage".into();
    let members = vec![hosts.into()];
    let mtu = Some(Mtu::B4096);
    let edit =
        Edit::Add { name, members, membership: Membership::Full, pkey: None, mtu, ipoib: true, exclusive: false };
    ask(daemon, Request::PartitionsEdit(edit)).await
}

#[tokio::test(start_paused = true)]
async fn a_sites_first_partition_makes_the_file_and_leaves_ib0_open() {
    let etc = tempfile::tempdir().unwrap();
    let (sim, daemon) = manage(&shape("fat-tree:4"), etc.path()).await;
    let path = etc.path().join("rsm/partitions.conf");
    let nothing = Edit::Remove { name: "storage".into(), members: Vec::new() };
    assert_eq!(ask::<Edited>(&daemon, Request::PartitionsEdit(nothing)).await.unwrap().file, None);
    assert!(add(&daemon, "nobody").await.is_err() && !path.exists());

    assert_eq!(add(&daemon, "node00004").await.unwrap().file.as_deref(), path.to_str());
    assert_eq!(sim.pkeys(sim.port("node00004").unwrap()), [PKey(0xffff), PKey(0x8001)]);

    let text = fs::read_to_string(&path).unwrap();
    fs::remove_file(&path).unwrap();
    assert!(
        add(&daemon, "node00005").await.is_err() && !path.exists(),
        "a lost file must not restart from the open default"
    );
    ask::<Edited>(&daemon, Request::PartitionsEdit(Edit::Apply(File { name: "backup".into(), text }))).await.unwrap();
    assert!(path.exists());
}

#[tokio::test(start_paused = true)]
async fn a_file_that_has_appeared_is_edited_and_not_hidden_behind_a_new_one() {
    let etc = tempfile::tempdir().unwrap();
    let (sim, daemon) = manage(&shape("fat-tree:4"), etc.path()).await;
    let path = etc.path().join("opensm/partitions.conf");
    fs::create_dir(etc.path().join("opensm")).unwrap();
    fs::write(&path, "Default=0x7fff : ALL=limited, SELF=full ;\n").unwrap();
    assert_eq!(add(&daemon, "node00004").await.unwrap().file.as_deref(), path.to_str());
    assert_eq!(sim.pkeys(sim.port("node00004").unwrap()), [PKey(0x7fff), PKey(0x8001)]);
}

#[tokio::test(start_paused = true)]
async fn a_host_that_would_stay_a_member_through_its_cable_is_not_reported_as_removed() {
    let etc = tempfile::tempdir().unwrap();
    let text = "[[partition]]\nname = 'Default'\npkey = 0x7fff\nfull = ['leaf00-00/1-2']\nlimited = ['ALL']\n\
                [[partition]]\nname = 'storage'\npkey = 1\nlimited = ['leaf00-00/1-2']\n";
    fs::create_dir(etc.path().join("rsm")).unwrap();
    fs::write(etc.path().join("rsm/rsm.toml"), text).unwrap();
    let (_sim, daemon) = manage(&shape("fat-tree:4"), etc.path()).await;
    for name in ["storage", "Default"] {
        let remove =
            |host: &str| Request::PartitionsEdit(Edit::Remove { name: name.into(), members: vec![host.into()] });
        let refusal = ask::<Edited>(&daemon, remove("node00001")).await.unwrap_err();
        assert!(format!("{refusal:?}").contains("would still hold node00001"), "{refusal:?}");
        assert_eq!(ask::<Edited>(&daemon, remove("node00002")).await.unwrap().file, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_whose_link_allows_only_2048_is_named_with_both_values() {
    let etc = tempfile::tempdir().unwrap();
    let mut blueprint = shape("fat-tree:4");
    let old = blueprint.nodes.iter_mut().find(|node| node.description.starts_with("node00005")).unwrap();
    old.device.mtu_cap = Mtu::B2048;
    let (_sim, daemon) = manage(&blueprint, etc.path()).await;
    let problems = add(&daemon, "node[00004-00006]").await.unwrap().preview.problems;
    assert_eq!(
        problems.iter().map(|problem| problem.message.as_str()).collect::<Vec<_>>(),
        [
            "node00005 mlx5_0/1 cannot join the groups of storage (0x0001): they need MTU 4096, and the link has MTU 2048"
        ]
    );
    let why: Why = ask(&daemon, Request::Why { from: "node00004".into(), to: "node00005".into() }).await.unwrap();
    assert!(!why.ipoib_blocked && why.reasons.iter().any(|reason| reason.contains("needs MTU 4096")), "{why:?}");
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_would_damage_undecoded_bytes_fails_no_other_edit_of_its_batch() {
    let etc = tempfile::tempdir().unwrap();
    fs::create_dir(etc.path().join("rsm")).unwrap();
    // Without 0x2, one line goes and the other changes, and both comments read alike.
    fs::write(etc.path().join("rsm/partitions.conf"), b"a=1 :\n  0x1,  # \xe9\n  0x2 ;  # \xe0\n").unwrap();
    let (sim, daemon) = manage(&shape("fat-tree:4"), etc.path()).await;
    let remove = || Request::PartitionsEdit(Edit::Remove { name: "a".into(), members: vec!["0x2".into()] });
    let hosts = ["node00004", "node00005", "node00006", "node00007"];
    // The first edit has its turn at once, and the others gather behind it.
    let (first, second, damaging, third, fourth) = tokio::join!(
        add(&daemon, hosts[0]),
        add(&daemon, hosts[1]),
        ask::<Edited>(&daemon, remove()),
        add(&daemon, hosts[2]),
        add(&daemon, hosts[3]),
    );
    assert!(format!("{:?}", damaging.unwrap_err()).contains("would damage"));
    for (edited, host) in [first, second, third, fourth].into_iter().zip(hosts) {
        edited.unwrap();
        assert!(sim.pkeys(sim.port(host).unwrap()).contains(&PKey(0x8002)), "{host}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_p_key_table_that_was_never_shown_is_not_taken_to_be_empty() {
    let sim = Sim::new(&shape("fat-tree:4"), 1);
    sim.add_quirk(sim.node("node00005").unwrap(), Quirk::RefusesPkeys);
    let lab = Lab::start(sim, Default::default());
    wait(5.0).await;
    let why = Request::Why { from: "node00004".into(), to: "node00005".into() };
    let refusal = ask::<Why>(&lab.daemon, why).await.unwrap_err();
    assert!(refusal.message.contains("node00005 mlx5_0/1: Get of its P_Key table"), "{refusal:?}");
}
