//! One policy for all managers, through takeovers, changed files and splits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use mad_wire::smp::PKeyBlock;
use mad_wire::smp::SmState::{Master, Standby};
use mad_wire::{Attribute, Mad};
use simfabric::Refusal;
use sm_api::{Edit, Edited, File, Partitions, Preview, Request, Way};
use sm_daemon::{Command, Mode, Store};

use crate::lab::{Manager, tampered, wait, with_partitions};
use crate::site::{A, B, C, GPU07, GPU08, Site};

#[tokio::test(start_paused = true)]
async fn a_move_outlasts_a_handover_a_failover_and_the_old_masters_return() {
    let site = Site::new();
    let (mut first, mut second) = site.pair().await;
    let edited = first.edit("move b a gpu07").await;
    assert!(edited.held && edited.standbys[0].has_policy && second.read() == first.read(), "{edited:?}");
    let was_back = site.watch(GPU07[0], &[B]);
    first.daemon.command(Command::Handover).await.unwrap();
    wait(3.0).await;
    second.die().await;
    assert_eq!((first.state(), site.tenants(GPU07[0])), (Master, vec![A]));
    second.start().await;
    first.die().await;
    let edited = second.edit("move a c gpu07").await;
    assert!(!edited.standbys[0].has_policy && edited.message.contains("not on node00000"), "{edited:?}");
    let was_back_again = site.watch(GPU07[0], &[A]);
    first.start().await;
    assert_eq!((first.state(), site.tenants(GPU07[0]), first.kinds().await), (Master, vec![C], vec![]));
    assert!(!was_back.has_happened() && !was_back_again.has_happened());
    assert_eq!((first.history().await, first.read()), (second.history().await, second.read()));
    assert!(first.events("partitions").iter().any(|event| event.contains("change 3, an edit on the manager")));
}

#[tokio::test(start_paused = true)]
async fn a_master_that_returns_alone_leaves_the_ports_as_they_are_until_it_can_ask() {
    let site = Site::new();
    let (mut first, mut second) = site.pair().await;
    first.die().await;
    second.edit("move b a gpu07").await;
    second.die().await;
    let was_back = site.watch(GPU07[0], &[B]);
    for _ in 0..2 {
        first.start().await;
        assert!(first.is_up() && first.kinds().await == ["policy_in_doubt"], "{:?}", first.findings().await);
    }
    assert!(first.reload().await.contains("the P_Keys of 2 ports stay as they are"));
    assert!(first.try_edit("add c node00003").await.is_err());
    second.start().await;
    assert_eq!((site.tenants(GPU07[0]), first.kinds().await, was_back.has_happened()), (vec![A], vec![], false));
}

#[tokio::test(start_paused = true)]
async fn applying_a_file_ends_a_doubt() {
    let site = Site::new();
    let (mut first, mut second) = site.pair().await;
    first.die().await;
    second.edit("move b a gpu07").await;
    second.die().await;
    first.start().await;
    let edited = first.edit(&format!("apply {}", first.file().display())).await;
    assert_eq!((edited.preview.partitions.len(), site.tenants(GPU07[0]), first.kinds().await), (2, vec![B], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_new_manager_with_an_old_file_takes_the_policy_in_force_and_keeps_a_copy_of_its_own() {
    let site = Site::new();
    let first = site.manager("node00000", 1).await;
    first.edit("move b a gpu07").await;
    let was_back = site.watch(GPU07[0], &[B]);
    let mut second = site.sm_host("node00015", 9);
    let own = site.policy([&[], &GPU07, &GPU08]);
    second.write(&own);
    second.start().await;
    assert_eq!((second.state(), second.read(), was_back.has_happened()), (Master, first.read(), false));
    assert_eq!(std::fs::read_to_string(second.file().with_added_extension("replaced")).unwrap(), own);
}

#[tokio::test(start_paused = true)]
async fn an_old_copy_on_a_standby_never_wins_and_a_new_file_there_does() {
    let site = Site::new();
    let (first, mut second) = site.pair().await;
    first.edit("move b a gpu07").await;
    let was_back = site.watch(GPU07[0], &[B]);
    second.write(&site.first_policy());
    assert!(second.reload().await.contains("earlier ones, and are not used"));
    second.write(&format!("# From the image\n{}", site.first_policy()));
    second.restart().await;
    assert_eq!((second.read(), was_back.has_happened()), (first.read(), false));

    second.write(&site.policy([&[], &[], &GPU07]));
    second.reload().await;
    assert_eq!((site.tenants(GPU07[0]), first.read()), (vec![C], second.read()));
}

#[tokio::test(start_paused = true)]
async fn one_file_for_all_managers_goes_into_force_in_any_order_by_reload_or_restart() {
    let site = Site::new();
    let (first, second) = site.pair().await;
    let mut managers = [first, second];
    let files =
        [(site.policy([&GPU07, &GPU08, &[]]), A), (site.policy([&[], &GPU08, &GPU07]), C), (site.first_policy(), B)];
    for (round, (text, key)) in files.iter().cycle().take(12).enumerate() {
        let order = [round % 2, 1 - round % 2];
        let restarts = round / 2 % 2 == 1;
        let is_one_by_one = round / 4 % 2 == 1;
        if !is_one_by_one {
            for sm in &managers {
                sm.write(text);
            }
        }
        for at in order {
            if is_one_by_one {
                managers[at].write(text);
            }
            if restarts { managers[at].restart().await } else { drop(managers[at].reload().await) }
        }
        assert_eq!(
            (site.tenants(GPU07[0]), managers[0].read(), managers[1].read()),
            (vec![*key], text.clone(), text.clone()),
            "{round}"
        );
        assert!(managers[0].kinds().await.is_empty() && managers[1].kinds().await.is_empty(), "{round}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hand_edit_of_a_file_that_missed_a_change_keeps_that_change() {
    let site = Site::new();
    let (first, second) = site.pair().await;
    let edited_by_hand = site.policy([&GPU08, &GPU07, &["node00003"]]);
    second.write(&edited_by_hand);
    assert!(first.edit("move b a gpu07").await.standbys[0].has_policy);
    assert_eq!((second.read(), second.kinds().await), (edited_by_hand, vec!["policy_behind".into()]));
    assert!(second.reload().await.contains("had missed changes"));
    assert_eq!([GPU07[0], "node00003"].map(|it| site.tenants(it)), [[A], [C]]);
    assert_eq!((second.read(), second.kinds().await), (first.read(), vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_has_no_file_holds_the_policy_and_makes_one_at_its_first_edit() {
    let site = Site::new();
    let mut first = site.manager("node00000", 5).await;
    let mut second = site.sm_host("node00015", 1);
    std::fs::remove_file(second.file()).unwrap();
    second.start().await;
    first.die().await;
    second.start().await;
    second.reload().await;
    assert!(site.tenants(GPU07[0]) == [B] && !second.file().exists());
    second.edit("add c node00003").await;
    assert!(site.tenants(GPU07[0]) == [B] && second.read().starts_with("Default=0x7fff : ALL=limited"));
}

#[tokio::test(start_paused = true)]
async fn the_keys_and_settings_of_an_rsm_toml_stay_where_they_are() {
    let site = Site::new();
    let mut managers = [site.sm_host("node00000", 5), site.sm_host("node00015", 1)];
    let toml = |sm: &crate::site::SmHost| sm.etc.path().join("rsm/rsm.toml");
    for (sm, (priority, key)) in managers.iter_mut().zip([(5, "0x5ec1e7"), (1, "0x0123")]) {
        let table = format!("[[partition]]\nname = 'b'\npkey = 2\nfull = ['{}']\n", site.guid(GPU07[0]));
        let group = "[[partition.group]]\nmgid = 'ff12::1'\n";
        let text = format!("[manager]\npriority = {priority}\n{table}[keys]\nsa_key = {key}\n{group}");
        std::fs::write(toml(sm), text).unwrap();
        std::fs::remove_file(sm.file()).unwrap();
        sm.start().await;
    }
    assert!(managers[0].edit("add c gpu08").await.standbys[0].has_policy);
    let text = std::fs::read_to_string(toml(&managers[1])).unwrap();
    assert!(text.contains("priority = 1") && text.contains("0x0123") && !text.contains("0x5ec1e7"), "{text}");
    assert!(text.contains(&site.guid(GPU08[0])), "{text}");
}

#[tokio::test(start_paused = true)]
async fn a_standby_refuses_an_edit_and_names_the_master_unless_that_has_made_it() {
    let site = Site::new();
    let (first, second) = site.pair().await;
    assert!(
        second.try_edit("remove b gpu07").await.unwrap_err().message.ends_with("on the master, node00000 mlx5_0/1")
    );
    first.edit("remove b gpu07").await;
    assert!(second.edit("remove b gpu07").await.message.starts_with("Nothing had to change"));
}

#[tokio::test(start_paused = true)]
async fn edits_on_both_sides_of_a_split_are_joined_and_their_conflicts_narrowed() {
    let site = Site::new();
    let (first, second) = site.pair().await;
    first.edit("add a node00012 node00013").await;
    site.set_split(true).await;
    assert_eq!((first.state(), second.state()), (Master, Master));
    for command in ["remove a gpu08", "move a b node00012", "add left node00001"] {
        assert!(!first.edit(command).await.standbys[0].has_policy);
    }
    for command in ["move a c node00012", "remove a node00013", "add b node00014", "add right node00015"] {
        second.edit(command).await;
    }
    let regained = [site.watch(GPU08[0], &[A]), site.watch("node00013", &[A]), site.watch("node00012", &[B])];
    site.set_split(false).await;
    assert_eq!((first.state(), second.state()), (Master, Standby));
    assert!(regained.iter().all(|flag| !flag.has_happened()));
    // Both sides gave their new partition the next free P_Key, and its members must not meet.
    let held = ["node00012", "node00014", "node00001", "node00015"].map(|it| site.tenants(it));
    assert_eq!(held, [vec![], vec![B], vec![0x8004], vec![]]);
    for sm in [&first, &second] {
        let history = sm.history().await;
        let merge = history.last().unwrap();
        assert_eq!((history.len(), merge.way, merge.conflicts.len()), (10, Way::Merge, 3), "{merge:?}");
        assert_eq!(sm.kinds().await, ["policy_conflict"]);
        assert!(sm.events("problem").iter().any(|event| event.contains("3 conflicts")));
    }
    first.edit("restore 9").await;
    assert_eq!((site.tenants("node00012"), first.kinds().await), (vec![C], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_manager_with_another_sm_key_neither_gets_nor_gives_a_policy() {
    let site = Site::new();
    let first = site.manager("node00000", 5).await;
    let mut other = site.sm_host("node00015", 1);
    std::fs::write(other.etc.path().join("rsm/rsm.toml"), "[manager]\nstart_inactive = true\n[keys]\nsm_key = 2\n")
        .unwrap();
    other.start().await;
    other.write(&site.policy([&GPU07, &[], &[]]));
    other.reload().await;
    let edited = first.edit("add c node00003").await;
    assert_eq!(edited.standbys[0].reason.as_deref(), Some("it has another SM_Key or M_Key"));
    assert_eq!((site.tenants(GPU07[0]), first.history().await.len(), other.history().await.len()), (vec![B], 2, 2));
}

#[tokio::test(start_paused = true)]
async fn edits_made_at_once_are_each_answered_and_recorded_and_a_bad_one_spoils_no_other() {
    let site = Site::new();
    let mut sm = site.sm_host("node00000", 0);
    let others: String = (0x10..0x40).map(|pkey| format!("# Tenant {pkey}\np{pkey}={pkey} : ;\n")).collect();
    sm.write(&(site.first_policy() + &others));
    sm.start().await;
    let commands = [
        "add p20 node00001",
        "add p30 nobody",
        "move b p40 gpu07",
        "add bad;name node00002",
        "remove p21",
        "add new node00003",
    ];
    let [a, b, c, d, e, f] = commands.map(|command| sm.try_edit(command));
    let replies = <[_; 6]>::from(tokio::join!(a, b, c, d, e, f));
    let changed =
        replies.map(|reply| reply.ok().map(|edited| (edited.number.unwrap(), edited.preview.partitions.len())));
    assert_eq!(changed, [Some((2, 1)), None, Some((3, 2)), None, Some((4, 1)), Some((5, 1))]);
    assert_eq!(["node00001", GPU07[1], "node00003"].map(|it| site.tenants(it)), [[0x8014], [0x8028], [0x8040]]);
    let kept: Vec<bool> = sm.history().await.iter().map(|change| change.can_restore).collect();
    assert_eq!((kept, sm.read().matches("# Tenant").count()), (vec![true, true, false, false, true], 0x30));
}

#[tokio::test(start_paused = true)]
async fn the_state_of_version_1_opens_whole() {
    let site = Site::new();
    let folder = tempfile::tempdir().unwrap();
    let samples = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/state-v1");
    for file in ["policy.json", "managers.json", "servers.json"] {
        std::fs::copy(samples.join(file), folder.path().join(file)).unwrap();
    }
    site.sim.cut(site.port(GPU07[1]));
    let mut sm = site.sm_host("node00000", 0);
    sm.store = Store::open(folder.path().into());
    sm.write(&site.policy([&GPU08, &GPU07, &["node00003"]]));
    sm.start().await;
    let ways: Vec<Way> = sm.history().await.iter().map(|change| change.way).collect();
    assert_eq!(ways, [Way::First, Way::Command, Way::Reload]);
    assert_eq!(sm.edit("remove b gpu07").await.unreached.len(), 1);
    sm.edit("restore 1").await;
    assert_eq!(sm.read(), site.first_policy());
    assert!(
        folder.path().read_dir().unwrap().all(|file| !file.unwrap().path().to_string_lossy().contains("unreadable"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_returns_alone_doubts_a_master_that_it_never_followed() {
    for has_met in [true, false] {
        let site = Site::new();
        let (mut first, mut third) = site.pair().await;
        if !has_met {
            third.die().await;
        }
        let mut second = site.manager("node00003", 3).await;
        third.die().await;
        first.edit("move b a gpu07").await;
        first.die().await;
        second.die().await;
        let was_back = site.watch(GPU07[0], &[B]);
        third.start().await;
        assert!(third.kinds().await == ["policy_in_doubt"] && !was_back.has_happened(), "{has_met}");
        second.start().await;
        assert_eq!((site.tenants(GPU07[0]), third.kinds().await), (vec![A], vec![]), "{has_met}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_learns_of_the_others_before_any_edit() {
    let site = Site::new();
    let (mut first, mut second) = site.pair().await;
    let mut third = site.manager("node00003", 0).await;
    third.die().await;
    first.die().await;
    second.start().await;
    assert_eq!(second.edit("move b a gpu07").await.standbys.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_former_master_with_an_old_copy_does_not_go_back_past_anothers_changes() {
    for priority in [0, 5] {
        let site = Site::new();
        let (mut first, second) = site.pair().await;
        first.edit("move b a gpu07").await;
        first.die().await;
        second.edit("add c node00003").await;
        let was_back = site.watch(GPU07[0], &[B]);
        first.write(&site.first_policy());
        std::fs::write(first.etc.path().join("rsm/rsm.toml"), format!("[manager]\npriority = {priority}\n")).unwrap();
        first.start().await;
        assert!(!was_back.has_happened() && first.read() == second.read(), "{priority}");
        assert_eq!((site.tenants("node00003"), second.kinds().await), (vec![C], vec!["policy_conflict".into()]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_shows_the_partitions_as_the_master_does_and_refuses_a_dry_run_like_the_edit() {
    let site = Site::new();
    let (first, second) = site.pair().await;
    first.edit("move b a gpu07").await;
    let file = File { name: "in force".into(), text: first.read() };
    let preview: Preview = second.ask(Request::PartitionsDiff(file)).await.unwrap();
    assert!(preview.partitions.is_empty(), "{preview:?}");
    let listed: Partitions = second.ask(Request::Partitions).await.unwrap();
    assert!(listed.strays.is_empty() && listed.partitions.iter().all(|it| it.held_count == it.member_count));
    let trial =
        |name: &str| Request::PartitionsDryRun(Edit::Remove { name: name.into(), members: vec!["gpu07".into()] });
    assert!(second.ask::<Edited>(trial("a")).await.unwrap_err().message.contains("is a standby"));
    assert_eq!(second.ask::<Edited>(trial("b")).await.unwrap().message, "Nothing would change");
}

#[tokio::test(start_paused = true)]
async fn a_standby_does_not_confirm_a_switch_port_that_still_passes_a_key_that_was_taken_away() {
    let site = Site::new();
    let (first, second) = site.pair().await;
    let switch_port = site.sim.peer(site.port(GPU08[0])).unwrap();
    assert!(second.ask::<Partitions>(Request::Partitions).await.unwrap().unconfirmed.is_empty());
    site.sim.refuse_sets(switch_port.node, Refusal::Attribute(PKeyBlock::ID));
    assert!(!first.edit("remove a gpu08").await.held);
    for manager in [&first, &second] {
        let listed: Partitions = manager.ask(Request::Partitions).await.unwrap();
        let unconfirmed: Vec<_> = listed.unconfirmed.iter().map(|port| (port.guid, port.port)).collect();
        assert_eq!(unconfirmed, [(switch_port.node, switch_port.port)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_master_in_doubt_that_hands_over_to_one_with_the_same_policy_doubts_no_more() {
    let site = Site::new();
    let (_first, mut second) = site.pair().await;
    second.die().await;
    site.set_split(true).await;
    second.start().await;
    assert!(second.state() == Master && second.daemon.config().policy.is_provisional);
    site.set_split(false).await;
    assert_eq!(second.state(), Standby);
    assert!(!second.daemon.config().policy.is_provisional);
}

/// Turns a request for the second piece of a document into one for the first.
fn ask_for_the_wrong_piece(mad: &mut Mad) {
    let data = mad.data_mut();
    if data[24..29] == *b"rsmD\x03" && data[43] == 1 {
        data[43] = 0;
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_arrives_damaged_is_not_taken_and_is_read_again() {
    let site = Site::new();
    let first = site.manager("node00000", 5).await;
    let mut second = site.sm_host("node00015", 1);
    let is_damaging = Arc::new(AtomicBool::new(false));
    let flag = is_damaging.clone();
    let damage = move |mad: &mut Mad| {
        if flag.load(Ordering::Relaxed) {
            ask_for_the_wrong_piece(mad);
        }
        true
    };
    second.start_on(|wire| tampered(wire, damage)).await;
    is_damaging.store(true, Ordering::Relaxed);
    let edited = first.edit("move b a gpu07").await;
    assert!(!edited.standbys[0].has_policy && second.read() == site.first_policy(), "{edited:?}");
    is_damaging.store(false, Ordering::Relaxed);
    wait(60.0).await;
    assert_eq!(second.read(), first.read());
}

#[tokio::test(start_paused = true)]
async fn an_exclusive_partition_is_not_said_to_be_on_a_standby_that_shares_no_policy() {
    let site = Site::new();
    let first = site.manager("node00000", 5).await;
    let config = with_partitions(&site.first_policy());
    let _old = Manager::start(&site.sim, Some("node00015"), Mode::Manage, config, Store::default());
    wait(5.0).await;
    assert!(first.edit("exclusive a").await.standbys[0].reason.as_ref().unwrap().contains("exclusive"));
}

#[tokio::test(start_paused = true)]
async fn a_latin1_comment_outlasts_an_edit_and_a_restore_on_the_master_and_the_standby() {
    const COMMENT: &[u8] = b"# R\xe9seau\n";
    let site = Site::new();
    let mut managers = [site.sm_host("node00000", 5), site.sm_host("node00015", 1)];
    for manager in &mut managers {
        std::fs::write(manager.file(), [COMMENT, site.first_policy().as_bytes()].concat()).unwrap();
        manager.start().await;
    }
    let number = managers[0].edit("move b a gpu07").await.number.unwrap();
    let mut earlier = std::fs::read(managers[0].file()).unwrap();
    for command in ["move a c gpu07".to_owned(), format!("restore {number}")] {
        managers[0].edit(&command).await;
        let [master, standby] = managers.each_ref().map(|manager| std::fs::read(manager.file()).unwrap());
        assert!(master.starts_with(COMMENT) && master == standby && master != earlier, "{command}");
        earlier = master;
    }
}
