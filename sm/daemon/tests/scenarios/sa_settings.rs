//! The settings for rates and for the groups that hosts create.

use mad_wire::sa::{Components, JoinState, McMemberRecord as R, Selector};
use mad_wire::{Gid, LinkSpeed, Method, Mtu, PKey, Rate, Status};
use sm_config::Config;

use crate::host::{Host, broadcast, ipv4_group};
use crate::lab::{Lab, shape};

/// Creates or joins a group of the default partition, and leaves its MTU and rate to the SA unless `more` has them.
async fn create(host: &Host, mgid: Gid, more: Components, values: R) -> Result<R, Status> {
    let components = R::MGID | R::PORT_GID | R::JOIN_STATE | R::QKEY | R::PKEY | R::SL | R::FLOW_LABEL;
    let asked = R { mgid, port_gid: host.gid(), pkey: PKey(0xffff), join_state: JoinState::FULL, ..values };
    host.ask(Method::Set, components | R::TRAFFIC_CLASS | more, &asked).await
}

fn own_group(number: u128) -> Gid {
    Gid(0xff12_1234 << 96 | number)
}

#[tokio::test(start_paused = true)]
async fn no_rate_has_a_code_above_the_highest() {
    let mut blueprint = shape("leaf-spine:2");
    for cable in &mut blueprint.cables {
        cable.speed = LinkSpeed::Ndr;
    }
    let lab = Lab::up(blueprint).await;
    let [a, b] = Host::several(&lab.sim, [0, 1]);
    // 21 is 400 Gb/s. The last two are slower than codes below them, which OpenSM does not give either.
    for (highest, expected) in [(22, 21), (18, 18), (16, 16), (19, 19), (11, 11)] {
        let limit = |config: &mut Config| {
            config.sa.max_rate_code = Some(Rate(highest));
            config.policy.partitions[0].groups[0].rate = Rate(21);
        };
        lab.reconfigure(limit).await.unwrap();
        let created = create(&a, own_group(highest.into()), Components::NONE, R::default()).await.unwrap();
        let rates = [a.path_to(&b).await.unwrap().rate, created.rate, a.join_broadcast(0x7fff).await.unwrap().rate];
        assert_eq!(rates, [Rate(expected); 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_group_gets_the_defaults_unless_its_creator_wants_more() {
    let mut config = Config::default();
    config.multicast.default_mtu = Some(Mtu(3));
    config.multicast.default_rate = Some(Rate::GBPS_10);
    config.multicast.sl = Some(3);
    let lab = Lab::up_with(shape("leaf-spine:2"), config).await;
    let [a, b] = Host::several(&lab.sim, [0, 1]);
    for host in [&a, &b] {
        let group = create(host, own_group(1), Components::NONE, R::default()).await.unwrap();
        assert_eq!((group.mtu, group.rate, group.sl), (Mtu(3), Rate::GBPS_10, 3));
    }
    let wide = R { mtu_selector: Selector::Exactly, mtu: Mtu::B4096, ..R::default() };
    assert_eq!(create(&a, own_group(2), R::MTU_SELECTOR | R::MTU, wide).await.unwrap().mtu, Mtu::B4096);
}

#[tokio::test(start_paused = true)]
async fn without_the_checks_parameters_may_differ_but_partitions_still_hold() {
    let lab = Lab::up(shape("leaf-spine:2")).await;
    let host = Host::new(&lab.sim, 1);
    let odd = R { qkey: 7, sl: 2, ..R::default() };
    let outcomes = async || {
        let mut outcomes = Vec::new();
        for mgid in [broadcast(0x7fff), ipv4_group(1), broadcast(2)] {
            outcomes.push(create(&host, mgid, Components::NONE, odd).await.ok().map(|group| group.sl));
        }
        outcomes
    };
    assert_eq!(outcomes().await, [None, None, None]);
    lab.reconfigure(|config| config.multicast.check_joins = false).await.unwrap();
    assert_eq!(outcomes().await, [Some(0), None, None]);
    lab.reconfigure(|config| config.multicast.check_new_groups = false).await.unwrap();
    assert_eq!(outcomes().await, [Some(0), Some(2), None]);
}

#[tokio::test(start_paused = true)]
async fn one_port_may_take_all_mlids_but_a_reserve() {
    let mut blueprint = shape("leaf-spine:2");
    for node in &mut blueprint.nodes {
        node.device.multicast_fdb_cap = 1024;
    }
    let lab = Lab::up(blueprint).await;
    let mut granted = Vec::new();
    for (host, first) in Host::several(&lab.sim, [0, 1]).iter().zip([1, 5000]) {
        let mut count = 0;
        while host.join(ipv4_group(first + count), JoinState::FULL).await.is_ok() {
            count += 1;
        }
        granted.push(count);
    }
    assert_eq!(granted, [1024 - 64 - 1, 16]);
    assert_eq!(lab.daemon.refused_joins()[0].kind, "limit");
}
