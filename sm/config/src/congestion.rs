//! The settings of congestion control, which are the attributes that devices get, field by field.

use mad_wire::PortNum;
use mad_wire::congestion::{CaCongestionEntry, CaCongestionSetting, Delay, PortMask, SwitchCongestionSetting};

use crate::value::{self, Parsed, number};

/// OpenSM's limit.
const LONGEST_TABLE: usize = 128;
const LAST_PORT: u8 = 254;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Congestion {
    pub switch: SwitchCongestionSetting,
    pub ca: CaCongestionSetting,
    /// The delays between an adapter's packets, by rising index.
    pub table: Vec<Delay>,
}

impl Congestion {
    /// Gives each SL of a list of `SL:VALUE` its value. A value alone is for every SL.
    pub(crate) fn set_by_sl<T: TryFrom<u64> + Copy>(
        &mut self,
        text: &str,
        most: u64,
        field: impl Fn(&mut CaCongestionEntry) -> &mut T,
    ) -> Parsed<()> {
        let help =
            |_| format!("write a number up to {most} for all SLs, or pairs of an SL and that, such as 0:10,1:20");
        if !text.contains(':') {
            let value = number(text, 0..=most).map_err(help)?;
            for entry in &mut self.ca.entries {
                *field(entry) = value;
            }
            return Ok(());
        }
        for item in value::items(text) {
            let (sl, value) = item.split_once(':').unwrap_or_default();
            let sl: usize = number(sl, 0..=15).map_err(help)?;
            *field(&mut self.ca.entries[sl]) = number(value, 0..=most).map_err(help)?;
        }
        Ok(())
    }

    /// The keys that have a value which devices will ignore, each with the bits that its control map lacks for it.
    pub(crate) fn left_out(&self) -> Vec<(&'static str, u32)> {
        use SwitchCongestionSetting as S;
        let switch = &self.switch;
        let of_switch = [
            (VICTIM_PORTS, S::VICTIM_MASK, switch.victim_mask != PortMask::default()),
            (CREDIT_PORTS, S::CREDIT_MASK, switch.credit_mask != PortMask::default()),
            (THRESHOLD, S::THRESHOLD, switch.threshold != 0),
            (PACKET_SIZE, S::THRESHOLD, switch.packet_size != 0),
            (STARVATION_THRESHOLD, S::STARVATION, switch.starvation_threshold != 0),
            (STARVATION_DELAY, S::STARVATION, switch.starvation_return_delay != Delay::default()),
            (MARKING_RATE, S::MARKING_RATE, switch.marking_rate != 0),
        ];
        let mut left_out = Vec::new();
        for (key, bit, is_set) in of_switch {
            if is_set && switch.control_map & bit == 0 {
                left_out.push((key, bit));
            }
        }
        // One value for all SLs with a map of some is no mistake, so only a map that selects none of them counts.
        let sls_with = |has: fn(&CaCongestionEntry) -> bool| -> u32 {
            self.ca.entries.iter().enumerate().map(|(sl, entry)| u32::from(has(entry)) << sl).sum()
        };
        for (key, sls) in [
            (CCTI_TIMER, sls_with(|entry| entry.ccti_timer != 0)),
            (CCTI_INCREASE, sls_with(|entry| entry.ccti_increase != 0)),
            (TRIGGER_THRESHOLD, sls_with(|entry| entry.trigger_threshold != 0)),
            (CCTI_MIN, sls_with(|entry| entry.ccti_min != 0)),
        ] {
            if sls != 0 && sls & u32::from(self.ca.control_map) == 0 {
                left_out.push((key, sls));
            }
        }
        left_out
    }
}

pub(crate) const ENABLED: &str = "congestion.enabled";
pub(crate) const SWITCH_MAP: &str = "congestion.switch.control_map";
pub(crate) const VICTIM_PORTS: &str = "congestion.switch.victim_ports";
pub(crate) const CREDIT_PORTS: &str = "congestion.switch.credit_ports";
pub(crate) const THRESHOLD: &str = "congestion.switch.threshold";
pub(crate) const PACKET_SIZE: &str = "congestion.switch.packet_size";
pub(crate) const STARVATION_THRESHOLD: &str = "congestion.switch.credit_starvation_threshold";
pub(crate) const STARVATION_DELAY: &str = "congestion.switch.credit_starvation_return_delay";
pub(crate) const MARKING_RATE: &str = "congestion.switch.marking_rate";
pub(crate) const PORT_CONTROL: &str = "congestion.ca.port_control";
pub(crate) const CA_MAP: &str = "congestion.ca.control_map";
pub(crate) const CCTI_TIMER: &str = "congestion.ca.ccti_timer";
pub(crate) const CCTI_INCREASE: &str = "congestion.ca.ccti_increase";
pub(crate) const TRIGGER_THRESHOLD: &str = "congestion.ca.trigger_threshold";
pub(crate) const CCTI_MIN: &str = "congestion.ca.ccti_min";
pub(crate) const TABLE: &str = "congestion.ca.table";

/// The keys that take a list.
pub(crate) const LISTS: [&str; 7] =
    [VICTIM_PORTS, CREDIT_PORTS, CCTI_TIMER, CCTI_INCREASE, TRIGGER_THRESHOLD, CCTI_MIN, TABLE];

pub(crate) fn delay(text: &str) -> Parsed<Delay> {
    let (shift, multiplier) = text.split_once(':').unwrap_or_default();
    match (number(value::trim(shift), 0..=3), number(value::trim(multiplier), 0..=0x3fff)) {
        (Ok(shift), Ok(multiplier)) => Ok(Delay { shift, multiplier }),
        _ => Err("write a shift (0 to 3) and a multiplier (0 to 16383), such as 0:100".into()),
    }
}

pub(crate) fn table(text: &str) -> Parsed<Vec<Delay>> {
    if value::items(text).nth(LONGEST_TABLE).is_some() {
        return Err(format!("keep the table to {LONGEST_TABLE} entries"));
    }
    let entry = |(item, index)| delay(item).map_err(|help| format!("entry {index} of the table, from 0: {help}"));
    value::items(text).zip(0..).map(entry).collect()
}

/// OpenSM reads as much of a table as it has room for.
pub(crate) fn translate_table(text: &str) -> String {
    let entries = text.split(',').map(|entry| entry.replace(char::is_whitespace, "")).filter(|entry| !entry.is_empty());
    entries.take(LONGEST_TABLE).collect::<Vec<_>>().join(",")
}

/// Port numbers and ranges of them, such as `1-18,20`.
pub(crate) fn ports(text: &str) -> Parsed<PortMask> {
    let mut mask = PortMask::default();
    for item in value::items(text) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        match (first.parse::<u8>(), last.parse::<u8>()) {
            (Ok(first), Ok(last)) if first <= last && last <= LAST_PORT => {
                for port in first..=last {
                    mask.insert(PortNum(port));
                }
            }
            _ => return Err(format!("write port numbers up to {LAST_PORT}, such as \"1-18,20\"")),
        }
    }
    Ok(mask)
}

/// The ports of OpenSM's mask, which is hexadecimal with or without `0x`.
pub(crate) fn translate_mask(text: &str) -> Parsed<String> {
    let digits: Option<Vec<u32>> =
        value::hex_digits(text).unwrap_or(text).chars().rev().map(|c| c.to_digit(16)).collect();
    let digits = digits.filter(|digits| (1..=64).contains(&digits.len())).ok_or("write 0x and up to 64 hex digits")?;
    let is_set = |port: usize| digits.get(port / 4).is_some_and(|digit| digit >> (port % 4) & 1 != 0);
    let members: Vec<usize> = (0..=LAST_PORT.into()).filter(|&port| is_set(port)).collect();
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    Ok(members.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(","))
}

/// `SL:VALUE` for OpenSM's `SL VALUE`.
pub(crate) fn translate_by_sl(text: &str) -> Parsed<String> {
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        [sl, value] => Ok(format!("{}:{value}", number::<u8>(sl, 0..=15).map_err(|_| "write an SL from 0 to 15")?)),
        _ => Err("write an SL, a space, and its value".into()),
    }
}
