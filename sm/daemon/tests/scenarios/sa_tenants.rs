//! What one host's requests may cost the others, and what they may tell it of them.

use mad_wire::sa::{Components, JoinState, McMemberRecord as R, Selector, ServiceRecord};
use mad_wire::{Gid, Method, Mtu, PKey, Status};
use simfabric::Sim;
use sm_config::Group;
use sm_config::Membership::Full;

use crate::host::{Host, ipv4_group, tenants};
use crate::lab::{Lab, shape, wait};
use crate::sa_registry::{register, service};

/// What rdma_cm sends for a datagram group: enough to create one, with no MTU or rate.
const CREATE: Components = Components(0x130c7);

fn creation(host: &Host, mgid: Gid) -> R {
    R { qkey: Group::ipoib_broadcast(PKey::DEFAULT).qkey, ..host.member(mgid, JoinState::FULL) }
}

#[tokio::test(start_paused = true)]
async fn whoever_creates_an_ipoib_group_every_interface_can_join_it() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let [first, other] = Host::several(&lab.sim, [1, 5]);
    let plain = creation(&first, ipv4_group(1));
    let narrow = R { mtu_selector: Selector::Exactly, mtu: Mtu::B256, ..plain };
    assert_eq!(first.ask(Method::Set, CREATE | R::MTU_SELECTOR | R::MTU, &narrow).await, Err(Status::REQUEST_INVALID));
    let created = first.ask(Method::Set, CREATE, &plain).await.unwrap();
    assert_eq!(other.join(ipv4_group(1), JoinState::FULL).await.map(|it| it.mlid), Ok(created.mlid));
}

#[tokio::test(start_paused = true)]
async fn a_tenant_cannot_take_the_mgid_that_another_tenants_programs_will_use() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let [squatter, owner] = Host::several(&sim, [1, 5]);
    let _lab = Lab::start(sim, tenants(&[&[(squatter.guid, Full)], &[(owner.guid, Full)]]));
    wait(1.0).await;
    // IPoIB, rdma_cm over IPv4 and IPv6, and ibacm.
    for mgid in ["ff12:401b:8002::1", "ff12:4001:8002::1", "ff12:6001:8002::1", "ff15:4001:8002:3:400::"] {
        let mgid = mgid.parse().unwrap();
        let taken = R { pkey: PKey(0x8001), ..creation(&squatter, mgid) };
        assert_eq!(squatter.ask(Method::Set, CREATE, &taken).await, Err(Status::REQUEST_INVALID), "{mgid}");
        owner.ask(Method::Set, CREATE, &creation(&owner, mgid)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn joins_by_proxy_neither_use_up_a_ports_share_nor_get_it_blamed() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let [proxy, host] = Host::several(&lab.sim, [1, 5]);
    let solicited = |number| Gid("ff12:601b:ffff::1:ff00:0".parse::<Gid>().unwrap().0 | number);
    let mut granted = 0;
    for number in 0..300 {
        granted += usize::from(proxy.ask(Method::Set, CREATE, &creation(&host, solicited(number))).await.is_ok());
    }
    assert_eq!((granted, lab.daemon.refused_joins()), (256, vec![]));
    host.join_broadcast(0x7fff).await.unwrap();
    assert!(proxy.trusted().ask(Method::Set, CREATE, &creation(&host, solicited(999))).await.unwrap().proxy_join);
}

#[tokio::test(start_paused = true)]
async fn limited_members_do_not_learn_of_each_other_from_their_services() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let [server, client, outsider] = Host::several(&sim, [1, 3, 5]);
    let _lab = Lab::start(sim, tenants(&[&[(server.guid, Full), (client.guid, Full)]]));
    wait(1.0).await;
    let in_the_default_partition = service(&server, 1, ServiceRecord::FOR_EVER);
    register(&server, &in_the_default_partition).await.unwrap();
    assert_eq!(client.all::<ServiceRecord>().await, [in_the_default_partition]);
    assert_eq!(outsider.all::<ServiceRecord>().await, []);
}
