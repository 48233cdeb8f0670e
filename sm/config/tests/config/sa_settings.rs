//! Prefix routes, rates, the multicast settings, and the list of what is lost.

use mad_wire::{Mtu, Rate};
use sm_config::{Multicast, PrefixRoute, import_opensm};

use super::*;

#[test]
fn prefix_routes_are_hexadecimal_and_a_bad_line_costs_only_that_line() {
    let text = "# routes\r\nfec0000000000002 0x11 # east\r\n0xfec0000000000003\r\n0x5 gateway\r\n0x4\t*\r\n* 12\r\n";
    let loaded = Site::with(&[("opensm/prefix-routes.conf", text)]).load("").unwrap();
    let routes = [(Some(0xfec0 << 48 | 2), Some(Guid(0x11))), (Some(4), None), (None, Some(Guid(0x12)))];
    assert_eq!(loaded.config.sa.prefix_routes, routes.map(|(prefix, router)| PrefixRoute { prefix, router }));
    assert_eq!(loaded.notes.iter().map(Diagnostic::line).collect::<Vec<_>>(), [Some(3), Some(4)]);
    let long = Site::with(&[("routes", &"* *\n".repeat(10_001))]).load("--prefix_routes_file @/routes");
    assert_says(&long.unwrap_err(), "more than 10,000 prefix routes");
}

#[test]
fn the_rate_and_multicast_keys_are_applied_and_imported() {
    let multicast = "default_mcg_mtu 4\ndefault_mcg_rate 2\noverride_create_mcg_sl 0\nmcgroup_join_validation FALSE\n\
                     ipoib_mcgroup_creation_validation FALSE\n";
    for (rates, code) in [
        ("max_rate_enum 63\n", None),
        ("max_rate_enum 22\n", Some(22)),
        ("use_original_extended_sa_rates_only TRUE\nmax_rate_enum 22\n", Some(18)),
        ("max_rate_enum 16\nuse_original_extended_sa_rates_only TRUE\n", Some(16)),
    ] {
        let text = format!("{rates}{multicast}");
        let loaded = configure(&text).unwrap();
        assert_eq!((loaded.config.sa.max_rate_code, loaded.notes), (code.map(Rate), vec![]));
        let default_mtu = Some(Mtu::B2048);
        let default_rate = Some(Rate::SLOWEST);
        let wanted = Multicast { default_mtu, default_rate, sl: Some(0), check_joins: false, check_new_groups: false };
        assert_eq!(loaded.config.multicast, wanted);
        let imported = import_opensm(&Source::new("conf", &text)).unwrap().0;
        assert_eq!(configure(&imported).unwrap().config, loaded.config, "{imported}");
    }
}

#[test]
fn what_is_lost_is_listed_however_many_warnings_come_before_it() {
    let unknown: String = (0..60).map(|number| format!("novelty_{number} 1\n")).collect();
    let text = format!("use_ucast_cache TRUE\n{unknown}sharp_enabled 2\nrouting_engine lash\n");
    let lost = Site::with(&[("conf", &text)]).load("-F @/conf -A --console local").unwrap().lost;
    assert_eq!(lost[59..], ["novelty_59", "sharp_enabled", "--console", "routing_engine lash"]);
}
