//! What a plan would change on the ports, with those that change alike put together.

use std::collections::BTreeMap;
use std::fmt::Display;

use rustc_hash::FxHashSet;
use sm_api::{Changes, NotCompared, Port, SettingChange, Subject};
use sm_core::fabric::{OptionalSetting, PortId};
use sm_core::program::{self, Change, Context};
use sm_core::smp::NodeFault;

use crate::control::views::port;

/// A setting, with its values before and after if they are to be shown.
type Setting = (Subject, String, Option<(String, String)>);

pub(super) fn compare(context: Context, faults: &[&NodeFault], changes: &mut Changes) {
    let faulty: FxHashSet<_> = faults.iter().map(|fault| (fault.node, fault.port)).collect();
    let has_fault = |id: PortId| faulty.contains(&(id.node, None)) || faulty.contains(&(id.node, Some(id.port)));
    let mut alike: BTreeMap<Setting, Vec<Port>> = BTreeMap::new();
    let mut unread_pkeys = Vec::new();
    let mut unread_qos = Vec::new();
    let mut unread_others: BTreeMap<OptionalSetting, Vec<Port>> = BTreeMap::new();
    for (id, change) in program::preview(context) {
        let port = port(context.fabric, id);
        let setting = match change {
            Change::Lid { before, after } => {
                changes.lids.push(sm_api::Change { port, before, after });
                continue;
            }
            Change::PKeys { before: Some(before), after } => {
                changes.pkeys.push(sm_api::Change { port, before, after });
                continue;
            }
            Change::PKeys { before: None, .. } => {
                unread_pkeys.push(port);
                continue;
            }
            Change::QosTables if has_fault(id) => {
                unread_qos.push(port);
                continue;
            }
            Change::Unread(setting) => {
                unread_others.entry(setting).or_default().push(port);
                continue;
            }
            // The routes are counted apart.
            Change::LftBlocks(_) => continue,
            Change::QosTables => (Subject::Sls, "the SL-to-VL or VL arbitration tables".into(), None),
            Change::SmSl { before, after } => valued(Subject::Sls, "MasterSMSL", before, after),
            Change::Lmc { before, after } => valued(Subject::Lmc, "LMC", before, after),
            Change::Prefix { before, after } => {
                valued(Subject::Prefix, "GIDPrefix", format!("{before:#018x}"), format!("{after:#018x}"))
            }
            Change::Mtu { before, after } => valued(Subject::Mtus, "NeighborMTU", before, after),
            Change::Vls { before, after } => valued(Subject::Vls, "OperationalVLs", vls(before), vls(after)),
            Change::VlsAtNextLinkUp { before, after } => {
                valued(Subject::Vls, "OperationalVLs, when the link next comes up", vls(before), vls(after))
            }
            Change::MKey => (Subject::MKey, "the M_Key".into(), None),
            Change::MKeyLease { before, after } => valued(Subject::MKey, "M_KeyLeasePeriod", before, after),
            Change::MKeyProtection { before, after } => valued(Subject::MKey, "M_KeyProtectBits", before, after),
            Change::SmLid { before, after } => valued(Subject::Other, "MasterSMLID", before, after),
            Change::State { before, after } => valued(Subject::Other, "PortState", before, after),
            Change::LftTop { before, after } => valued(Subject::Other, "LinearFDBTop", before, after),
            Change::Setting(setting) => (subject_of(setting), setting.to_string(), None),
            Change::Value { setting, before, after } => {
                valued(subject_of(setting), &setting.to_string(), before, after)
            }
        };
        alike.entry(setting).or_default().push(port);
    }
    for ((subject, setting, values), ports) in alike {
        let (before, after) = values.unzip();
        changes.settings.push(SettingChange { subject, setting, before, after, ports });
    }
    let unread = [
        (Subject::Pkeys, "P_Key tables that could not be read", unread_pkeys),
        (Subject::Sls, "SL-to-VL and VL arbitration tables that could not be read", unread_qos),
    ];
    for (subject, reason, ports) in unread {
        if !ports.is_empty() {
            changes.not_compared.push(NotCompared { subjects: vec![subject], reason: reason.into(), ports });
        }
    }
    for (setting, ports) in unread_others {
        let reason = format!("{setting}, which could not be read");
        changes.not_compared.push(NotCompared { subjects: vec![subject_of(setting)], reason, ports });
    }
}

fn valued<T: Display>(subject: Subject, name: &str, before: T, after: T) -> Setting {
    (subject, name.into(), Some((before.to_string(), after.to_string())))
}

fn subject_of(setting: OptionalSetting) -> Subject {
    if setting == OptionalSetting::VlHighLimit { Subject::Sls } else { Subject::Other }
}

/// A code of OperationalVLs, as `smpquery` shows it.
fn vls(code: u8) -> String {
    match code {
        1 => "VL0".into(),
        2..=4 => format!("VL0-{}", (1 << (code - 1)) - 1),
        5 => "VL0-14".into(),
        _ => format!("code {code}"),
    }
}
