//! A preview equals what the takeover, the reload or the drain then does, as the simulator shows it.
//!
//! RSM_PREVIEW_SEEDS=1000 tries more fabrics.

mod devices;
mod multicast;
pub mod process;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::Duration;

use fastrand::Rng;
use mad_wire::smp::{PKeyBlock, SlToVl, SmState};
use mad_wire::{Attribute, Lid};
use simfabric::{PortRef, Quirk, Sim};
use sm_api::{Changes, Plan, RefusalKind, Request, Subject};
use sm_daemon::{Command, Mode, PortAction, Store};

use self::devices::{Devices, Difference};
use self::process::{Files, Process, write};
use crate::lab::{id, shape, tampered, wait};

/// In seconds. By then a master has finished improving its routes.
const TIME_TO_IMPROVE: f64 = 20.0;

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("RSM_PREVIEW_SEEDS").map_or(24, |count| count.parse().unwrap())
}

fn hosts(sim: &Sim) -> Vec<PortRef> {
    sim.hosts().into_iter().map(|node| PortRef::new(node, 1)).collect()
}

fn random_fabric(random: &mut Rng) -> Sim {
    let spec = match random.u8(..5) {
        0 => "fat-tree:4".into(),
        1 => "leaf-spine:6".into(),
        2 => format!("ring:{}", random.u8(3..7)),
        _ => format!("random:{}:{}", random.u8(3..9), random.u16(..)),
    };
    Sim::new(&shape(&spec), random.u64(..))
}

/// One end of each cable between two switches.
fn trunks(sim: &Sim) -> Vec<PortRef> {
    let switches = sim.switches();
    let cables = sim.cables().into_iter().filter(|cable| cable.ends.iter().all(|end| switches.contains(&end.node)));
    cables.map(|cable| cable.ends[0]).collect()
}

/// Half of the time, cuts a cable that the fabric can do without.
fn perhaps_cut(sim: &Sim, random: &mut Rng) {
    let is_up = |end: &PortRef| sim.port_info(*end).state.is_up();
    let mut cables: Vec<PortRef> = trunks(sim).into_iter().filter(is_up).collect();
    let cut = cables.swap_remove(random.usize(..cables.len()));
    let mut reached = BTreeSet::from([cut.node]);
    for _ in 0..cables.len() {
        for &end in &cables {
            let nodes = [end.node, sim.peer(end).unwrap().node];
            if nodes.iter().any(|node| reached.contains(node)) {
                reached.extend(nodes);
            }
        }
    }
    if reached.len() == sim.switches().len() && random.bool() {
        sim.cut(cut);
    }
}

/// What a preview says that the ports would be given at once.
fn foretold(changes: &Changes) -> BTreeSet<Difference> {
    let at = |port: &sm_api::Port| PortRef { node: port.guid, port: port.port };
    let mut all = BTreeSet::new();
    for lid in &changes.lids {
        all.insert((at(&lid.port), "LID".into(), Some((lid.before.to_string(), lid.after.to_string()))));
    }
    for keys in &changes.pkeys {
        all.insert((
            at(&keys.port),
            "P_Keys".into(),
            Some((format!("{:?}", keys.before), format!("{:?}", keys.after))),
        ));
    }
    for change in changes.settings.iter().filter(|change| !change.setting.ends_with("when the link next comes up")) {
        let values = change.before.clone().zip(change.after.clone());
        all.extend(change.ports.iter().map(|port| (at(port), change.setting.clone(), values.clone())));
    }
    all
}

/// `before` was read when the preview was made. It gives the names of the settings that have changed.
async fn assert_came_true(plan: &Plan, before: &Devices, sim: &Sim, case: &str) -> BTreeSet<String> {
    let after = Devices::read(sim);
    let changes = plan.changes.as_ref().unwrap();
    assert_eq!(sim.check(), Ok(()), "{case}");
    assert!(!is_any_unknown(changes, &Subject::OF_DEVICES), "{case}: {:?}", changes.not_compared);
    assert_eq!(plan.routes_moved, Some(before.routes_moved(&after)), "{case}");
    assert_eq!(plan.routes, after.routes.len(), "{case}");
    // A block above the old LinearFDBTop is written even if it stays empty.
    let is_top_kept = !changes.settings.iter().any(|change| change.setting == "LinearFDBTop");
    let blocks = before.blocks_changed(&after);
    assert!(plan.blocks_written == blocks || plan.blocks_written > blocks && !is_top_kept, "{case}: {blocks} {plan:?}");

    let said = foretold(changes);
    let done = before.differences(&after);
    let untold: Vec<_> = done.difference(&said).take(5).collect();
    let untrue: Vec<_> = said.difference(&done).take(5).collect();
    assert!(untold.is_empty() && untrue.is_empty(), "{case}\nnot foretold: {untold:?}\nnot done: {untrue:?}");

    wait(TIME_TO_IMPROVE).await;
    assert_eq!(plan.routes_improved_later, after.blocks_changed(&Devices::read(sim)) > 0, "{case}");
    done.into_iter().map(|(_, name, _)| name).collect()
}

#[track_caller]
fn assert_groups_came_true(plan: &Plan, before: &BTreeMap<String, String>, master: &Process, case: &str) {
    let mut expected = before.clone();
    for change in &plan.changes.as_ref().unwrap().settings {
        if let Some(value) = expected.get_mut(&change.setting) {
            assert_eq!(Some(&*value), change.before.as_ref(), "{case}");
            *value = change.after.clone().unwrap();
        }
    }
    assert_eq!(master.groups(), expected, "{case}");
}

/// Apart from the paths, of which a takeover never has more than a sample.
fn is_any_unknown(changes: &Changes, subjects: &[Subject]) -> bool {
    let gaps = changes.not_compared.iter().filter(|gap| !gap.subjects.contains(&Subject::PathSls));
    gaps.flat_map(|gap| &gap.subjects).any(|subject| subjects.contains(subject))
}

async fn drain(master: &Process, port: PortRef) -> Result<sm_daemon::Done, sm_daemon::CommandError> {
    master.daemon.command(Command::Port { port: id(port), action: PortAction::Drain, force: true }).await
}

/// A master with a random configuration, which may have routed round a cut and a drain.
async fn lived_in(sim: &Sim, random: &mut Rng) -> (Process, Files) {
    let files = Files::random(random, sim);
    let master = Process::start(sim, 0, Mode::Manage, &files, Store::default()).await;
    perhaps_cut(sim, random);
    wait(1.0).await;
    if random.u8(..3) == 0 {
        drain(&master, random.choice(trunks(sim)).unwrap()).await.unwrap();
    }
    wait(TIME_TO_IMPROVE).await;
    (master, files)
}

#[tokio::test(start_paused = true)]
async fn a_watcher_foretells_what_a_new_master_does() {
    let mut tables_refused = 0;
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let sim = random_fabric(random);
        let (old, old_files) = lived_in(&sim, random).await;
        let mut files = Files::random(random, &sim);
        // Its MADs follow the forwarding tables, which are damaged below, so that a watcher could not read it.
        files.options = files.options.replace("congestion_control TRUE", "");
        let case = format!("seed {seed}, from {old_files:?} to {files:?}");
        // It is either a restart with the saved LIDs and drains, or another host's first start.
        let (host, store) = if random.bool() { (0, old.daemon.store.clone()) } else { (1, Store::default()) };
        drop(old);
        perhaps_cut(&sim, random);
        if seed % 4 == 0 {
            // Two switches send one host's packets back and forth.
            let trunk = trunks(&sim).into_iter().find(|&end| sim.port_info(end).state.is_up()).unwrap();
            for end in [trunk, sim.peer(trunk).unwrap()] {
                sim.set_lft_entry(end.node, sim.lid(hosts(&sim)[1]), end.port);
            }
        }

        let before = Devices::read(&sim);
        let plan = Process::start(&sim, host, Mode::Watch, &files, store.clone()).await.plan().await;
        assert_eq!(before.differences(&Devices::read(&sim)), BTreeSet::new(), "{case}");
        let _new = Process::start(&sim, host, Mode::Manage, &files, store).await;
        assert_came_true(&plan, &before, &sim, &case).await;
        tables_refused += usize::from(plan.takeover.unwrap().tables_refused.is_some());
    }
    assert!(tables_refused > 0);
}

#[tokio::test(start_paused = true)]
async fn a_standby_foretells_its_takeover() {
    for seed in seeds() {
        let random = &mut Rng::with_seed(1 << 32 | seed);
        let sim = random_fabric(random);
        let (old, old_files) = lived_in(&sim, random).await;
        let files = Files::random(random, &sim);
        let case = format!("seed {seed}, from {old_files:?} to {files:?}");
        let priority = Files { options: format!("{}sm_priority 15\n", old_files.options), ..old_files };
        write(&old.etc, &priority);
        old.daemon.reload().await.unwrap();
        let standby = Process::start(&sim, 1, Mode::Manage, &files, Store::default()).await;

        let before = Devices::read(&sim);
        let groups = old.groups();
        let plan = standby.plan().await;
        drop(old);
        for _ in 0..30 {
            if standby.daemon.state() != SmState::Master {
                wait(0.5).await;
            }
        }
        wait(1.0).await;
        assert_came_true(&plan, &before, &sim, &case).await;
        assert_groups_came_true(&plan, &groups, &standby, &case);
    }
}

#[tokio::test(start_paused = true)]
async fn a_takeover_that_is_under_way_gives_no_preview() {
    let sim = Sim::new(&shape("fat-tree:4"), 1);
    let old = Process::start(&sim, 0, Mode::Manage, &Files::with_options("sm_priority 15\n"), Store::default()).await;
    let standby = Process::start(&sim, 1, Mode::Manage, &Files::with_options("lmc 1\n"), Store::default()).await;
    sim.set_delay(None, Duration::from_millis(2)..=Duration::from_millis(2));
    drop(old);
    for _ in 0..30_000 {
        if standby.daemon.state() != SmState::Master {
            wait(0.001).await;
        }
    }
    assert_eq!(standby.ask(Request::PlanReload).await.err().map(|refusal| refusal.kind), Some(RefusalKind::Busy));

    wait(5.0).await;
    assert_eq!(standby.ask(Request::PlanReload).await.unwrap().routes_moved, Some(0));
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_foretells_the_reload() {
    let mut changed = BTreeSet::new();
    for seed in seeds() {
        let random = &mut Rng::with_seed(2 << 32 | seed);
        let sim = random_fabric(random);
        let (master, old_files) = lived_in(&sim, random).await;
        let mut files = Files::random(random, &sim);
        if seed % 4 == 0 {
            files.options += "m_key 0x5ec2e7\n";
        }
        let case = format!("seed {seed}, from {old_files:?} to {files:?}");
        write(&master.etc, &files);

        let before = Devices::read(&sim);
        let groups = master.groups();
        let plan = master.ask(Request::PlanReload).await.unwrap();
        wait(1.0).await;
        assert_eq!(before.differences(&Devices::read(&sim)), BTreeSet::new(), "{case}");
        let json = serde_json::to_string(&plan).unwrap();
        assert!(!json.contains("5ec2e7") && !json.contains(&0x5ec2e7.to_string()), "{case}");
        master.daemon.reload().await.unwrap();
        wait(2.0).await;
        changed.extend(assert_came_true(&plan, &before, &sim, &case).await);
        assert_groups_came_true(&plan, &groups, &master, &case);
    }
    for name in
        ["LID", "LMC", "P_Keys", "GIDPrefix", "MasterSMSL", "NeighborMTU", "the SL-to-VL or VL arbitration tables"]
    {
        assert!(changed.contains(name), "no seed changes {name}");
    }
    for name in ["LinkWidthEnabled", "LinkSpeedExtEnabled", "the setting for FDR10", "congestion control"] {
        assert!(changed.contains(name), "no seed changes {name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_foretells_the_drain() {
    for seed in seeds() {
        let random = &mut Rng::with_seed(3 << 32 | seed);
        let sim = random_fabric(random);
        let (master, files) = lived_in(&sim, random).await;
        // Later drains often meet a cable that has become the only way.
        for _ in 0..3 {
            let port = random.choice(trunks(&sim)).unwrap();
            let case = format!("seed {seed}, {port:?}, with {files:?}");
            let before = Devices::read(&sim);
            let request = Request::PlanDrain { port: format!("{}/{}", port.node, port.port), force: true };
            let plan = master.ask(request).await.unwrap();
            drain(&master, port).await.unwrap();
            wait(1.0).await;
            let is_used =
                [port, sim.peer(port).unwrap_or(port)].iter().any(|end| sim.lft(end.node).contains(&end.port));
            assert_eq!(plan.drain.as_ref().unwrap().still_used, is_used, "{case}");
            assert_came_true(&plan, &before, &sim, &case).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_foretells_the_drain_of_a_switch_or_a_range_and_its_refusal() {
    for seed in seeds() {
        let random = &mut Rng::with_seed(4 << 32 | seed);
        let sim = random_fabric(random);
        let (master, files) = lived_in(&sim, random).await;
        for ports in ["", "/1-2"] {
            let target = format!("{}{ports}", random.choice(trunks(&sim)).unwrap().node);
            let case = format!("seed {seed}, {target}, with {files:?}");
            let before = Devices::read(&sim);
            for force in [false, true] {
                let plan = master.ask(Request::PlanDrain { port: target.clone(), force }).await;
                let done = master.daemon.answer(Request::Drain { target: target.clone(), reason: None, force }).await;
                assert_eq!(plan.as_ref().err(), done.as_ref().err(), "{case}");
                if let Ok(plan) = plan {
                    wait(1.0).await;
                    assert_came_true(&plan, &before, &sim, &case).await;
                    break;
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_could_not_be_read_is_listed() {
    let sim = Sim::new(&shape("fat-tree:4"), 1);
    let files = Files::with_options("qos TRUE\n");
    let _master = Process::start(&sim, 0, Mode::Manage, &files, Store::default()).await;
    let preview_without = async |unanswered: u16| {
        let wire = tampered(sim.attach(Some("node00001"), None).unwrap(), move |mad| mad.attribute_id() != unanswered);
        let watcher = Process::start_on(wire, Mode::Watch, &files, Store::default()).await;
        wait(120.0).await;
        watcher.plan().await.changes.unwrap()
    };
    assert!(!is_any_unknown(&preview_without(0).await, &Subject::OF_DEVICES));
    assert!(is_any_unknown(&preview_without(PKeyBlock::ID).await, &[Subject::Pkeys]));
    assert!(is_any_unknown(&preview_without(SlToVl::ID).await, &[Subject::Sls]));

    sim.add_quirk(sim.node("leaf01-00").unwrap(), Quirk::UnreadableLft);
    let changes = preview_without(0).await;
    assert!(is_any_unknown(&changes, &[Subject::Routes]) && !is_any_unknown(&changes, &[Subject::Lids]));
    sim.set_sma_dead(sim.node("node00009").unwrap(), true);
    assert!(is_any_unknown(&preview_without(0).await, &[Subject::Lids]));
}

#[tokio::test(start_paused = true)]
async fn congestion_control_that_cannot_be_read_is_listed_and_nothing_else_with_it() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let files = Files::with_options("congestion_control TRUE\ncc_cct 0:0,0:4\n");
    let _master = Process::start(&sim, 0, Mode::Manage, &files, Store::default()).await;
    sim.set_cc_key(hosts(&sim)[3], mad_wire::Key(7));
    let changes = Process::start(&sim, 1, Mode::Watch, &files, Store::default()).await.plan().await.changes.unwrap();
    let gaps: Vec<_> = changes.not_compared.iter().filter(|gap| !gap.ports.is_empty()).collect();
    let gaps: Vec<_> = gaps.iter().map(|gap| (gap.reason.as_str(), gap.ports.len())).collect();
    assert_eq!(gaps, [("congestion control, which could not be read", 1)]);
    assert!(changes.settings.iter().all(|change| change.setting != "congestion control"));
}

#[tokio::test(start_paused = true)]
async fn a_watcher_follows_the_saved_lids_and_drains_and_leaves_their_folder_alone() {
    let sim = Sim::new(&shape("fat-tree:4"), 1);
    let files = Files::with_options("");
    let folder = tempfile::tempdir().unwrap();
    drop(Process::start(&sim, 0, Mode::Manage, &files, Store::default()).await);
    let host = hosts(&sim)[5];
    let trunk = trunks(&sim)[0];
    sim.reboot(host.node);
    let lids = serde_json::json!({ "version": 1, "data": { sim.port_guid(host).to_string(): 60 } });
    let routing = serde_json::json!({ "version": 1, "data": { "engines": "", "drained": [id(trunk)] } });
    fs::write(folder.path().join("lids.json"), lids.to_string()).unwrap();
    fs::write(folder.path().join("routing.json"), routing.to_string()).unwrap();

    let plan = Process::start(&sim, 0, Mode::Watch, &files, Store::copy_of(folder.path())).await.plan().await;
    assert!(plan.routes_moved > Some(0));
    assert_eq!(plan.changes.unwrap().lids.iter().map(|change| change.after).collect::<Vec<_>>(), [Lid(60)]);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);

    fs::create_dir(folder.path().join("m-keys.json")).unwrap();
    let plan = Process::start(&sim, 0, Mode::Watch, &files, Store::copy_of(folder.path())).await.plan().await;
    assert!(is_any_unknown(&plan.changes.unwrap(), &[Subject::Routes]));
}

#[tokio::test(start_paused = true)]
async fn vls_that_wait_for_the_link_to_come_up_again_are_foretold() {
    let sim = Sim::new(&shape("fat-tree:4"), 1);
    let master = Process::start(&sim, 0, Mode::Manage, &Files::with_options(""), Store::default()).await;
    write(&master.etc, &Files::with_options("max_op_vls 2\n"));
    let settings = master.ask(Request::PlanReload).await.unwrap().changes.unwrap().settings;
    assert_eq!((settings[0].subject, settings[0].after.as_deref()), (Subject::Vls, Some("VL0-1")));
    assert_eq!(settings[0].ports.len(), 2 * sim.cables().len());

    master.daemon.reload().await.unwrap();
    let trunk = trunks(&sim)[0];
    sim.flap(trunk);
    wait(5.0).await;
    assert_eq!(sim.port_info(trunk).operational_vls, 2);
}
