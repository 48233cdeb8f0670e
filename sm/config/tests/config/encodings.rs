//! Files that are not all UTF-8.

use sm_config::edit::{self, NewPartition, Rewrite, Written};
use sm_config::{Membership, load_saved};

use super::*;

const LATIN1: &[u8] = b"# R\xe9seau\r\nDefault=0x7fff : ALL ;\r\ncaf\xe9=1 : 0x1=full ;  # \xe0 c\xf4t\xe9\r\n";

fn site_with(bytes: &[u8]) -> (Site, PathBuf) {
    let site = Site::with(&[]);
    let path = site.path("file");
    fs::write(&path, bytes).unwrap();
    (site, path)
}

fn add_host(path: &Path) -> Written {
    let members = [(host(1), String::new())];
    let change = |source: &Source| edit::add(source, "1", &members, Membership::Full, &NewPartition::default());
    edit::update(path, Rewrite::Edit, change).unwrap().unwrap()
}

#[test]
fn an_edit_keeps_latin1_in_changed_and_unchanged_lines_and_its_undo_keeps_every_byte() {
    let (_site, path) = site_with(LATIN1);
    let written = add_host(&path);
    let start = b"# R\xe9seau\nDefault=0x7fff : ALL ;\ncaf\xe9=1 : 0x1=full,  # \xe0 c\xf4t\xe9\n";
    assert_eq!(fs::read(&path).unwrap(), [&start[..], b"    0x0002c90300000001=full ;\n"].concat());
    assert_eq!(written.line_with_unknown_bytes, None);
    written.undo(&path).unwrap();
    assert_eq!(fs::read(&path).unwrap(), LATIN1);
}

#[test]
fn an_undo_leaves_a_file_that_someone_has_changed_since() {
    let (_site, path) = site_with(LATIN1);
    let written = add_host(&path);
    fs::write(&path, "a=1 : ;").unwrap();
    written.undo(&path).unwrap();
    assert_eq!(read(&path).text, "a=1 : ;");
}

#[test]
fn an_edit_that_would_damage_bytes_is_refused() {
    // One line goes and the other changes, and both comments read alike.
    let old = b"a=1 :\n  0x1,  # \xe9\n  0x2 ;  # \xe0\n";
    let (_site, path) = site_with(old);
    let refused = edit::update(&path, Rewrite::Edit, |source| edit::remove(source, "a", Some(&[Guid(2)])));
    assert_says(&[refused.unwrap_err()], "has bytes that are not UTF-8");
    assert_eq!(fs::read(&path).unwrap(), old);
}

#[test]
fn a_replacement_keeps_the_bytes_that_the_file_has_and_names_a_line_that_it_lacks() {
    let (_site, path) = site_with(LATIN1);
    let new = "# R\u{fffd}seau\nb=2 : ;  # \u{fffd}t\u{fffd}\n";
    let written = edit::update(&path, Rewrite::Replacement, |_| Ok(new.into())).unwrap().unwrap();
    assert_eq!(written.line_with_unknown_bytes, Some(2));
    assert_eq!(fs::read(&path).unwrap(), b"# R\xe9seau\nb=2 : ;  # \xef\xbf\xbdt\xef\xbf\xbd\n");
}

#[test]
fn a_copy_has_the_bytes_of_its_original() {
    let old = b"# R\xe9seau\na=1 : ;\n";
    let (site, path) = site_with(old);
    edit::write_copy(&path, &site.path("copy"), &read(&path).text).unwrap();
    assert_eq!(fs::read(site.path("copy")).unwrap(), old);
}

#[test]
fn names_that_differ_only_in_undecoded_bytes_do_not_become_one_partition() {
    let (site, _) = site_with(b"caf\xe9 : 0x1 ;\ncaf\xe8 : 0x2 ;\n");
    assert_says(&site.load("-P @/file").unwrap_err(), "this name is not UTF-8");
    let (site, _) = site_with(b"caf\xe9=1 : 0x1 ;\ncaf\xe8=2 : 0x2 ;\n");
    assert_eq!(site.load("-P @/file").unwrap().config.policy.partitions.len(), 3);
}

#[test]
fn a_setting_is_not_lost_to_a_no_break_space_in_latin1() {
    for line in [&b"partition_config_file\xa0/etc/p\n"[..], b"\xa0sm_priority 3\n"] {
        let (site, _) = site_with(&[b"lmc 1\n", line].concat());
        assert_says(&site.load("-F @/file").unwrap_err(), "beside this key that is not UTF-8");
    }
}

#[test]
fn a_line_that_a_shell_added_to_utf16_is_an_error_in_every_format() {
    for (flag, text, line) in [
        ("-P", "a=1 : ALL ;\r\n", "b=2 : ALL ;"),
        ("-F", "sm_priority 1\r\n", "partition_config_file /p"),
        ("-F", "[manager]\r\n", "priority = 1"),
    ] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let start: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(order).collect();
            let flags = format!("{flag} @/file");
            site_with(&start).0.load(&flags).unwrap();
            // The decoder can tell only if the number of bytes is odd.
            for end in ["\n", " \n"] {
                let (site, _) = site_with(&[&start[..], line.as_bytes(), end.as_bytes()].concat());
                assert!(site.load(&flags).is_err(), "{line}{end}");
            }
        }
    }
}

/// Release 0.1.0 read such a file as Windows-1252, and saved its text as UTF-8.
#[test]
fn the_copy_that_an_earlier_release_saved_of_a_latin1_file_opens_and_is_followed_by_that_file() {
    let site = Site::with(&[("file", "# R\u{e9}seau\nweb : 0x1 ;\n")]);
    let earlier = site.load("-P @/file").unwrap();
    let saved = serde_json::to_vec(&earlier.sources).unwrap();
    let saved = serde_json::from_str(&Source::decode(Path::new("saved"), &saved).unwrap().text).unwrap();
    assert_eq!(load_saved(&Flags::default(), &saved).unwrap().config, earlier.config);
    fs::write(site.path("file"), b"# R\xe9seau\nweb : 0x1 ;\n").unwrap();
    assert_eq!(site.reload("-P @/file", &earlier).unwrap().config, earlier.config);
}
