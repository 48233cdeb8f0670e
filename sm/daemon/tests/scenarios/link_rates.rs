//! Forced widths and speeds. A link takes them when it next trains, and none is taken down for them.

use mad_wire::smp::PortInfo;
use mad_wire::{Key, LinkSpeed, LinkWidth};
use simfabric::{PortRef, Quirk, Sim};
use sm_config::{Config, Enabled, Fdr10, LinkRates};
use sm_core::problems::Kind;
use sm_daemon::Command;

use crate::lab::{Lab, id, shape, wait};

const NO_EXTENDED: LinkRates = LinkRates {
    widths: Enabled::Unset,
    speeds: Enabled::Unset,
    extended_speeds: Enabled::Only(0),
    fdr10: Fdr10::Unset,
};

fn config(link_rates: LinkRates) -> Config {
    let mut config = Config::default();
    config.ports.link_rates = link_rates;
    config
}

fn ends(sim: &Sim) -> impl Iterator<Item = PortRef> {
    sim.cables().into_iter().flat_map(|cable| cable.ends)
}

/// What the link runs at, in the manager's eyes, once it has trained again.
async fn retrained(lab: &Lab, port: PortRef) -> (Option<u8>, LinkSpeed) {
    lab.sim.flap(port);
    wait(200.0).await;
    lab.assert_sound();
    let fabric = &lab.daemon.snapshot().fabric;
    (fabric.port(id(port)).unwrap().info.link_width_active.lanes(), fabric.speed(id(port)).unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_link_takes_the_limits_when_it_next_trains_and_is_reported_until_then() {
    let limits =
        LinkRates { widths: Enabled::Only(1), speeds: Enabled::Only(3), fdr10: Fdr10::Disabled, ..NO_EXTENDED };
    let mut config = config(limits);
    config.keys.m_key = Key(7);
    config.keys.m_key_protection = 2;
    let lab = Lab::up_with(shape("leaf-spine:4"), config).await;
    for end in ends(&lab.sim) {
        let info = lab.sim.port_info(end);
        assert_eq!(
            (info.link_width_enabled, info.link_speed_enabled, info.link_speed_ext_enabled),
            (LinkWidth(1), 3, 30)
        );
        assert_eq!((info.link_width_active, lab.sim.is_fdr10_enabled(end)), (LinkWidth::X4, false));
    }
    let host = lab.port("node00003");
    assert_eq!(lab.sim.port_info(host).m_key, Key(7));
    assert!(lab.problems_of(Kind::LinkSettings)[0].contains("not in force on 16 links"));

    assert_eq!(retrained(&lab, host).await, (Some(1), LinkSpeed::Ddr));
    assert!(lab.problems_of(Kind::LinkSettings)[0].contains("not in force on 15 links"));
    lab.sim.reboot(host.node);
    wait(1.0).await;
    assert_eq!(lab.sim.port_info(host).link_speed_enabled, 3);

    lab.sim.take_stats();
    lab.daemon.command(Command::Sweep { reroute: false }).await.unwrap();
    assert_eq!(lab.sim.stats().of::<PortInfo>().sets, 0);
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_a_reload_removes_is_taken_off_the_ports() {
    let lab = Lab::up_with(shape("leaf-spine:4"), config(LinkRates { fdr10: Fdr10::Disabled, ..NO_EXTENDED })).await;
    let trunk = lab.trunks("leaf001")[0];
    assert_eq!(retrained(&lab, trunk).await, (Some(4), LinkSpeed::Qdr));

    lab.reconfigure(|config| config.ports.link_rates = NO_EXTENDED).await.unwrap();
    assert_eq!(retrained(&lab, trunk).await, (Some(4), LinkSpeed::Fdr10));
    lab.reconfigure(|config| config.ports.link_rates.extended_speeds = Enabled::Keep).await.unwrap();
    assert_eq!(lab.sim.port_info(trunk).link_speed_ext_enabled, 30);

    lab.reconfigure(|config| config.ports.link_rates.extended_speeds = Enabled::Only(1)).await.unwrap();
    assert_eq!(retrained(&lab, trunk).await, (Some(4), LinkSpeed::Fdr));
    lab.reconfigure(|config| config.ports.link_rates = LinkRates::default()).await.unwrap();
    assert_eq!(retrained(&lab, trunk).await, (Some(4), LinkSpeed::Edr));
    assert_eq!(lab.problems(), []);
}

#[tokio::test(start_paused = true)]
async fn no_link_is_given_limits_that_it_could_not_train_with() {
    let mut blueprint = shape("leaf-spine:4");
    let narrow = blueprint.cables.last_mut().unwrap();
    narrow.width = LinkWidth(1);
    narrow.speed = LinkSpeed::Ddr;
    let port = narrow.ends[0];
    // 4x or 12x, and QDR. The other ports have no 12x, and get the rest.
    let limits = LinkRates { widths: Enabled::Only(2 | 8), speeds: Enabled::Only(4), ..LinkRates::default() };
    let lab = Lab::up_with(blueprint, config(limits)).await;
    let said = lab.problems_of(Kind::RefusedSetting);
    assert!(said.len() == 2 && said.iter().all(|message| message.starts_with("2 ports did not take Link")), "{said:?}");
    assert_eq!(ends(&lab.sim).filter(|&end| lab.sim.port_info(end).link_width_enabled == LinkWidth::X4).count(), 30);
    assert_eq!(retrained(&lab, port).await, (Some(1), LinkSpeed::Ddr));
}

#[tokio::test(start_paused = true)]
async fn a_port_that_refuses_them_is_reported_and_stays_in_use() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    sim.add_quirk(sim.node("node00003").unwrap(), Quirk::RefusesLinkRates);
    let lab = Lab::start(sim, config(LinkRates { fdr10: Fdr10::Disabled, ..NO_EXTENDED }));
    wait(1.0).await;
    lab.assert_sound();
    let said = lab.problems_of(Kind::RefusedSetting);
    assert!(said[0].starts_with("1 port did not take LinkSpeedExtEnabled, such as node00003"), "{said:?}");
    assert!(said[1].starts_with("1 port did not take the setting for FDR10, such as node00003"), "{said:?}");
    lab.sim.take_stats();
    wait(120.0).await;
    assert_eq!(lab.sim.stats().sets, 0);
}

#[tokio::test(start_paused = true)]
async fn fdr10_can_be_ignored_to_the_last_smp() {
    let mut blueprint = shape("leaf-spine:4");
    for cable in &mut blueprint.cables {
        cable.speed = LinkSpeed::Fdr10;
    }
    let lab = Lab::start(Sim::new(&blueprint, 1), config(LinkRates { fdr10: Fdr10::Ignored, ..LinkRates::default() }));
    wait(1.0).await;
    lab.assert_sound();
    assert_eq!(lab.sim.stats().of::<mad_wire::smp::MlnxExtPortInfo>(), Default::default());
}
