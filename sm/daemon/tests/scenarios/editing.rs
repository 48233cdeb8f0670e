//! `rsmctl partitions` on a real manager's files, under a folder that stands for /etc.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use mad_wire::{Mtu, PKey};
use serde::de::DeserializeOwned;
use simfabric::{Blueprint, Sim};
use sm_api::{Edit, Edited, File, Membership, Refusal, Request, Why};
use sm_daemon::{Daemon, Mode, Settings, Store};

use crate::lab::{shape, wait};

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
