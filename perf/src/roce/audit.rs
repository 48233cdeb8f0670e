//! Following a port's traffic from class to DSCP to priority to PFC and ECN.

use serde::Serialize;

use super::settings::{HEADER_ROOM, Settings, Trust};
use crate::finding::{Finding, Severity};
use crate::nccl::gid_index_fault;
use crate::output::shell_word;

/// What the user says that the application uses.
#[derive(Clone, Copy, Debug, Default)]
pub struct Intent {
    pub class: Option<u8>,
    pub priority: Option<u8>,
    /// Of NCCL, if it uses this port.
    pub gid_index: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Lossless,
    Faulty,
    /// No fault was found, but not everything could be read.
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct Audit {
    pub traffic_class: Option<u8>,
    pub dscp: Option<u8>,
    pub priority: Option<u8>,
    /// Where the driver forces another class: the way of the queue pairs that keep the application's own.
    pub bypass: Option<Bypass>,
    pub verdict: Verdict,
    /// What the switch's port has to match.
    pub switch: Vec<String>,
    #[serde(skip)]
    pub findings: Vec<Finding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Bypass {
    pub traffic_class: u8,
    pub dscp: u8,
    pub priority: Option<u8>,
}

/// `3, 5`, with runs as `24-31`.
pub fn ranges(numbers: &[u8]) -> String {
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    if numbers.is_empty() { "none".into() } else { runs.collect::<Vec<_>>().join(", ") }
}

/// Collects the findings about one port. Each method checks one step of the way, and gives the command that would fix
/// it.
struct Auditor<'a> {
    settings: &'a Settings,
    /// The interface, as a word of a command.
    netdev: String,
    findings: Vec<Finding>,
}

impl Auditor<'_> {
    fn add(&mut self, severity: Severity, kind: &str, message: &str, action: &str) {
        let name = self.settings.name();
        self.findings.push(Finding::new(severity, kind, format!("{name}: {message}"), action).about([name]));
    }

    fn unknown(&mut self, what: &str, action: &str) {
        self.add(Severity::Note, "unknown", what, action);
    }

    fn link(&mut self) {
        let settings = self.settings;
        let netdev = self.netdev.clone();
        if settings.state != "ACTIVE" {
            let message = format!("the port is {}", settings.state);
            self.add(Severity::Error, "port_down", &message, &format!("ip link set dev {netdev} up"));
        }
        if !settings.gids.iter().any(|gid| gid.roce_version == Some(2) && !gid.is_link_local()) {
            let action = format!("ip address add ADDRESS/PREFIX dev {netdev}");
            self.add(Severity::Error, "no_gid", "no RoCE v2 GID has an IP address that can be routed", &action);
        }
        match settings.netdev_mtu {
            Some(mtu) if mtu < 4096 + HEADER_ROOM => {
                let message = format!("the MTU of {mtu} keeps RoCE's below 4096, which costs bandwidth");
                self.add(Severity::Warning, "small_mtu", &message, &format!("ip link set dev {netdev} mtu 4200"));
            }
            Some(_) => {}
            None => self.unknown("the MTU is unknown", ""),
        }
    }

    fn map_command(&self, dscp: u8, priority: u8) -> String {
        format!("dcb app replace dev {} dscp-prio {dscp}:{priority}", self.netdev)
    }

    /// The priority that the traffic really gets, where that can be told.
    fn priority(&mut self, class: Option<u8>, wanted: Option<u8>) -> Option<u8> {
        let settings = self.settings;
        let lossless = wanted.or(settings.pfc.as_ref().and_then(|pfc| pfc.first().copied()));
        match (settings.trust, class) {
            (None, _) => {
                let reason = settings.dcb_error.as_deref().unwrap_or("the driver does not say");
                self.unknown(&format!("the trust mode and the DSCP map are unknown: {reason}"), "");
            }
            (Some(Trust::Pcp), _) if settings.tagged => {
                if wanted.is_none() {
                    let message = "the priority is unknown: the port trusts VLAN tags, so the application's SL decides";
                    self.unknown(message, "Give it with --priority.");
                }
            }
            (Some(Trust::Pcp), _) => {
                let action = match class.zip(lossless) {
                    Some((class, priority)) => self.map_command(class >> 2, priority),
                    None => format!("mlnx_qos -i {} --trust dscp", self.netdev),
                };
                let message = "the port trusts VLAN tags and has no VLAN, so its packets carry no priority";
                self.add(Severity::Error, "trust", message, &action);
            }
            (Some(Trust::Dscp), Some(class)) => {
                let dscp = class >> 2;
                let mapped = settings.dscp_to_priority.get(&(class >> 2)).copied();
                match (mapped, wanted) {
                    (Some(mapped), Some(wanted)) if mapped != wanted => {
                        let message = format!(
                            "traffic class {class} is DSCP {dscp}, which maps to priority {mapped}, not {wanted}"
                        );
                        self.add(Severity::Error, "wrong_priority", &message, &self.map_command(dscp, wanted));
                    }
                    (None, _) => {
                        let action = lossless.map(|priority| self.map_command(dscp, priority)).unwrap_or_default();
                        self.unknown(&format!("the priority of DSCP {dscp} is unknown: the map has no entry"), &action);
                    }
                    _ => {}
                }
                return wanted.or(mapped);
            }
            (Some(Trust::Dscp), None) => self.without_class(wanted),
        }
        wanted
    }

    /// Says which DSCPs would reach a lossless priority, when the application's traffic class is not known.
    fn without_class(&mut self, wanted: Option<u8>) {
        let lossless = wanted.map(|priority| vec![priority]).or(self.settings.pfc.clone()).unwrap_or_default();
        let leading = self.settings.dscp_to_priority.iter().filter(|entry| lossless.contains(entry.1));
        let leading: Vec<_> = leading.map(|entry| *entry.0).collect();
        match lossless.first() {
            Some(&priority) if leading.is_empty() => {
                let message = format!("no DSCP maps to priority {}", ranges(&lossless));
                self.add(Severity::Error, "no_dscp", &message, &self.map_command(priority * 8 + 2, priority));
            }
            Some(_) => {
                let priorities = ranges(&lossless);
                let dscps = ranges(&leading);
                let message =
                    format!("the application's traffic class is unknown; only DSCP {dscps} gets priority {priorities}");
                self.unknown(&message, "Give the class with --tos. It is the DSCP times four, plus 2 for ECN.");
            }
            None => self.unknown("the application's traffic class is unknown", "Give it with --tos."),
        }
    }

    fn pfc(&mut self, priority: Option<u8>, class: Option<u8>) {
        let Some(pfc) = &self.settings.pfc else { return self.unknown("PFC is unknown", "") };
        let enable =
            |priority: &dyn std::fmt::Display| format!("dcb pfc set dev {} prio-pfc {priority}:on", self.netdev);
        match priority {
            Some(priority) if !pfc.contains(&priority) => {
                // The class is named only if it is what leads to this priority.
                let mapped = class.filter(|class| self.settings.dscp_to_priority.get(&(class >> 2)) == Some(&priority));
                let chain = mapped.map(|class| format!("traffic class {class} is DSCP {}, which gets ", class >> 2));
                let message = match chain {
                    Some(chain) => format!("{chain}priority {priority}, and that has no PFC (on: {})", ranges(pfc)),
                    None => format!("priority {priority} has no PFC (on: {})", ranges(pfc)),
                };
                let action = match mapped.zip(pfc.first()) {
                    Some((class, &other)) => {
                        format!("{}  # or: {}", enable(&priority), self.map_command(class >> 2, other))
                    }
                    None => enable(&priority),
                };
                self.add(Severity::Error, "no_pfc", &message, &action);
            }
            None if pfc.is_empty() => self.add(Severity::Error, "no_pfc", "no priority has PFC", &enable(&"PRIORITY")),
            _ => {}
        }
    }

    /// The driver forces its class on the queue pairs that the kernel sets up. Those that a library makes through DEVX
    /// keep the application's, so it has to be right too. `asked` is `None` if nobody has said what that is.
    fn bypass(&mut self, forced: u8, asked: Option<u8>) -> Option<Bypass> {
        let settings = self.settings;
        let class = asked.unwrap_or(0);
        let dscp = class >> 2;
        if dscp == forced >> 2 {
            return None;
        }
        let priority = settings.dscp_to_priority.get(&dscp).copied();
        let fate = match (priority, &settings.pfc) {
            (Some(priority), Some(pfc)) if !pfc.contains(&priority) => format!("priority {priority}, without PFC"),
            (Some(priority), _) => format!("priority {priority}"),
            (None, _) => "an unknown priority".into(),
        };
        let whose = if asked.is_some() { "the application's" } else { "the application's, by default" };
        let message = format!(
            "the driver forces traffic class {forced}, but queue pairs that bypass it keep {whose} {class}, which is \
             DSCP {dscp} and gets {fate}"
        );
        let action =
            format!("export NCCL_IB_TC={forced} NVSHMEM_IB_TRAFFIC_CLASS={forced} UCX_IB_TRAFFIC_CLASS={forced}");
        let severity = if asked.is_some() { Severity::Warning } else { Severity::Note };
        self.add(severity, "forced_class", &message, &action);
        Some(Bypass { traffic_class: class, dscp, priority })
    }

    fn ecn(&mut self, priorities: &[u8]) {
        let settings = self.settings;
        let points =
            [("roce_np", &settings.roce_np, "send CNPs"), ("roce_rp", &settings.roce_rp, "slow down for CNPs")];
        for (point, enabled, duty) in points {
            let Some(enabled) = enabled else {
                self.unknown(&format!("ECN ({point}) is unknown: the driver does not expose it"), "");
                continue;
            };
            let mut off: Vec<_> = priorities.iter().filter(|p| !enabled.contains(p)).map(u8::to_string).collect();
            if priorities.is_empty() && enabled.is_empty() {
                off.push("PRIORITY".into());
            }
            for priority in off {
                let scope = if enabled.is_empty() { "every priority".into() } else { format!("priority {priority}") };
                let message = format!("{point} is off for {scope}, so the port does not {duty}");
                let action = format!("echo 1 > /sys/class/net/{}/ecn/{point}/enable/{priority}", self.netdev);
                self.add(Severity::Error, "no_ecn", &message, &action);
            }
        }
        let Some(dscp) = settings.cnp_dscp else { return self.unknown("the CNP's DSCP is unknown", "") };
        if let Some(priority) = settings.dscp_to_priority.get(&dscp).filter(|priority| priorities.contains(priority)) {
            let message = format!("CNPs have DSCP {dscp} and so priority {priority}, where they wait behind the data");
            let free = (1..=6).rev().find(|other| !priorities.contains(other)).unwrap_or(7);
            let action = match settings.roce_np {
                Some(_) => {
                    let set = format!("echo {} > /sys/class/net/{}/ecn/roce_np/cnp_dscp", free * 8, self.netdev);
                    format!("{set} && {}", self.map_command(free * 8, free))
                }
                None => self.map_command(dscp, free),
            };
            self.add(Severity::Warning, "cnp_priority", &message, &action);
        }
    }
}

fn switch_requirements(settings: &Settings, dscp: Option<u8>, priorities: &[u8]) -> Vec<String> {
    let priority =
        if priorities.is_empty() { "the RoCE priority".into() } else { format!("priority {}", ranges(priorities)) };
    let dscp = dscp.map_or("the application's DSCP".into(), |dscp| format!("DSCP {dscp}"));
    let trust = match settings.trust {
        Some(Trust::Pcp) if settings.tagged => format!("trust the VLAN tag (PCP), and keep {priority}"),
        None => format!("trust what the host trusts, and map {dscp} to {priority}"),
        _ => format!("trust DSCP, and map {dscp} to {priority}"),
    };
    let mut lines = vec![trust, format!("have PFC on for {priority}")];
    lines.push(format!("mark ECN on {priority} at a threshold below the one where PFC pauses"));
    lines.extend(settings.cnp_dscp.map(|dscp| format!("give CNPs (DSCP {dscp}) a strict-priority queue of their own")));
    lines.extend(settings.netdev_mtu.map(|mtu| format!("carry an MTU of {mtu}")));
    lines
}

pub fn audit(settings: &Settings, intent: Intent) -> Audit {
    let netdev = settings.netdev.as_deref().map_or("INTERFACE".into(), shell_word);
    let mut auditor = Auditor { settings, netdev, findings: Vec::new() };
    auditor.link();
    if let Some((message, action)) = intent.gid_index.and_then(|index| gid_index_fault(index, &settings.gids)) {
        auditor.add(Severity::Error, "gid_index", &message, &action);
    }
    // A default of 0 for rdma_cm only means that nobody has set one.
    let class = settings.forced_class.or(intent.class).or(settings.rdma_cm_class.filter(|&class| class != 0));
    let bypass = settings.forced_class.and_then(|forced| auditor.bypass(forced, intent.class));
    let priority = auditor.priority(class, intent.priority);
    auditor.pfc(priority, class);
    // With no priority to follow, every one that has PFC is taken to be meant for RoCE.
    let priorities = priority.map(|priority| vec![priority]).or(settings.pfc.clone()).unwrap_or_default();
    auditor.ecn(&priorities);

    let dscp = class.map(|class| class >> 2);
    let mut findings = auditor.findings;
    findings.sort_by_key(|finding| finding.severity);
    let verdict = match findings.first().map(|finding| finding.severity) {
        None => Verdict::Lossless,
        Some(Severity::Note) => Verdict::Unknown,
        Some(_) => Verdict::Faulty,
    };
    Audit {
        traffic_class: class,
        dscp,
        priority,
        bypass,
        verdict,
        switch: switch_requirements(settings, dscp, &priorities),
        findings,
    }
}
