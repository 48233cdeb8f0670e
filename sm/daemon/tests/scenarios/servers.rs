//! Servers with several adapters, of which some are down, new or replaced.

use crate::lab::wait;
use crate::site::{A, B, C, GPU07, GPU08, Site};

const SPARE: &str = "node00010";

#[tokio::test(start_paused = true)]
async fn a_server_is_removed_whole_by_a_manager_that_never_saw_one_of_its_adapters() {
    let site = Site::new();
    let mut first = site.manager("node00000", 5).await;
    site.sim.cut(site.port(GPU07[1]));
    wait(1.0).await;
    first.start().await;
    let second = site.manager("node00015", 1).await;
    first.die().await;
    let edited = second.edit("remove b gpu07").await;
    assert_eq!(edited.unreached, [site.guid(GPU07[1]).parse().unwrap()]);
    site.sim.mend(site.port(GPU07[1]));
    wait(1.0).await;
    assert_eq!((GPU07.map(|it| site.tenants(it)), second.kinds().await), ([vec![], vec![]], vec![]));
}

#[tokio::test(start_paused = true)]
async fn an_adapter_that_goes_down_just_after_the_first_sweep_is_remembered() {
    let site = Site::new();
    let mut sm = site.sm_host("node00000", 0);
    sm.launch(|wire| wire);
    sm.daemon.published.watch_sweeps().wait_for(Option::is_some).await.unwrap();
    site.sim.cut(site.port(GPU07[1]));
    wait(1.0).await;
    assert_eq!(sm.edit("remove b gpu07").await.unreached, [site.guid(GPU07[1]).parse().unwrap()]);
}

#[tokio::test(start_paused = true)]
async fn an_adapter_that_came_up_just_before_a_stop_is_remembered() {
    let site = Site::new();
    site.sim.cut(site.port(GPU07[1]));
    let mut sm = site.manager("node00000", 0).await;
    let mut sweeps = sm.daemon.published.watch_sweeps();
    site.sim.mend(site.port(GPU07[1]));
    while site.tenants(GPU07[1]).is_empty() {
        sweeps.changed().await.unwrap();
    }
    sm.daemon.command(sm_daemon::Command::Stop).await.unwrap();
    wait(1.0).await;
    site.sim.cut(site.port(GPU07[1]));
    sm.start().await;
    assert_eq!(sm.edit("remove b gpu07").await.unreached, [site.guid(GPU07[1]).parse().unwrap()]);
}

#[tokio::test(start_paused = true)]
async fn the_comment_that_add_wrote_tells_of_an_adapter_that_was_down_from_the_start() {
    let site = Site::new();
    site.sim.cut(site.port(GPU07[1]));
    let mut sm = site.sm_host("node00000", 0);
    let [up, down] = GPU07.map(|it| site.guid(it));
    sm.write(&format!("b=2 :\n  {up}=full,  # gpu07 mlx5_0/1\n  {down}=full ;  # gpu07 mlx5_1/1\nc=3 : ;\n"));
    sm.start().await;
    sm.edit("move b c gpu07").await;
    site.sim.mend(site.port(GPU07[1]));
    wait(1.0).await;
    assert_eq!(GPU07.map(|it| site.tenants(it)), [[C], [C]]);
}

#[tokio::test(start_paused = true)]
async fn an_adapter_stays_in_its_server_whatever_it_calls_itself() {
    for disguise in ["localhost mlx5_1", "MT4123 ConnectX6 Mellanox Technologies", "other mlx5_1", "gpu07"] {
        let site = Site::new();
        let sm = site.manager("node00000", 0).await;
        site.describe(GPU07[1], disguise);
        wait(1.0).await;
        sm.edit("remove b gpu07").await;
        assert_eq!(GPU07.map(|it| site.tenants(it).len()), [0, 0], "{disguise}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_was_renamed_goes_whole_by_its_new_name_too() {
    let site = Site::new();
    let sm = site.manager("node00000", 0).await;
    site.describe(GPU07[0], "vm1 mlx5_0");
    site.describe(GPU07[1], "vm1 mlx5_1");
    wait(1.0).await;
    site.sim.cut(site.port(GPU07[1]));
    wait(1.0).await;
    sm.edit("move b c vm1").await;
    site.sim.mend(site.port(GPU07[1]));
    wait(1.0).await;
    assert_eq!(GPU07.map(|it| site.tenants(it)), [[C], [C]]);
}

#[tokio::test(start_paused = true)]
async fn a_host_that_takes_a_servers_name_gains_nothing_until_it_is_admitted() {
    let site = Site::new();
    let mut sm = site.manager("node00000", 0).await;
    site.describe(SPARE, "gpu07 mlx5_2");
    site.describe(GPU08[0], "gpu07 mlx5_3");
    wait(1.0).await;
    sm.start().await;
    assert_eq!(sm.edit("add b gpu07").await.preview.notes.len(), 2);
    sm.edit("move b c gpu07").await;
    assert_eq!([GPU07[1], SPARE, GPU08[0]].map(|it| site.tenants(it)), [vec![C], vec![], vec![A]]);

    let mut findings = sm.findings().await;
    findings.sort_by(|a, b| a.kind.cmp(&b.kind));
    assert_eq!(findings.iter().map(|it| &it.kind[..]).collect::<Vec<_>>(), ["left_behind", "new_adapter"]);
    for finding in &findings {
        sm.obey(finding).await;
    }
    assert_eq!([SPARE, GPU08[0]].map(|it| site.tenants(it)), [vec![C], vec![]]);
    assert!(!sm.kinds().await.contains(&"left_behind".into()));
}

#[tokio::test(start_paused = true)]
async fn a_host_that_calls_itself_by_the_guid_of_a_port_that_is_down_is_not_that_port() {
    let site = Site::new();
    site.describe(SPARE, "0x0002c90300001234");
    site.manager("node00000", 0).await.edit("add a 0x0002c90300001234").await;
    assert!(site.tenants(SPARE).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_replaced_adapter_is_two_findings_whose_commands_put_it_right() {
    let site = Site::new();
    site.sim.power_off(site.port(SPARE).node);
    let sm = site.manager("node00000", 0).await;
    site.sim.power_off(site.port(GPU07[1]).node);
    wait(1.0).await;
    assert_eq!(sm.kinds().await, [""; 0], "a link that is down is no finding");
    site.describe(SPARE, "gpu07 mlx5_1");
    site.sim.power_on(site.port(SPARE).node);
    wait(1.0).await;
    let findings = sm.findings().await;
    assert_eq!((findings.len(), sm.events("problem").len(), site.tenants(SPARE)), (2, 2, vec![]), "{findings:?}");
    for finding in &findings {
        sm.obey(finding).await;
    }
    assert_eq!((site.tenants(SPARE), sm.kinds().await), (vec![B], vec![]));
    assert!(!sm.read().contains(&site.guid(GPU07[1])));
}

#[tokio::test(start_paused = true)]
async fn a_guid_that_a_hand_edit_leaves_in_a_tenant_is_found_and_can_be_confirmed() {
    let site = Site::new();
    let sm = site.manager("node00000", 0).await;
    site.sim.cut(site.port(GPU07[1]));
    wait(1.0).await;
    sm.write(&site.policy([&GPU08, &GPU07[1..], &[]]));
    sm.reload().await;
    let findings = sm.findings().await;
    assert!(findings[0].kind == "left_behind" && findings[0].message.contains("the rest of its server has left"));
    sm.edit(&format!("add b {}", site.guid(GPU07[1]))).await;
    assert_eq!(sm.kinds().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_adapter_that_is_down_is_not_reported_as_removed_if_its_switch_port_would_let_it_back() {
    let site = Site::new();
    let mut sm = site.sm_host("node00000", 0);
    let cable = site.sim.peer(site.port(GPU07[1])).unwrap();
    let members = format!("'{}', '{}/{}'", site.guid(GPU07[0]), cable.node, cable.port);
    sm.write(&format!("[[partition]]\nname = 'b'\npkey = 2\nfull = [{members}]\n"));
    sm.start().await;
    site.sim.cut(cable);
    wait(1.0).await;
    let refusal = sm.try_edit("remove b gpu07").await.unwrap_err();
    assert!(refusal.notes[0].message.contains("would still hold gpu07 mlx5_1/1"), "{refusal:?}");
    assert_eq!(site.tenants(GPU07[0]), [B]);
}

#[tokio::test(start_paused = true)]
async fn a_port_with_many_partitions_is_never_in_both_tenants_of_a_move() {
    let site = Site::new();
    let mut sm = site.sm_host("node00000", 0);
    let guid = site.guid(GPU08[0]);
    // With these its first block is full, so the new key goes into the second.
    let others: String = (0x10..0x2e).map(|pkey| format!("p{pkey}={pkey} : {guid} ;\n")).collect();
    sm.write(&(site.first_policy() + &others));
    sm.start().await;
    site.sim.set_delay(None, std::time::Duration::ZERO..=std::time::Duration::from_millis(30));
    let was_in_both = site.watch(GPU08[0], &[A, C]);
    for (command, key) in [("move a c gpu08", C), ("move c a gpu08", A)].repeat(5) {
        assert!(sm.edit(command).await.held && site.tenants(GPU08[0]).contains(&key));
    }
    assert!(!was_in_both.has_happened());
}
