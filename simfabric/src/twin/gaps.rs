//! What a twin does not reproduce, so that nobody takes a rehearsal for more than it is.

use mad_capture::{Answer, Capture, Depth, Reading, Subject};
use mad_wire::smp::{AdaptiveRoutingInfo, SlToVl};
use rsm_text::count;

use super::Managers;

#[derive(Default)]
pub(super) struct Gaps {
    depth: Depth,
    m_keys: usize,
    has_congestion: bool,
    unanswered: usize,
    unsent: usize,
    /// The nodes that refused to show some table, or did not answer for it.
    unread_tables: usize,
    adaptive_switches: usize,
    /// The switches whose SL-to-VL tables are not all the same.
    uneven_switches: usize,
    pub stand_ins: usize,
}

fn is_unread_table(reading: &Reading) -> bool {
    use Subject::{LinearForwardingTable, MulticastForwardingTable, PKeyTable, SlToVlTable, VlArbitrationTable};
    let tables = [LinearForwardingTable, MulticastForwardingTable, PKeyTable, SlToVlTable, VlArbitrationTable];
    !matches!(reading.answer, Answer::Data(_)) && tables.contains(&reading.question.subject())
}

impl Gaps {
    pub fn of(capture: &Capture) -> Gaps {
        let mut gaps = Gaps { depth: capture.depth, m_keys: capture.m_keys, ..Gaps::default() };
        for device in &capture.devices {
            let mut maps: Vec<SlToVl> = Vec::new();
            gaps.unread_tables += usize::from(device.readings.iter().any(is_unread_table));
            for reading in &device.readings {
                let subject = reading.question.subject();
                gaps.has_congestion |= subject == Subject::CongestionInfo;
                match &reading.answer {
                    Answer::Silent | Answer::Skipped => gaps.unanswered += 1,
                    Answer::Unsent | Answer::Withheld => gaps.unsent += 1,
                    Answer::Data(data) if subject == Subject::AdaptiveRoutingInfo => {
                        let info: AdaptiveRoutingInfo = data.decode();
                        gaps.adaptive_switches += usize::from(info.enabled || info.fallback_enabled);
                    }
                    // The low byte is the output port. Port 0 often has a table of its own.
                    Answer::Data(data) if subject == Subject::SlToVlTable && reading.question.modifier as u8 != 0 => {
                        maps.push(data.decode());
                    }
                    Answer::Data(_) | Answer::Refused(_) => {}
                }
            }
            gaps.uneven_switches += usize::from(maps.iter().any(|map| *map != maps[0]));
        }
        gaps
    }

    pub fn describe(&self, managers: Managers) -> Vec<String> {
        let mut gaps: Vec<String> = vec![
            match managers {
                Managers::Present => {
                    "what the managers do: they only show their state, and their SA has no groups or paths"
                }
                Managers::Stopped => "the managers, which count as stopped, and the hosts' joins and queries",
            }
            .into(),
            "which Sets the devices refuse: a capture sends none, so the twin takes what the simulator takes".into(),
            "traffic and time: counters, cables and sensors stand still, and no device is slow".into(),
        ];
        if self.m_keys > 0 {
            gaps.push(format!(
                "the M_Keys of {}: the twin has none, so a configured one is set anew",
                count(self.m_keys, "port")
            ));
        }
        if self.depth == Depth::Default {
            let differ = match self.uneven_switches {
                0 => String::new(),
                uneven => format!(", although the samples differ on {}", count(uneven, "switch")),
            };
            gaps.push(format!("SL-to-VL tables that differ by input port: one was read for each output{differ}"));
            gaps.push(
                "multicast tables past 128 unused MLIDs, and the tables of ports that are down: none was read".into(),
            );
        }
        if !self.has_congestion {
            gaps.push("congestion control, which was not read: the devices say that they have none".into());
        }
        if self.unread_tables > 0 {
            let nodes = count(self.unread_tables, "node");
            gaps.push(format!("the tables that {nodes} would not show: they are as after a reset, and route nothing"));
        }
        if self.adaptive_switches > 0 {
            let switches = count(self.adaptive_switches, "switch");
            gaps.push(format!("the paths of adaptive routing on {switches}: packets follow the linear tables"));
        }
        if self.stand_ins > 0 {
            gaps.push(format!(
                "whatever is behind {} whose far end is unknown: it stays silent",
                count(self.stand_ins, "link")
            ));
        }
        if self.unanswered > 0 {
            gaps.push(format!(
                "the answers to {}, which went unanswered and do so again",
                count(self.unanswered, "Get")
            ));
        }
        if self.unsent > 0 {
            gaps.push(format!(
                "the answers to {}, which could not be sent: the twin refuses them",
                count(self.unsent, "Get")
            ));
        }
        gaps
    }
}
