//! The files that tune routing, and the settings of the dump files.

use mad_wire::PortNum;

use super::*;

#[test]
fn each_file_reads_alike_by_flag_and_by_key_however_it_was_saved() {
    let site = Site::with(&[
        ("hosts", "\u{feff}# rack 1\r\n0x21\r\n\r\n0X11 # oss01\r\n"),
        ("ports", "0x9 19 10\r\n0x9\t0x14,3 # slow\r\n0x9 19 7\r\n"),
    ]);
    let keys = "cn_guid_file @/hosts\nio_guid_file @/hosts\nguid_routing_order_file @/hosts\n";
    site.write("conf", &format!("{keys}hop_weights_file @/ports\nport_prof_ignore_file @/ports\nmax_reverse_hops 2\n"));
    for flags in ["-u @/hosts -G @/hosts -X @/hosts -w @/ports -i @/ports", "-F @/conf"] {
        let loaded = site.load(flags).unwrap();
        let tuning = loaded.config.routing.tuning;
        assert_eq!([tuning.compute, tuning.io, tuning.order], [[Guid(0x21), Guid(0x11)]; 3]);
        let [first, second] = [19, 20].map(|port| (Guid(9), PortNum(port)));
        assert_eq!(tuning.hop_weights, [(first, 7), (second, 3)].into());
        assert_eq!((tuning.ignored_ports, loaded.notes), ([first, second].into(), vec![]));
    }
}

#[test]
fn a_bad_line_or_a_missing_file_is_a_warning_that_names_it() {
    let site = Site::with(&[("weights", "0x9 1 2\n0x9 2 256\n0x9 3\n"), ("hosts", "0x9\nnode01\n")]);
    let loaded = site.load("-w @/weights").unwrap();
    assert_eq!(loaded.notes.iter().map(Diagnostic::line).collect::<Vec<_>>(), [Some(2), Some(3)]);
    assert_eq!(loaded.config.routing.tuning.hop_weights.len(), 1);
    for flags in ["-u @/hosts", "-X @/nothing", "-i @/hosts"] {
        let loaded = site.load(flags).unwrap();
        assert_eq!(loaded.config.routing.tuning, Default::default());
        assert_says(&loaded.notes, "rsm routes without it");
    }
}

#[test]
fn an_engine_that_has_no_use_for_a_file_in_opensm_does_not_read_it() {
    let site = Site::with(&[("ports", "0x9 1 2\n")]);
    for (engine, weights, ignored) in [("minhop", 1, 1), ("updn", 0, 1), ("ftree", 0, 0)] {
        let loaded = site.load(&format!("-R {engine} -w @/ports -i @/ports")).unwrap();
        let tuning = loaded.config.routing.tuning;
        assert_eq!((tuning.hop_weights.len(), tuning.ignored_ports.len()), (weights, ignored));
        assert_eq!(loaded.notes.len(), 2 - weights - ignored);
    }
}

#[test]
fn the_routing_bit_of_the_log_flags_turns_the_dumps_of_tables_on() {
    let site = Site::with(&[("conf", "log_flags 0x43\ndump_files_dir /srv/dumps\n")]);
    for (flags, tables) in [("", false), ("-D 0x3f", false), ("-D 64", true), ("-V", true), ("-F @/conf -D 3", false)] {
        assert_eq!(site.load(flags).unwrap().config.dumps.tables, tables, "{flags}");
    }
    let dumps = site.load("-F @/conf").unwrap().config.dumps;
    assert_eq!((dumps.tables, dumps.folder), (true, Some("/srv/dumps".into())));
}
