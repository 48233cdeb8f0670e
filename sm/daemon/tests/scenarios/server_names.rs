//! Adapters that take another server's name or have none, and other ways to name too much or too little.

use sm_api::{Edit, Edited, Isolation, Membership, Request};

use crate::lab::wait;
use crate::site::{A, B, C, GPU07, GPU08, Site};

const SPARE: &str = "node00010";

async fn rename(site: &Site, host: &str, description: &str) {
    site.describe(host, description);
    wait(1.0).await;
}

fn warns(edited: &Edited, words: &str) -> bool {
    edited.preview.notes.iter().any(|note| note.message.contains(words))
}

#[tokio::test(start_paused = true)]
async fn a_name_that_was_taken_stays_untrusted_until_its_guid_is_added() {
    for is_turned_down in [true, false] {
        let site = Site::new();
        let mut sm = site.manager("node00000", 0).await;
        rename(&site, SPARE, "gpu07 mlx5_7").await;
        let who = if is_turned_down { site.guid(SPARE) } else { "gpu07".into() };
        sm.edit(&format!("remove b {who}")).await;
        assert_eq!(sm.kinds().await, [""; 0]);
        sm.start().await;
        assert!(warns(&sm.edit("add c gpu07").await, "is left out") && site.tenants(SPARE).is_empty());
        let name = "c".into();
        let members = vec!["gpu07 mlx5_7".into()];
        let membership = Membership::Full;
        let edit = Edit::Add { name, members, membership, pkey: None, mtu: None, ipoib: false, exclusive: false };
        assert!(sm.ask::<Edited>(Request::PartitionsEdit(edit)).await.is_err());
        sm.edit("remove b gpu07").await;
        sm.edit(&format!("add c {}", site.guid(SPARE))).await;
        sm.edit("move c a gpu07").await;
        assert_eq!(site.tenants(SPARE), [A]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_name_of_a_server_in_no_tenant_cannot_be_taken_but_a_server_can_be_renamed() {
    let site = Site::new();
    let sm = site.manager("node00000", 0).await;
    sm.edit("remove b gpu07").await;
    rename(&site, GPU07[0], "vm1 mlx5_0").await;
    rename(&site, GPU07[1], "vm1 mlx5_1").await;
    rename(&site, SPARE, "vm1 mlx5_7").await;
    sm.edit("add c vm1").await;
    assert_eq!([GPU07[0], GPU07[1], SPARE].map(|it| site.tenants(it)), [vec![C], vec![C], vec![]]);
}

#[tokio::test(start_paused = true)]
async fn a_member_of_another_tenant_does_not_come_into_a_server_by_its_name() {
    for first_name in ["gpu08 mlx5_0", "localhost mlx5_0"] {
        let site = Site::new();
        site.describe(GPU08[0], first_name);
        let sm = site.manager("node00000", 0).await;
        let guid = site.guid(GPU08[0]);
        rename(&site, GPU08[0], "gpu07 mlx5_2").await;
        assert_eq!(sm.kinds().await, ["left_behind"], "{first_name}");
        for verb in ["add c", "remove c", "add a"] {
            let edited = sm.edit(&format!("{verb} {guid}")).await;
            for member in edited.preview.partitions.iter().flat_map(|partition| &partition.members) {
                assert!(member.adapter.as_ref().unwrap().contains("which calls itself gpu07 mlx5_2"));
            }
            assert!(warns(&sm.edit("add b gpu07").await, "is left out"), "{first_name}: {verb}");
        }
        assert_eq!((site.tenants(GPU08[0]), sm.kinds().await), (vec![A], vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_of_no_known_server_is_warned_of_and_found_when_it_takes_its_name() {
    for is_down in [true, false] {
        let site = Site::new();
        site.describe(GPU07[1], "localhost mlx5_1");
        if is_down {
            site.sim.cut(site.port(GPU07[1]));
        }
        let sm = site.manager("node00000", 0).await;
        assert!(warns(&sm.edit("remove b gpu07").await, &site.guid(GPU07[1])));
        site.describe(GPU07[1], "gpu07 mlx5_1");
        if is_down {
            site.sim.mend(site.port(GPU07[1]));
        }
        wait(1.0).await;
        assert_eq!(sm.kinds().await, ["left_behind"]);
        sm.edit("add c gpu07").await;
        assert_eq!(site.tenants(GPU07[1]), [B]);
        sm.edit("remove b gpu07").await;
        assert!(site.tenants(GPU07[1]).is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_comment_tells_of_an_adapter_that_has_its_factory_name() {
    let site = Site::new();
    site.describe(GPU07[1], "MT4123 ConnectX6 Mellanox Technologies");
    let mut sm = site.sm_host("node00000", 0);
    let [named, nameless] = GPU07.map(|it| site.guid(it));
    sm.write(&format!("b=2 :\n  {named}=full,\n  {nameless}=full ;  # gpu07 mlx5_1/1\n"));
    sm.start().await;
    sm.edit("remove b gpu07").await;
    assert_eq!(GPU07.map(|it| site.tenants(it).len()), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn an_adapter_that_is_down_leaves_by_its_cable_or_its_node_guid() {
    for way in 0..3 {
        let site = Site::new();
        let sm = site.manager("node00000", 0).await;
        let port = site.port(GPU07[1]);
        let cable = site.sim.peer(port).unwrap();
        site.sim.cut(port);
        wait(1.0).await;
        let cable = format!("{}/{}", cable.node, cable.port);
        let commands = [format!("remove b {cable}"), format!("remove b {}", port.node), format!("move b c {cable}")];
        sm.edit(&commands[way]).await;
        site.sim.mend(port);
        wait(1.0).await;
        assert_eq!(site.tenants(GPU07[1]), if way == 2 { vec![C] } else { vec![] }, "{way}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_says_no_more_than_it_did() {
    let site = Site::new();
    let sm = site.manager("node00000", 0).await;
    let edited = sm.edit("remove b 0xdead").await;
    assert!(warns(&edited, "nothing was removed for 0xdead") && !edited.message.contains("returns"), "{edited:?}");
    let one = sm.edit(&format!("add c {}", site.guid(GPU07[1]))).await;
    assert_eq!(one.preview.partitions[0].members[0].adapter.as_deref(), Some("gpu07 mlx5_1/1"));
    let whole = sm.edit("move b Default gpu07").await;
    assert!(whole.preview.partitions[0].members.iter().all(|member| member.adapter.is_none()));
    assert!(
        site.tenants(GPU07[0]).is_empty() && !site.sim.pkeys(site.port(GPU07[0])).contains(&mad_wire::PKey(0xffff))
    );
}

#[tokio::test(start_paused = true)]
async fn a_silent_member_is_not_read_and_not_absent() {
    let site = Site::new();
    let sm = site.manager("node00000", 0).await;
    site.sim.set_sma_dead(site.port(GPU07[1]).node, true);
    let found: Isolation = sm.ask(Request::Isolation { names: Vec::new() }).await.unwrap();
    assert!(!found.unread.is_empty() && found.tenants.iter().all(|tenant| tenant.absent.is_empty()), "{found:?}");
}
