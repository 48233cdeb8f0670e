//! Replacing what tells whose fabric it is: GUIDs, names, serial numbers and a subnet prefix of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use mad_wire::congestion::CongestionInfo;
use mad_wire::pma::{FecCounters, PortCounters, PortCountersExtended};
use mad_wire::registers::{FanAlarms, FanSpeed, Fans, LinkDown, SERIAL_BYTES, Temperature};
use mad_wire::smp::{NodeDescription, NodeInfo, SlToVl, SwitchInfo};
use mad_wire::{Class, Field, Guid, Layout, MAD_SIZE};

use crate::names::Names;
use crate::{Answer, Capture, Data, Subject};

/// Where the new GUIDs start. It is marked as locally administered, so no maker gives these out.
const FIRST_GUID: u64 = 0x02 << 56;
const SITE_LOCAL: u64 = 0xfec0 << 48;

/// Where an attribute holds something of the site's, in bytes.
#[derive(Default)]
struct Places {
    guids: &'static [usize],
    prefixes: &'static [usize],
    /// Where it ends, if a MAD has room after it. A device may send whatever it had in its buffer there.
    size: Option<usize>,
}

/// `None` for an unknown attribute, whose answer is then withheld. The `match` names every subject, so that a new one
/// has to be judged.
fn places(subject: Subject) -> Option<Places> {
    let none = Places::default();
    let ending = |size| Places { size: Some(size), ..Places::default() };
    // A register starts after 12 bytes of key and block number. Its first 8 bytes say what was asked for, and always
    // stay.
    let register = |size: usize| ending(12 + size.max(8));
    Some(match subject {
        Subject::NodeInfo => Places { guids: &[4, 12, 20], size: Some(NodeInfo::SIZE), ..none },
        Subject::GuidInfo => Places { guids: &[0, 8, 16, 24, 32, 40, 48, 56], ..none },
        Subject::SmInfo => Places { guids: &[0], ..none },
        Subject::PortInfo => Places { prefixes: &[8], ..none },
        // The GIDs for redirection and for traps.
        Subject::ClassPortInfo => Places { prefixes: &[8, 40], guids: &[16, 48], size: Some(72) },
        Subject::SwitchInfo => ending(SwitchInfo::SIZE),
        Subject::SlToVlTable => ending(SlToVl::SIZE),
        Subject::PortCounters => ending(PortCounters::SIZE),
        Subject::PortCountersExtended => ending(PortCountersExtended::SIZE),
        Subject::FecCounters => ending(FecCounters::SIZE),
        Subject::CongestionInfo => ending(CongestionInfo::SIZE),
        Subject::LinkDownReason => register(LinkDown::SIZE),
        Subject::Temperature => register(Temperature::SIZE),
        Subject::Fans => register(Fans::SIZE),
        Subject::FanAlarms => register(FanAlarms::SIZE),
        Subject::FanSpeed => register(FanSpeed::SIZE),
        // These two hold text, which is replaced too.
        Subject::NodeDescription | Subject::CableModule => none,
        Subject::PortInfoExtended
        | Subject::PKeyTable
        | Subject::VlArbitrationTable
        | Subject::LinearForwardingTable
        | Subject::MulticastForwardingTable
        | Subject::MlnxExtPortInfo
        | Subject::MlnxCapabilities
        | Subject::AdaptiveRoutingInfo
        | Subject::NodeRecord
        | Subject::CongestionSettings
        | Subject::GeneralInfo
        | Subject::BitErrors => none,
        Subject::Other => return None,
    })
}

fn serial_place() -> Range<usize> {
    let start = Class::Mellanox.data_offset();
    SERIAL_BYTES.start - start..SERIAL_BYTES.end - start
}

/// The data with the zeros that [`Data`] leaves off.
fn padded(data: &Data) -> Vec<u8> {
    let mut bytes = data.bytes().to_vec();
    bytes.resize(MAD_SIZE, 0);
    bytes
}

/// A cable's serial number without its padding, which the two ends may show differently.
fn serial_in(bytes: &[u8]) -> Vec<u8> {
    bytes[serial_place()].iter().copied().filter(|byte| !matches!(byte, 0 | b' ')).collect()
}

/// Everything in a capture that has to be replaced.
#[derive(Default)]
struct Originals {
    guids: BTreeSet<u64>,
    prefixes: BTreeSet<u64>,
    serials: BTreeSet<Vec<u8>>,
    descriptions: Vec<String>,
}

impl Originals {
    fn of(capture: &Capture) -> Originals {
        let mut found = Originals::default();
        found.guids.extend(capture.devices.iter().map(|device| device.guid.0).chain([capture.origin.0.0]));
        for reading in capture.readings() {
            let subject = reading.question.subject();
            let (Answer::Data(data), Some(places)) = (&reading.answer, places(subject)) else { continue };
            let number = |&at: &usize| u64::get(data.bytes(), at * 8, 64);
            found.guids.extend(places.guids.iter().map(number));
            found.prefixes.extend(places.prefixes.iter().map(number));
            if subject == Subject::NodeDescription {
                found.descriptions.push(data.decode::<NodeDescription>().text());
            } else if subject == Subject::CableModule {
                found.serials.insert(serial_in(&padded(data)));
            }
        }
        // These stand for "none", or are the same at every site.
        found.guids.remove(&0);
        found.serials.remove(&Vec::new());
        found.prefixes.retain(|&prefix| prefix != 0 && !matches!(prefix >> 16, 0xfe80_0000_0000 | 0xfec0_0000_0000));
        found
    }
}

/// The new GUIDs keep the order of the old, since routing breaks ties by it. Neighbours such as an adapter and its
/// ports stay as far apart as they were.
fn new_guids(originals: &BTreeSet<u64>) -> BTreeMap<u64, u64> {
    const NEIGHBOURS: u64 = 16;
    let mut replaced = BTreeMap::<u64, u64>::new();
    for &old in originals {
        let new = match replaced.last_key_value() {
            Some((&last, &new)) if old - last <= NEIGHBOURS => new + (old - last),
            Some((_, &new)) => (new + NEIGHBOURS + 1).next_multiple_of(0x100),
            None => FIRST_GUID + 0x100,
        };
        replaced.insert(old, new);
    }
    replaced
}

struct Replacements {
    guids: BTreeMap<u64, u64>,
    prefixes: BTreeMap<u64, u64>,
    serials: BTreeMap<Vec<u8>, usize>,
    names: Names,
}

impl Replacements {
    fn guid(&self, guid: Guid) -> Guid {
        self.guids.get(&guid.0).map_or(guid, |&new| Guid(new))
    }

    fn data(&self, subject: Subject, data: &Data) -> Option<Data> {
        let places = places(subject)?;
        if subject == Subject::NodeDescription {
            let name = self.names.replace(&data.decode::<NodeDescription>().text());
            return Some(Data::new(&NodeDescription::new(&name).bytes));
        }
        let mut bytes = padded(data);
        for (offsets, replaced) in [(places.guids, &self.guids), (places.prefixes, &self.prefixes)] {
            for &at in offsets {
                if let Some(new) = replaced.get(&u64::get(&bytes, at * 8, 64)) {
                    new.put(&mut bytes, at * 8, 64);
                }
            }
        }
        if subject == Subject::CableModule
            && let Some(number) = self.serials.get(&serial_in(&bytes))
        {
            bytes[serial_place()].copy_from_slice(format!("ANON{number:012}").as_bytes());
        }
        bytes.truncate(places.size.unwrap_or(MAD_SIZE));
        Some(Data::new(&bytes))
    }
}

impl Capture {
    /// Gives each GUID, name, serial number and prefix of the site's another, which is the same wherever it appears.
    /// Nothing is kept from which the originals could be worked out.
    pub fn anonymize(&mut self) {
        let originals = Originals::of(self);
        let new = Replacements {
            guids: new_guids(&originals.guids),
            prefixes: originals.prefixes.into_iter().zip((1..).map(|number: u64| SITE_LOCAL | number << 16)).collect(),
            serials: originals.serials.into_iter().zip(1..).collect(),
            names: Names::new(&originals.descriptions),
        };
        for (guid, _) in self.cables.iter_mut().flatten().chain([&mut self.origin]) {
            *guid = new.guid(*guid);
        }
        for device in &mut self.devices {
            device.guid = new.guid(device.guid);
            for reading in &mut device.readings {
                if let Answer::Data(data) = &reading.answer {
                    reading.answer = new.data(reading.question.subject(), data).map_or(Answer::Withheld, Answer::Data);
                }
            }
        }
        self.is_anonymous = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_device_leaves_after_a_short_attribute_is_cut_off() {
        let (guids, prefixes, serials) = Default::default();
        let new = Replacements { guids, prefixes, serials, names: Names::new(&[]) };
        let buffer = Data::new(&[0xee; 192]);
        for subject in [Subject::PortCounters, Subject::LinkDownReason, Subject::Temperature, Subject::FanSpeed] {
            assert!(new.data(subject, &buffer).unwrap().bytes().len() <= serial_place().start, "{subject:?}");
        }
    }
}
