//! Files that are within the limit on size, and would still take minutes or gigabytes.

use sm_config::{Member, Membership};

use super::*;

#[test]
fn a_file_of_nothing_but_errors_is_not_read_to_its_end() {
    let many = |item: &str| item.repeat(20_000);
    let table = "[[partition]]\nname = 'a'\npkey = 1\n";
    for text in [
        many("x;"),
        format!("a=1 : {}", many("x,")),
        format!("a=1, {} :", many("x,")),
        format!("a=1 : mgid=ff12::1, {}", many("x,")),
        format!("{table}full = [{}]", many("0,")),
    ] {
        assert_says(&parse(&text).unwrap_err(), "too many errors to read on");
    }
    assert_says(&configure(&format!("lmc 1\n{}", many("x\n"))).unwrap_err(), "too many lines with no known key");
    assert_says(&Site::with(&[("roots", &many("x\n"))]).load("-a @/roots").unwrap().notes, "not shown");
}

#[test]
fn too_many_rules_or_members_are_refused() {
    let ranges = "'leaf/1-254',".repeat(16_000);
    for text in [":;".repeat(100_001), format!("[[partition]]\nname = 'a'\npkey = 1\nfull = [{ranges}]")] {
        assert_says(&parse(&text).unwrap_err(), "more than 100,000 rules or 4,000,000 members");
    }
    assert_says(&parse(&format!("version = 1\n#{}", "x".repeat(16 << 20))).unwrap_err(), "16 MiB for TOML");
}

#[test]
fn a_switchs_name_is_not_copied_without_end() {
    let member = |text: String| parse(&format!("[[partition]]\nname = 'a'\npkey = 1\nfull = ['{text}']")).unwrap_err();
    assert_says(&member(format!("{}/1", "s".repeat(256))), "up to 255 bytes");
    assert_says(&member(format!("s/{}1", "1,".repeat(254))), "from 1 to 254");
}

#[test]
fn a_keyword_that_is_repeated_is_kept_once_and_its_last_entry_decides() {
    let policy = policy(&format!("a=1 : {} 0x5=limited ; a=1 : ALL=full ;", "ALL,".repeat(1000)));
    assert_eq!(
        partition(&policy, 1).members,
        [(Member::Port(Guid(5)), Membership::Limited), (Member::All, Membership::Full)]
    );
}

#[test]
fn deep_nesting_is_refused() {
    for nest in ["[", "{a=", "{a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a="] {
        assert_says(&configure(&format!("version = 1\na = {}", nest.repeat(1000))).unwrap_err(), "not valid TOML");
    }
}
