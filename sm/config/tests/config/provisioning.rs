//! An orchestrator's edits, and `rsmctl partitions set`.

use std::collections::BTreeMap;

use mad_wire::{Mtu, Rate};
use sm_config::edit::{self, Grant, Lifetime, Settings};
use sm_config::{Membership, Partition, WrittenQos};

use super::*;

const CONF: &str = "# Ours\nDefault=0x7fff : ALL=limited, SELF=full ;  # closed\n";
const TOML: &str =
    "version = 1\n# Ours\n\n[[partition]]\nname = \"Default\"\npkey = 0x7fff\nlimited = [\"ALL\"]  # closed\n";

fn source(text: &str) -> Source {
    Source::new("file", text)
}

fn create(text: &str, pkey: u16, lifetime: Lifetime) -> String {
    edit::create_partition(&source(text), &format!("t{pkey}"), PKey(pkey), lifetime).unwrap()
}

fn try_grant(text: &str, pkey: u16, hosts: &[u64], membership: Membership, claims: bool) -> Result<String, Diagnostic> {
    let grant = |&n: &u64| Grant { guid: host(n), name: format!("node{n}"), membership, index0: Some(claims) };
    edit::grant(&source(text), PKey(pkey), &hosts.iter().map(grant).collect::<Vec<_>>())
}

fn grant(text: &str, pkey: u16, hosts: &[u64], claims: bool) -> String {
    try_grant(text, pkey, hosts, Membership::Full, claims).unwrap()
}

fn partition(text: &str, pkey: u16) -> Partition {
    edit::find(&source(text), &PKey(pkey).to_string()).unwrap().unwrap()
}

#[test]
fn a_second_claim_on_index_0_gives_the_first_partition_a_second_rule_with_its_sl_and_comments() {
    let old = format!("{CONF}a=1, indx0, sl=3 :\n    {}=full,  # rack 1\n    {}=full ;  # rack 2\n", host(1), host(2));
    let new = grant(&create(&old, 2, Lifetime::UntilEmpty), 2, &[1], true);
    let one = host(1);
    let two = host(2);
    let first =
        format!("a=1, indx0, sl=3 :\n    {two}=full ;  # rack 2\na=0x0001, sl=3 :\n    {one}=full ;  # rack 1\n");
    let second = format!("t2=0x0002, indx0 :  # goes with its last member\n    {one}=full ;  # node1\n");
    assert_eq!(new, format!("{CONF}{first}{second}"));
    let before = policy(&old);
    let after = policy(&new);
    let lost = &before.differences(&after)[0];
    assert_eq!(lost.after.unwrap().settings_since(lost.before), [format!("index 0 is given up by {one}")]);
}

#[test]
fn a_table_marks_the_claims_in_comments_only_while_its_members_differ() {
    let whole = grant(&create(TOML, 1, Lifetime::UntilEmpty), 1, &[1, 2], true);
    assert!(whole.contains("index0 = true") && !whole.contains("#index0"));
    let mixed = grant(&whole, 1, &[1], false);
    assert!(mixed.contains("index0 = false") && mixed.contains(&format!("\n#index0 {}\n", host(2))));
    assert_eq!(grant(&mixed, 1, &[1], true), whole);
    assert!(!edit::remove(&source(&mixed), "t1", Some(&[host(2)])).unwrap().contains("#index0"));
}

#[test]
fn a_claim_by_a_keyword_or_a_switchs_ports_is_not_taken_away() {
    let all = create(&format!("{CONF}a=1, indx0 : ALL=full ;\n"), 2, Lifetime::UntilEmpty);
    assert!(try_grant(&all, 2, &[1], Membership::Full, true).unwrap_err().brief().contains("both claim index 0"));
    let cabled = format!("{TOML}\n[[partition]]\nname = \"a\"\npkey = 1\nindex0 = true\nfull = [\"leaf/1-4\"]\n");
    assert!(try_grant(&cabled, 1, &[1], Membership::Full, false).unwrap_err().brief().contains("all of its members"));
}

#[test]
fn only_a_partition_that_was_made_to_go_is_spent_when_it_is_empty() {
    let is_due_for_removal = |text: &str| edit::is_due_for_removal(&source(text), PKey(1)).unwrap();
    for text in [CONF, TOML] {
        for (lifetime, goes) in [(Lifetime::UntilEmpty, true), (Lifetime::UntilDeleted, false)] {
            let filled = grant(&create(text, 1, lifetime), 1, &[1], true);
            assert!(!is_due_for_removal(&filled));
            let emptied = edit::remove(&source(&filled), "t1", Some(&[host(1)])).unwrap();
            assert_eq!(is_due_for_removal(&emptied), goes);
            assert_eq!(edit::remove(&source(&emptied), "t1", None).unwrap(), text);
        }
    }
    assert!(is_due_for_removal("api_pkey_0x1=1 : ;") && !is_due_for_removal("storage=1 : ;"));
}

#[test]
fn settings_are_changed_where_they_stand_and_no_group_is_lost() {
    let set = |text: &str, settings| edit::configure(&source(text), "a", &settings);
    let fast = Settings { mtu: Some(Mtu::B4096), rate: Some(Rate(17)), sl: Some(2), ..Settings::default() };
    let text = "a=1, ipoib, mt=4, defmember=full : 0x1 ; # one\na=1 : 0x2 ;\n";
    let expected = "a=1, ipoib, mtu=5, rate=17, sl=2, defmember=full : 0x1 ; # one\na=1, sl=2 : 0x2 ;\n";
    assert_eq!(set(text, fast).unwrap(), expected);
    let off = Settings { ipoib: Some(false), ..Settings::default() };
    assert_eq!(set(text, off).unwrap(), text.replace(", ipoib", ""));
    assert!(set("a=1, ipoib :\n mgid=ff12:401b::16\n 0x1 ;\n", off).unwrap_err().brief().contains("multicast groups"));
    assert!(set(text, Settings { rate: Some(Rate(25)), ..Settings::default() }).is_err());
}

#[test]
fn generated_pkeys_are_written_out_as_they_are_in_force() {
    let in_force = policy("b=2 : 0x1 ;");
    assert_eq!(edit::pin_pkeys(&source("b : 0x1 ;"), &in_force).unwrap(), "b=0x0002 : 0x1 ;");
}

#[test]
fn any_edits_leave_a_file_of_either_format_meaning_what_was_asked() {
    let mut random = fastrand::Rng::with_seed(19);
    for start in [CONF, TOML] {
        let mut text = (1..=3).fold(start.to_owned(), |text, pkey| create(&text, pkey, Lifetime::UntilDeleted));
        let mut members = BTreeMap::<(u16, u64), (Membership, bool)>::new();
        for _ in 0..300 {
            let pkey = random.u16(1..=3);
            let hosts = [random.u64(1..6), random.u64(1..6)];
            let key = PKey(pkey).to_string();
            let qos = partition(&text, pkey).written;
            let mut expected_qos = qos;
            match random.u8(..5) {
                0 => {
                    text = edit::remove(&source(&text), &key, Some(&hosts.map(host))).unwrap();
                    members.retain(|(own, n), _| *own != pkey || !hosts.contains(n));
                }
                1 => {
                    let mtu = Mtu(random.u8(4..=5));
                    let rate = Rate(random.u8(2..5));
                    let sl = random.u8(..3);
                    let ipoib = Some(random.bool());
                    let settings = Settings { ipoib, index0: None, mtu: Some(mtu), rate: Some(rate), sl: Some(sl) };
                    text = edit::configure(&source(&text), &key, &settings).unwrap();
                    expected_qos = WrittenQos { mtu, rate, sl };
                }
                _ => {
                    let membership = if random.bool() { Membership::Full } else { Membership::Limited };
                    let claims = random.bool();
                    text = try_grant(&text, pkey, &hosts, membership, claims).unwrap();
                    assert_eq!(try_grant(&text, pkey, &hosts, membership, claims).unwrap(), text);
                    for ((_, n), (_, had)) in &mut members {
                        *had &= !(claims && hosts.contains(n));
                    }
                    members.extend(hosts.map(|n| ((pkey, n), (membership, claims))));
                }
            }
            assert_eq!(partition(&text, pkey).written, expected_qos, "{text}");
            for pkey in 1..=3 {
                let found = partition(&text, pkey);
                let own = members.iter().filter(|((own, _), _)| *own == pkey);
                assert_eq!(found.named_ports(), own.clone().map(|((_, n), it)| (host(*n), it.0)).collect(), "{text}");
                assert_eq!(found.index0_ports(), own.filter(|(_, it)| it.1).map(|((_, n), _)| host(*n)).collect());
            }
            assert!(text.starts_with(start) && text.lines().count() < 90, "{text}");
        }
    }
}
