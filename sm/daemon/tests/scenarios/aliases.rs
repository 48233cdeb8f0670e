//! Alias GUIDs, asked for as the driver of a ConnectX-3 asks for those of its virtual functions.

use mad_wire::sa::{Components, GuidInfoRecord, JoinState, McMemberRecord, MultiPathRecord, PathRecord, ServiceRecord};
use mad_wire::smp::GuidInfo;
use mad_wire::{Attribute, Gid, Guid, Lid, Mad, Method, Status};
use simfabric::{Refusal, Sim};
use sm_api::Request;
use sm_config::{Config, Membership};
use sm_daemon::{Mode, Store};
use tempfile::TempDir;

use crate::host::{Host, broadcast, ports, tenants};
use crate::lab::{Lab, Manager, shape, wait};

const VF: Guid = Guid(0x0002_c900_00aa_0001);
const OTHER_VF: Guid = Guid(0x0002_c900_00aa_0002);
/// In a Set: the SA is to choose. In a reply: the entry is empty.
const NONE: Guid = Guid(0);

fn gid(guid: Guid) -> Gid {
    Gid::new(Gid::DEFAULT_PREFIX, guid)
}

/// Asks about one entry of the table of the port at `lid`, and gives that entry of the reply.
async fn ask_for(host: &Host, lid: Lid, method: Method, index: u8, guid: Guid) -> Result<Guid, Status> {
    let mut asked = GuidInfoRecord { lid, block: index / 8, ..Default::default() };
    asked.table.guids[usize::from(index % 8)] = guid;
    let entry = if method == Method::Get { Components::NONE } else { Components::bit(4 + index % 8) };
    let reply = host.ask(method, GuidInfoRecord::LID | GuidInfoRecord::BLOCK | entry, &asked).await?;
    wait(0.01).await;
    Ok(reply.table.guids[usize::from(index % 8)])
}

async fn set(host: &Host, index: u8, guid: Guid) -> Guid {
    ask_for(host, host.lid(), Method::Set, index, guid).await.unwrap()
}

async fn delete(host: &Host, index: u8) -> Result<Guid, Status> {
    ask_for(host, host.lid(), Method::Delete, index, NONE).await
}

/// The LID that a path to this GUID leads to.
async fn resolve(host: &Host, guid: Guid) -> Option<Lid> {
    let asked = PathRecord { sgid: host.gid(), dgid: gid(guid), ..PathRecord::default() };
    let path = host.ask(Method::Get, PathRecord::SGID | PathRecord::DGID, &asked).await.ok()?;
    assert_eq!(path.dgid, gid(guid));
    Some(path.dlid)
}

async fn change_membership(host: &Host, method: Method, guid: Guid) -> Result<Lid, Status> {
    let asked = McMemberRecord { port_gid: gid(guid), ..host.member(broadcast(0x7fff), JoinState::FULL) };
    Ok(host.ask(method, Components(0x10083), &asked).await?.mlid)
}

/// Hosts 1 and 2 are one tenant, and host 3 is another.
async fn with_tenants() -> (Lab, [Host; 3]) {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let hosts = Host::several(&sim, [1, 2, 3]);
    let [a, b, c] = [0, 1, 2].map(|at| (hosts[at].guid, Membership::Full));
    let lab = Lab::start(sim, tenants(&[&[a, b], &[c]]));
    wait(1.0).await;
    (lab, hosts)
}

#[tokio::test(start_paused = true)]
async fn an_alias_is_written_to_its_port_and_leads_there_until_it_is_deleted() {
    let mut config = Config::default();
    config.subnet.assigned_guid_byte = 0x42;
    let lab = Lab::up_with(shape("leaf-spine:4"), config).await;
    let [host, other] = Host::several(&lab.sim, [1, 5]);
    let chosen = Guid(0x0014_0542_0000_0001);
    assert_eq!([set(&host, 1, VF).await, set(&host, 9, NONE).await, set(&host, 9, NONE).await], [VF, chosen, chosen]);
    assert_eq!(lab.sim.alias_guids(host.port), [(1, VF), (9, chosen)]);
    assert_eq!(ask_for(&other, host.lid(), Method::Get, 9, NONE).await, Ok(chosen));
    assert_eq!(resolve(&other, VF).await, Some(host.lid()));

    assert_eq!(set(&host, 1, OTHER_VF).await, OTHER_VF);
    assert_eq!(delete(&host, 9).await, Ok(NONE));
    assert_eq!(lab.sim.alias_guids(host.port), [(1, OTHER_VF)]);
    assert_eq!([resolve(&other, VF).await, resolve(&other, chosen).await], [None; 2]);
    assert_eq!([set(&other, 1, NONE).await, set(&host, 9, NONE).await], [Guid(chosen.0 + 1), chosen]);
    lab.assert_sound();
}

#[tokio::test(start_paused = true)]
async fn a_request_outside_the_table_is_refused() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let host = Host::new(&lab.sim, 1);
    assert_eq!(ask_for(&host, host.lid(), Method::Set, 0, VF).await, Err(Status::REQUEST_INVALID));
    assert_eq!(delete(&host, 0).await, Err(Status::REQUEST_INVALID));
    assert_eq!(ask_for(&host, Lid(999), Method::Set, 1, VF).await, Err(Status::NO_RECORDS));
    for block in [4, 32, 255] {
        let asked = GuidInfoRecord { lid: host.lid(), block, ..Default::default() };
        assert_eq!(host.ask(Method::Set, Components(0xff3), &asked).await, Err(Status::NO_RECORDS));
        assert_eq!(host.ask(Method::Set, Components(0xff1), &asked).await, Err(Status::INSUFFICIENT_COMPONENTS));
    }
    assert_eq!(lab.sim.stats().of::<GuidInfo>().sets, 0);
}

#[tokio::test(start_paused = true)]
async fn each_alias_is_a_member_of_its_own() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let [host, sender] = Host::several(&lab.sim, [1, 5]);
    assert_eq!(change_membership(&host, Method::Set, VF).await, Err(Status::REQUEST_INVALID));
    set(&host, 1, VF).await;
    set(&host, 2, OTHER_VF).await;
    let mlid = sender.join_broadcast(0x7fff).await.unwrap().mlid;
    for guid in [VF, OTHER_VF, host.guid] {
        assert_eq!(change_membership(&host, Method::Set, guid).await, Ok(mlid));
    }
    assert_eq!(delete(&host, 1).await, Err(Status::DENIED));
    for guid in [VF, host.guid] {
        change_membership(&host, Method::Delete, guid).await.unwrap();
    }
    wait(0.1).await;
    assert_eq!(sender.reaches(mlid), ports([&host]));
    assert_eq!(delete(&host, 1).await, Ok(NONE));

    // Its index is given to another virtual machine.
    let service = ServiceRecord { id: 1, gid: gid(OTHER_VF), ..Default::default() };
    host.ask(Method::Set, ServiceRecord::SERVICE_ID | ServiceRecord::GID, &service).await.unwrap();
    lab.sim.flap(lab.port("node00007"));
    wait(1.0).await;
    assert_eq!((sender.all::<ServiceRecord>().await.len(), sender.reaches(mlid)), (1, ports([&host])));
    set(&host, 2, VF).await;
    wait(0.1).await;
    assert_eq!((sender.all::<ServiceRecord>().await.len(), sender.reaches(mlid)), (0, vec![]));
}

#[tokio::test(start_paused = true)]
async fn no_port_takes_a_guid_that_is_in_use_or_changes_another_ports_table() {
    let (lab, [owner, friend, stranger]) = with_tenants().await;
    set(&owner, 1, VF).await;
    let away = lab.port("node00006");
    lab.sim.power_off(away.node);
    wait(1.0).await;
    for guid in [VF, owner.guid, owner.port.node, lab.node("leaf001"), lab.sim.port_guid(away)] {
        assert_eq!([set(&friend, 1, guid).await, set(&stranger, 1, guid).await], [NONE; 2], "{guid}");
    }
    assert_eq!(set(&owner, 2, VF).await, NONE);
    assert!(lab.events("alias_refused")[0].ends_with(&format!("may not have the alias GUID {VF}, which is taken")));

    for method in [Method::Set, Method::Delete] {
        assert_eq!(ask_for(&friend, owner.lid(), method, 1, OTHER_VF).await, Err(Status::DENIED));
        assert_eq!(ask_for(&stranger, owner.lid(), method, 1, OTHER_VF).await, Err(Status::NO_RECORDS));
    }
    assert_eq!([resolve(&friend, VF).await, resolve(&stranger, VF).await], [Some(owner.lid()), None]);
    assert_eq!(ask_for(&stranger.trusted(), owner.lid(), Method::Set, 2, OTHER_VF).await, Ok(OTHER_VF));
    assert_eq!(lab.sim.alias_guids(owner.port), [(1, VF), (2, OTHER_VF)]);
}

#[tokio::test(start_paused = true)]
async fn an_alias_out_of_use_moves_within_its_tenant_and_no_further() {
    let (mut lab, [owner, friend, stranger]) = with_tenants().await;
    set(&owner, 1, VF).await;
    set(&owner, 2, OTHER_VF).await;
    delete(&owner, 2).await.unwrap();
    lab.sim.power_off(owner.port.node);
    wait(1.0).await;
    lab.restart(Config::clone(&lab.daemon.config()));
    wait(1.0).await;
    assert_eq!([set(&stranger, 1, VF).await, set(&stranger, 2, OTHER_VF).await], [NONE; 2]);
    assert!(lab.events("alias_refused")[0].ends_with("which is kept for another tenant"));
    assert_eq!(resolve(&friend, VF).await, None);
    assert_eq!(set(&friend, 5, VF).await, VF);
    assert_eq!(set(&stranger.trusted(), 1, OTHER_VF).await, OTHER_VF);
}

#[tokio::test(start_paused = true)]
async fn a_host_that_reboots_gets_the_same_guids_again() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let [host, other] = Host::several(&lab.sim, [1, 5]);
    let chosen = set(&host, 1, NONE).await;
    lab.sim.reboot(host.port.node);
    wait(1.0).await;
    assert_eq!(resolve(&other, chosen).await, None);
    let host = Host::new(&lab.sim, 1);
    assert_ne!(set(&other, 1, NONE).await, chosen);
    assert_eq!((set(&host, 1, NONE).await, lab.sim.alias_guids(host.port)), (chosen, vec![(1, chosen)]));
}

#[tokio::test(start_paused = true)]
async fn a_new_device_keeps_its_own_guid_from_an_alias() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let [host, other, late] = Host::several(&sim, [1, 5, 7]);
    sim.cut(late.port);
    let lab = Lab::start(sim, Config::default());
    wait(1.0).await;
    assert_eq!(set(&host, 1, late.guid).await, late.guid);
    change_membership(&host, Method::Set, late.guid).await.unwrap();
    lab.sim.mend(late.port);
    wait(1.0).await;
    assert_eq!((resolve(&other, late.guid).await, lab.sim.alias_guids(host.port)), (Some(late.lid()), vec![]));
    assert_eq!(lab.daemon.sa_stats().memberships, 0);
}

#[tokio::test(start_paused = true)]
async fn aliases_and_their_groups_outlast_a_failover_with_no_help_from_the_hosts() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let standby = Manager::start(&lab.sim, Some("node00007"), Mode::Manage, Config::default(), Store::default());
    wait(5.0).await;
    let [host, other] = Host::several(&lab.sim, [1, 5]);
    let chosen = set(&host, 1, NONE).await;
    let mlid = change_membership(&host, Method::Set, chosen).await.unwrap();
    other.join_broadcast(0x7fff).await.unwrap();
    wait(2.0).await;
    let (master, successor) = if lab.daemon.sa_stats().groups > 0 { (&*lab, &standby) } else { (&standby, &*lab) };
    master.kill();
    wait(60.0).await;
    assert!(successor.is_up());
    assert_eq!((resolve(&other, chosen).await, other.reaches(mlid)), (Some(host.lid()), ports([&host])));
    assert_eq!([set(&other, 1, chosen).await, set(&other, 1, NONE).await], [NONE, Guid(chosen.0 + 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_saved_alias_that_moved_under_another_manager_is_given_up() {
    let mut lab = Lab::up(shape("leaf-spine:4")).await;
    let [first, second] = Host::several(&lab.sim, [1, 5]);
    set(&first, 1, VF).await;
    wait(1.0).await;
    let saved = lab.kill();
    lab.manager = Manager::start(&lab.sim, None, Mode::Manage, Config::default(), Store::default());
    wait(1.0).await;
    assert_eq!(ask_for(&second, first.lid(), Method::Get, 1, NONE).await, Ok(VF));
    delete(&first, 1).await.unwrap();
    assert_eq!(set(&second, 1, VF).await, VF);

    lab.kill();
    lab.manager = Manager::start(&lab.sim, None, Mode::Manage, Config::default(), saved);
    wait(1.0).await;
    assert_eq!((set(&second, 1, VF).await, resolve(&first, VF).await), (VF, Some(second.lid())));
    assert_eq!(lab.sim.alias_guids(first.port), []);
}

#[tokio::test(start_paused = true)]
async fn a_port_that_is_silent_is_tried_again_and_one_that_refuses_is_reported() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let [silent, refusing, sound] = Host::several(&lab.sim, [1, 2, 3]);
    lab.sim.set_sma_dead(silent.port.node, true);
    lab.sim.refuse_sets(refusing.port.node, Refusal::Attribute(GuidInfo::ID));
    for host in [&silent, &refusing, &sound] {
        set(host, 1, NONE).await;
    }
    let written = || [&silent, &refusing, &sound].map(|host| lab.sim.alias_guids(host.port).len());
    assert_eq!(written(), [0, 0, 1]);
    wait(3.0).await;
    lab.sim.set_sma_dead(silent.port.node, false);
    wait(5.0).await;
    assert_eq!(written(), [1, 0, 1]);

    let doctor = async || lab.daemon.answer(Request::Doctor { cabling: false }).await.unwrap().get().to_owned();
    assert!(doctor().await.contains("1 port did not take alias GUIDs, such as node00002"));
    assert_eq!(lab.events("alias_refused").len(), 1);
    lab.sim.refuse_sets(refusing.port.node, Refusal::None);
    set(&refusing, 1, NONE).await;
    assert_eq!((written(), doctor().await.contains("alias GUIDs")), ([1; 3], false));
}

/// Restarts the manager with this registry.json.
async fn restart_with(lab: &mut Lab, registry: &[u8]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("registry.json"), registry).unwrap();
    lab.kill();
    lab.manager = Manager::start(&lab.sim, None, Mode::Manage, Config::default(), Store::open(folder.path().into()));
    wait(2.0).await;
    folder
}

#[tokio::test(start_paused = true)]
async fn the_sample_of_saved_aliases_opens_whole() {
    let mut lab = Lab::up(shape("leaf-spine:4")).await;
    let host = Host::new(&lab.sim, 3);
    let _folder = restart_with(&mut lab, include_bytes!("../state-v1/registry-with-aliases.json")).await;
    assert_eq!(lab.sim.alias_guids(host.port), [(1, VF)]);
    assert_eq!(change_membership(&host, Method::Delete, VF).await, Ok(Lid(0xc000)));
    assert_eq!(set(&host, 2, NONE).await, Guid(0x0014_0500_0000_0007));
}

#[tokio::test(start_paused = true)]
async fn a_port_gets_its_first_aliases_however_many_the_others_have() {
    let mut lab = Lab::up(shape("leaf-spine:4")).await;
    let host = Host::new(&lab.sim, 3);
    let reservations = |port: usize| {
        let all = (1..=128).map(|index| format!(r#"[{index},"{}",null]"#, Guid((port << 8 | index) as u64)));
        let port = Guid((port << 8) as u64);
        let all = all.collect::<Vec<_>>().join(",");
        format!(r#"{{"port":"{port}","pkeys":[],"written":false,"in_use":[],"reserved":[{all}]}}"#)
    };
    let ports = (1..=262_144 / 128).map(reservations).collect::<Vec<_>>().join(",");
    let full =
        format!(r#"{{"version":1,"data":{{"groups":[],"services":[],"subscriptions":[],"aliases":[{ports}]}}}}"#);
    let _folder = restart_with(&mut lab, full.as_bytes()).await;
    let mut granted = Vec::new();
    for index in 1..=9 {
        granted.push(set(&host, index, NONE).await != NONE);
    }
    assert_eq!(granted, [true, true, true, true, true, true, true, true, false]);
    assert_eq!(lab.events("alias_refused").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_multi_path_request_takes_an_alias_for_an_end() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let [host, other] = Host::several(&lab.sim, [1, 5]);
    set(&host, 1, VF).await;
    let asked = MultiPathRecord { sources: 1, targets: 1, ..Default::default() };
    let mut mad = Mad::sa_request(Method::GetMulti, MultiPathRecord::COUNTS, &asked);
    mad.put(80 * 8, 128, other.gid());
    mad.put(96 * 8, 128, gid(VF));
    let paths: Vec<PathRecord> = other.send(mad).await.unwrap().records().collect();
    assert_eq!(paths.iter().map(|path| (path.dgid, path.dlid)).collect::<Vec<_>>(), [(gid(VF), host.lid())]);
}
