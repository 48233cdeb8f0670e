//! The settings that a reload would change and that no comparison with the devices shows.

use sm_config::{AutoDrain, Cables, Config, Counters, Dumps, History, Http, Manager};

/// Adds the name of each field in which two values of a struct differ. The pattern has no `..`, so that a new field
/// does not compile until it has a name here.
macro_rules! compare {
    ($names:ident, $before:expr, $after:expr, $kind:ident { $($field:ident: $name:literal),* $(,)? }) => {
        let $kind { $($field),* } = &$before;
        $(
            if *$field != $after.$field {
                $names.push($name);
            }
        )*
    };
}

/// Their names in rsm.toml. No value is given, since one may be secret.
pub(super) fn changed_settings(before: &Config, after: &Config) -> Vec<String> {
    let mut names = Vec::new();
    compare! { names, before.manager, after.manager, Manager {
        port: "manager.port",
        priority: "manager.priority",
        start_inactive: "manager.start_inactive",
        keep_master: "manager.keep_master",
        master_priority: "manager.master_priority",
        improve_routes: "routing.improve",
        sweep_interval: "manager.sweep_interval",
        smps_in_flight: "manager.smps_in_flight",
        timeout: "manager.timeout",
        retries: "manager.retries",
        poll_interval: "manager.poll_interval",
        poll_retries: "manager.poll_retries",
        log_file: "manager.log_file",
        log_limit: "manager.log_limit_mib",
        log_append: "manager.log_append",
        metrics: "manager.metrics",
    } }
    compare! { names, before.http, after.http, Http {
        address: "http.address",
        certificate: "http.certificate_file",
        key: "http.key_file",
        url: "http.url",
    } }
    compare! { names, before.counters, after.counters, Counters {
        enabled: "counters.enabled",
        interval: "counters.interval",
        clear: "counters.clear",
    } }
    compare! { names, before.cables, after.cables, Cables {
        enabled: "cables.enabled",
        interval: "cables.interval",
        gets_per_second: "cables.gets_per_second",
        window: "cables.window",
        symbol_ber: "cables.symbol_ber",
        effective_ber: "cables.effective_ber",
        raw_ber: "cables.raw_ber",
        max_temperature: "cables.max_temperature",
    } }
    compare! { names, before.auto_drain, after.auto_drain, AutoDrain {
        mode: "auto_drain.mode",
        budget: "auto_drain.budget",
        uplink_percent: "auto_drain.uplink_percent",
        flaps: "auto_drain.flaps",
        hold: "auto_drain.hold",
    } }
    compare! { names, before.history, after.history, History {
        enabled: "history.enabled",
        keep: "history.keep",
        size: "history.size_mib",
        step: "history.step",
    } }
    compare! { names, before.dumps, after.dumps, Dumps {
        enabled: "dumps.enabled",
        folder: "dumps.folder",
        tables: "dumps.tables",
    } }

    // These shape what the manager does later, even if no device would change now.
    let (old, new) = (&before.subnet, &after.subnet);
    let others = [
        ("subnet.reassign_lids", old.reassign_lids != new.reassign_lids),
        ("subnet.honor_guid2lid", old.honor_guid2lid != new.honor_guid2lid),
        ("subnet.share_solicited_node_mlid", old.share_solicited_node_mlid != new.share_solicited_node_mlid),
        ("subnet.use_mfttop", old.use_mfttop != new.use_mfttop),
        ("subnet.assigned_guid_byte", old.assigned_guid_byte != new.assigned_guid_byte),
        ("keys.cc_key", before.keys.cc_key != after.keys.cc_key),
        ("manager.node_name_map", before.node_names != after.node_names),
        ("perf.hosts", before.perf_hosts != after.perf_hosts),
        // The engines, and what the files that tune them hold.
        ("routing", before.routing != after.routing),
        // A new partition that has no member on the fabric changes no P_Key table.
        ("partition", before.policy.partitions != after.policy.partitions),
    ];
    for (name, differs) in others {
        if differs {
            names.push(name);
        }
    }
    names.into_iter().map(String::from).collect()
}
