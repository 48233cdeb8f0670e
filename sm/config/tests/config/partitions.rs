//! partitions.conf.

use mad_wire::{Mtu, Rate};
use sm_config::{Enforcement, Group, Member, Membership};

use super::*;

/// The keys of one port in rising order, and the one that claims its index 0.
fn table(policy: &Policy, guid: Guid, is_switch: bool, is_manager: bool) -> (Vec<PKey>, Option<PKey>) {
    let mut keys = Vec::new();
    let mut first = None;
    for partition in &policy.partitions {
        let decides = partition.members.iter().rposition(|(member, _)| match member {
            Member::All => true,
            Member::Cas => !is_switch,
            Member::Switches => is_switch,
            Member::Manager => is_manager,
            other => *other == Member::Port(guid),
        });
        let Some(position) = decides else { continue };
        let membership = partition.members[position].1;
        if membership == Membership::Both && policy.allow_both {
            keys.push(partition.pkey);
        }
        keys.push(if membership == Membership::Limited { partition.pkey } else { partition.pkey.full() });
        if partition.index0 && !partition.index0_exempt.contains(&position) {
            first = keys.last().copied();
        }
    }
    keys.sort();
    (keys, first)
}

/// `record_opensm.py` wrote each `.opensm` file from OpenSM 3.3.23 on ibsim.
#[test]
fn each_accepted_file_gives_the_tables_and_groups_that_opensm_programs() {
    for path in samples("accept") {
        let source = read(&path);
        let has = |flag| source.text.starts_with(&format!("# flags: {flag}"));
        let base = Policy { allow_both: has("-W"), qos: has("-Q"), ..Policy::default() };
        let policy = parse_policy(&source, &base).unwrap().0;
        let recorded = fs::read_to_string(path.with_extension("opensm")).unwrap();
        let (ports, groups): (Vec<_>, Vec<_>) = recorded.lines().partition(|line| line.starts_with("port"));
        assert_eq!(ports.len(), 44);
        for line in ports {
            let words: Vec<_> = line.split_whitespace().collect();
            let (keys, claim) = table(&policy, words[2].parse().unwrap(), words[1] == "SW", words[3] == "manager");
            assert_eq!(keys.iter().map(PKey::to_string).collect::<Vec<_>>(), words[5..], "{path:?}: {line}");
            let first: PKey = words[4].trim_start_matches("first=").parse().unwrap();
            let unclaimed = [PKey::DEFAULT, PKey::EMPTY].contains(&first.base());
            assert!(claim.map_or(unclaimed, |claim| claim == first), "{path:?}: {line}");
        }
        let line = |g: &Group| {
            format!(
                "group {} {} {} {} {} {} {}",
                g.mgid, g.qkey, g.mtu.0, g.rate.0, g.sl, g.traffic_class, g.flow_label
            )
        };
        let mut ours: Vec<_> = policy.partitions.iter().flat_map(|partition| &partition.groups).map(line).collect();
        ours.sort();
        assert_eq!(ours, groups, "{path:?}");
    }
}

#[test]
fn files_as_people_save_them_read_like_the_clean_one() {
    let tenants = policy(include_str!("../data/accept/tenants.conf"));
    for path in samples("same-as-tenants") {
        assert_eq!(policy(&read(&path).text), tenants, "{path:?}");
    }
}

#[test]
fn each_refused_file_is_refused_at_its_line_with_a_fix() {
    for path in samples("refuse") {
        let errors = parse_policy(&read(&path), &Policy::default()).unwrap_err();
        let line = path.file_name().unwrap().to_str().unwrap().split('-').nth(1).map(|line| line.parse().unwrap());
        assert_eq!((errors.len(), errors[0].line(), errors[0].help.is_some()), (1, line, true), "{}", shown(&errors));
    }
}

#[test]
#[ignore = "needs shared/data/partitions"]
fn third_parties_files_are_read() {
    let source = shared("partitions/accept/esos.conf");
    assert_eq!(policy(&source.text), Policy::default());
    let source = shared("partitions/accept/bentwire.conf");
    let keys = table(&policy(&source.text), host(1), false, false).0;
    assert_eq!(keys, [0x8001, 0x8002, 0x8003, 0x9000, 0xffff].map(PKey));
}

#[test]
fn slips_that_opensm_lets_pass_are_errors() {
    for (text, words) in [
        ("a=1 : 0x1= ;", "the membership is missing"),
        ("a=1, defmember : 0x1 ;", "the membership is missing"),
        ("a=1, ipoib=0 : ALL ;", "takes no value"),
        ("a=1, sl=16 : ALL ;", "from 0 to 15"),
        ("a=1, rate=99 : ALL ;", "in Gb/s"),
        ("a=1 : 0x1 0x2 ;", "put a comma between members"),
        ("a=1 : a, b ;", "`a` is not a port GUID"),
        ("a=1 : ALL_CAZ ;", "did you mean `ALL_CAS`?"),
        ("a=1 : ; [b]=2 : ;", "cannot start with `[`"),
        ("a=1 : 0x0 ;", "is not zero"),
        ("a=1 : leaf01/1-16 ;", "only rsm.toml"),
        ("a=1 : mgid=fe80::1 ;", "multicast GID"),
        ("a=1 : mgid=ff12::1, ALL=full ;", "is a member, not a flag"),
        ("a=1 : 0x1 b=2 : 0x2 ;", "this rule has no end"),
        ("a=1 : 0x1,\n", "ends in the middle"),
        ("Partitions of the cluster\na=1 : ALL ;", "start a comment with `#`"),
        ("# only a comment\n", "defines no partition"),
    ] {
        assert_says(&parse(text).expect_err(text), words);
    }
}

#[test]
fn what_would_surprise_gets_a_warning() {
    let default = "Default=0x7fff : ALL=full ;\n";
    for (text, words) in [
        ("a=1 : ALL=FULL ;", "OpenSM would misread a word in this letter case"),
        ("a=1, mtu=4096 : ALL ;", "write mtu=5"),
        ("a=1, rate=100 : ALL ;", "write rate=16"),
        ("a=1 : 0002:c903:0000:0001 ;", "write 0x0002c90300000001"),
        ("a=1 :\n ALL\n;", "a `;` on a line of its own"),
        ("a=0010 : ALL ;", "this P_Key is 0x0008"),
        ("a=1 : ALL", "the last rule has no `;`"),
        ("a=1, sl=3 : ALL ;", "turn QoS on"),
        ("a=1 : ALL=both ;", "`both` means full"),
        ("a : ALL ;", "gets 0x0001"),
        ("a=1 : mgid=ff12:401b::16 ;", "add `ipoib`"),
        ("a=1, ipoib, TClass=96 : mgid=ff12:401b::16 ;", "IPoIB cannot join this group"),
        ("a=1, ipoib : mgid=ff12:601b::2, Q_Key=7 ;", "IPoIB cannot join this group"),
        ("a=1, ipoib : ALL ;\na=1, ipoib, mtu=5 : ;", "the first rule with `ipoib` decides"),
        ("Default : ALL=limited ;", "limited hosts cannot query it"),
    ] {
        assert_says(&parse(&format!("{default}{text}")).expect(text).1, words);
    }
    assert_says(&parse("a=1 : ALL ;").unwrap().1, "IPoIB on ib0");
    assert_eq!(parse(include_str!("../data/accept/tenants.conf")).unwrap().1, []);
}

#[test]
fn a_line_may_hold_any_number_of_guids() {
    let guids: Vec<_> = (1..=3000).map(|number| host(number).to_string()).collect();
    let (policy, notes) = parse(&format!("big=1 : {} ;", guids.join(", "))).unwrap();
    assert_eq!(partition(&policy, 1).members.len(), 3000);
    assert_says(&notes, "a line this long");
}

#[test]
fn two_claims_on_one_ports_index_0_are_an_error() {
    assert_says(
        &parse("a=1, indx0 : 0x1, 0x2 ;\nb=2, indx0 : 0x2 ;").unwrap_err(),
        "index 0 of port 0x0000000000000002",
    );
    assert_says(&parse("a=1, indx0 : 0x1 ;\nb=2, indx0 : ALL ;").unwrap_err(), "`a` and `b` both claim");
    assert_says(&parse("a=1, indx0 : ALL_CAS ;\nb=2, indx0 : ALL ;").unwrap_err(), "the adapters' ports");
    assert!(parse("a=1, indx0 : ALL ;\na=1 : 0x2 ;\nb=2, indx0 : 0x2 ;").is_ok());
    assert!(parse("Default, indx0 : 0x1 ;\nb=2, indx0 : 0x2 ;").is_ok());
}

#[test]
fn a_generated_pkey_never_merges_two_tenants_and_stays_put() {
    let pkeys = |policy: &Policy| policy.partitions[1..].iter().map(|p| (p.name.clone(), p.pkey.0)).collect::<Vec<_>>();
    let before = policy("a : 0x1 ;\nb=1 : 0x2 ;\nc : 0x3 ;");
    assert_eq!(pkeys(&before), [("a".into(), 2), ("b".into(), 1), ("c".into(), 3)]);
    let after = parse_policy(&Source::new("file", "new : 0x4 ;\nc : 0x3 ;"), &before).unwrap().0;
    assert_eq!(pkeys(&after), [("new".into(), 4), ("c".into(), 3)]);
}

#[test]
fn an_sl_needs_qos_and_comes_from_the_last_rule() {
    let source = Source::new("file", "a=1, ipoib, sl=3, mtu=5, rate=7 : ALL ;\nb=2, sl=4 : ALL ;\nb=2 : SELF ;");
    let policy = parse_policy(&source, &Policy { qos: true, ..Policy::default() }).unwrap().0;
    let group = partition(&policy, 1).groups[0];
    assert_eq!((group.sl, group.mtu, group.rate), (3, Mtu::B4096, Rate(7)));
    assert_eq!((partition(&policy, 1).sl, partition(&policy, 2).sl), (3, 0));
}

#[test]
fn the_digest_ignores_order_and_spelling() {
    let digest =
        policy("Default=0x7fff : ALL, SELF=full ;\na=1, ipoib : ALL, 0x1=full, 0x2=full ;\nb=2 : 0x3 ;").digest();
    for same in [
        "other=0x8002 : 3=limi ; # comment\na=1, ipoib, mtu=2048, defmember=full : ALL=l, 0x2, 0x1 ;",
        "a=1 : 0x9=full, ALL_CAS, ALL_SWITCHES, ALL_ROUTERS, 0x2=both, 0x7 ;\nb=2 : 0x3 ;\na=1, ipoib : 0x1=full ;",
        "[[partition]]\nname='b'\npkey=2\nlimited=['0x3']\n\
         [[partition]]\nname='a'\npkey=1\nipoib=true\nfull=['0x2', 0x1]\nlimited=['ALL']",
    ] {
        assert_eq!(policy(same).digest(), digest, "{same}");
    }
}

#[test]
fn the_digest_sees_every_change_that_a_port_would() {
    let texts = [
        "a=1 : ALL, 0x1=full ;",
        "a=1 : 0x1=full, ALL ;",
        "a=2 : ALL, 0x1=full ;",
        "a=1 : ALL, 0x2=full ;",
        "a=1 : ALL_CAS, 0x1=full ;",
        "a=1 : 0x1=full, ALL_CAS ;",
        "a=1, indx0 : ALL, 0x1=full ;",
        "a=1 : ALL ; a=1, indx0 : 0x1=full ;",
        "a=1, ipoib : ALL, 0x1=full ;",
        "a=1, ipoib, mtu=5 : ALL, 0x1=full ;",
        "[[partition]]\nname='a'\npkey=1\nfull=['s/1-2']",
        "[[partition]]\nname='a'\npkey=1\nfull=['s/1-3']",
    ];
    let open = Policy { enforcement: Enforcement::Off, ..policy(texts[0]) };
    let digests: std::collections::HashSet<_> = texts.map(policy).iter().chain([&open]).map(Policy::digest).collect();
    assert_eq!(digests.len(), texts.len() + 1);
}

/// Managers of different releases compare these.
#[test]
fn the_digest_never_changes() {
    let policies = [Policy::default(), policy(include_str!("../data/accept/tenants.conf")), policy(EIGHTEEN_PORTS)];
    assert_eq!(
        policies.map(|policy| policy.digest()),
        [0x2f6e_0080_2cee_8c70, 0xdd3b_f9e9_2f18_5368, 0x8fd2_9d24_919a_caf5]
    );
}
