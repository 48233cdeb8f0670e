//! What would change in the SA's answers: the multicast groups of the policy, and the SL of each partition's paths.

use std::collections::BTreeMap;

use mad_wire::Gid;
use mad_wire::sa::McMemberRecord;
use sm_api::{Changes, SettingChange, Subject};
use sm_config::Config;
use sm_core::sa::policy_groups;

/// For a master, whose SA follows the configuration in force.
pub(super) fn compare_configurations(before: &Config, after: &Config, changes: &mut Changes) {
    let mut present: BTreeMap<Gid, McMemberRecord> =
        policy_groups(before).into_iter().map(|it| (it.mgid, it)).collect();
    for group in policy_groups(after) {
        match present.remove(&group.mgid) {
            Some(held) => compare_group(&held, &group, changes),
            None => note(changes, Subject::Groups, format!("group {}", group.mgid), ["absent", "present"]),
        }
    }
    for mgid in present.keys() {
        note(changes, Subject::Groups, format!("group {mgid}"), ["present", "absent"]);
    }

    let sls: BTreeMap<_, _> = before.policy.partitions.iter().map(|it| (it.pkey, it.sl)).collect();
    for partition in &after.policy.partitions {
        // A QoS policy overrides these, and `levels` compares what it gives.
        if let Some(&sl) = sls.get(&partition.pkey)
            && before.qos_policy.is_none()
            && after.qos_policy.is_none()
        {
            note(changes, Subject::PathSls, format!("the SL of partition {}", partition.pkey), [sl, partition.sl]);
        }
    }
    for ((name, held), (_, planned)) in options(before).into_iter().zip(options(after)) {
        note(changes, Subject::Other, name.into(), [held, planned]);
    }
    let secrets_and_tables = [
        ("the SM_Key", before.keys.sm_key != after.keys.sm_key),
        ("the SA's key", before.keys.sa_key != after.keys.sa_key),
        ("the prefix routes", before.sa.prefix_routes != after.sa.prefix_routes),
    ];
    for (name, differs) in secrets_and_tables {
        if differs {
            let setting = name.into();
            changes.settings.push(SettingChange {
                subject: Subject::Other,
                setting,
                before: None,
                after: None,
                ports: Vec::new(),
            });
        }
    }
}

/// The settings that shape the SA's answers from now on, by their names in rsm.toml.
fn options(config: &Config) -> [(&'static str, String); 6] {
    fn or_unset(value: Option<impl ToString>) -> String {
        value.map_or_else(|| "unset".into(), |value| value.to_string())
    }
    let multicast = &config.multicast;
    [
        ("sa.max_rate_code", or_unset(config.sa.max_rate_code.map(|rate| rate.0))),
        ("multicast.default_mtu", or_unset(multicast.default_mtu)),
        ("multicast.default_rate", or_unset(multicast.default_rate)),
        ("multicast.sl", or_unset(multicast.sl)),
        ("multicast.check_joins", multicast.check_joins.to_string()),
        ("multicast.check_new_groups", multicast.check_new_groups.to_string()),
    ]
}

pub(super) fn compare_group(before: &McMemberRecord, after: &McMemberRecord, changes: &mut Changes) {
    let fields = |group: &McMemberRecord| {
        [
            ("SL", group.sl.to_string()),
            ("MTU", group.mtu.to_string()),
            ("rate", group.rate.to_string()),
            ("P_Key", group.pkey.base().to_string()),
            ("Q_Key", format!("{:#x}", group.qkey)),
            ("traffic class", group.traffic_class.to_string()),
            ("flow label", group.flow_label.to_string()),
            ("packet lifetime", group.life.to_string()),
        ]
    };
    for ((name, held), (_, planned)) in fields(before).into_iter().zip(fields(after)) {
        note(changes, Subject::Groups, format!("the {name} of group {}", after.mgid), [held, planned]);
    }
}

/// Lists a setting if its values before and after differ.
pub(super) fn note(changes: &mut Changes, subject: Subject, setting: String, values: [impl ToString; 2]) {
    let [before, after] = values.map(|value| Some(value.to_string()));
    if before != after {
        changes.settings.push(SettingChange { subject, setting, before, after, ports: Vec::new() });
    }
}
