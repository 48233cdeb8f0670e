//! What OpenSM runs with is a warning, unless it protects tenants or keys.

use sm_config::{Config, Sources, load_saved};
use sm_routing::Engine;

use super::*;

#[test]
fn a_root_file_that_cannot_be_used_leaves_the_roots_to_rsm() {
    let site = Site::with(&[("empty", ""), ("group", "top_tier\n"), ("partly", "0x7\nspine2\n")]);
    for (file, cause) in [("absent", "cannot read"), ("empty", "is empty"), ("group", "not a GUID"), ("partly", ":2:")]
    {
        let loaded = site.load(&format!("-a @/{file}")).unwrap();
        assert_says(&loaded.notes, cause);
        assert_says(&loaded.notes, "rsm finds the roots itself");
        assert_eq!(loaded.lost.len(), 1);
        assert_eq!((loaded.config, loaded.sources.paths()), (Config::default(), vec![]));
    }
}

#[test]
fn a_root_file_that_goes_bad_does_not_change_the_routes() {
    let site = Site::with(&[("roots", "0x7\n")]);
    let mut last = site.load("-a @/roots").unwrap();
    site.write("roots", "top_tier\n");
    for _ in 0..2 {
        last = site.reload("-a @/roots", &last).unwrap();
        assert_says(&last.notes, "its last good copy stays in use");
        assert_eq!(last.config.routing.roots, [Guid(7)]);
        let _ = fs::remove_file(site.path("roots"));
    }
}

#[test]
fn tables_that_cannot_be_read_leave_the_routing_to_the_next_engine() {
    let site = Site::with(&[("dump", "no tables\n")]);
    for (flags, engine) in [("-R file -U @/absent", Engine::Auto), ("-R file,updn -U @/dump", Engine::UpDown)] {
        let loaded = site.load(flags).unwrap();
        assert_says(&loaded.notes, "the next engine routes");
        assert_eq!(loaded.config.routing.engines, [engine]);
    }
}

#[test]
fn a_faulty_name_map_is_a_warning_unless_partitions_go_by_names() {
    let partition = |switch| format!("[[partition]]\nname = 'a'\npkey = 1\nfull = ['{switch}/1']\n");
    let site = Site::with(&[("unfinished", "0x7 \"rack1\"\nTBD \"rack2\"\n")]);
    for (file, names) in [("absent", 0), ("unfinished", 1)] {
        let map = format!("[manager]\nnode_name_map = '@/{file}'\n");
        site.write("conf", &(map.clone() + &partition("0x0000000000000007")));
        let loaded = site.load("-F @/conf").unwrap();
        assert_says(&loaded.notes, file);
        assert_eq!(loaded.config.node_names.len(), names);
        site.write("conf", &(map + &partition("rack1")));
        assert_says(&site.load("-F @/conf").unwrap_err(), file);
    }
}

#[test]
fn a_number_of_vls_in_place_of_their_code_is_no_limit() {
    let loaded = configure("max_op_vls 8\n").unwrap();
    assert_says(&loaded.notes, "sets no limit");
    assert_eq!(loaded.config, Config::default());
}

#[test]
fn a_value_that_goes_bad_stays_as_it_was_also_in_the_saved_copy() {
    let site = Site::with(&[("conf", "lmc 9\n")]);
    let mut last = site.load("-F @/conf").unwrap();
    assert_says(&last.notes, "the default applies");
    assert_eq!(last.lost, ["lmc"]);
    for (text, lmc) in [("lmc 2", 2), ("lmc 2x", 2), ("lmc 8", 2), ("qos FALSE", 0), ("lmc 8", 0)] {
        site.write("conf", text);
        last = site.reload("-F @/conf", &last).unwrap();
        assert_eq!(last.config.subnet.lmc, lmc, "{text}");
        let saved: Sources = serde_json::from_str(&serde_json::to_string(&last.sources).unwrap()).unwrap();
        assert_eq!(load_saved(&Flags::default(), &saved).unwrap().config, last.config, "{text}");
    }
}
