//! P_Keys that devices hold although the policy does not give them. Each shows that a Set did not arrive, or that
//! someone else has sent one.

use std::collections::BTreeMap;

use mad_wire::PKey;
use rsm_text::Severity;
use sm_config::Enforcement;
use sm_core::fabric::PortId;

use super::Finding;
use super::reading::{Audit, AuditedPort};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Holder {
    EndPort,
    /// An end port whose switch port drops the key.
    BehindEnforcement,
    SwitchPort,
}

/// Whether it matters to the tenants that were asked about that `end` has this key.
fn concerns(audit: &Audit, end: &AuditedPort, key: PKey) -> bool {
    key.base() == PKey::DEFAULT
        || audit.scope.asks_about(key.base())
        || end.tenants.iter().any(|&tenant| audit.asks_about(tenant))
}

pub(super) fn find(audit: &Audit) -> Vec<Finding> {
    let mut strays = BTreeMap::<(Holder, PKey), Vec<PortId>>::new();
    for end in &audit.ends {
        let is_stray = |key: &&PKey| key.is_valid() && !end.may_hold(**key) && concerns(audit, end, **key);
        for &key in end.held.iter().filter(is_stray) {
            let holder = if end.passes(key) { Holder::EndPort } else { Holder::BehindEnforcement };
            strays.entry((holder, key)).or_default().push(end.id);
        }
        let Some((id, switch_port)) = end.switch_port else { continue };
        // With enforcement off, no manager writes a switch port's table and no switch looks at it.
        let checks = switch_port.info.partition_enforcement_inbound || switch_port.info.partition_enforcement_outbound;
        if checks || audit.policy.enforcement != Enforcement::Off {
            for &key in switch_port.pkeys.as_deref().unwrap_or_default().iter().filter(is_stray) {
                strays.entry((Holder::SwitchPort, key)).or_default().push(id);
            }
        }
    }

    let mut findings = Vec::new();
    for ((holder, key), mut ports) in strays {
        ports.dedup();
        let membership = if key.is_full() { "full" } else { "limited" };
        let label = audit.label(key);
        let who = audit.port_names(&ports);
        let held = format!("{label} is held as {membership} by {who}, which the policy does not allow");
        let message = match holder {
            Holder::EndPort => held,
            Holder::BehindEnforcement => format!("{held}. Only the switch port stops it"),
            Holder::SwitchPort => format!("{held} for the host at the far end"),
        };
        let action =
            "Run `rsmctl sweep`, which writes the table again. If another program wrote this key, set an M_Key.";
        findings.push(Finding { kind: "stray_key", severity: Severity::Error, message, action, ports });
    }
    findings
}
