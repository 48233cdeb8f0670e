//! One Get and its answer, without headers and without keys.

use std::ops::Range;

use mad_wire::congestion::{CaCongestionSetting, CongestionInfo, CongestionTableBlock, SwitchCongestionSetting};
use mad_wire::mellanox::GeneralInfo;
use mad_wire::pma::{ClassPortInfo, FecCounters, PortCounters, PortCountersExtended};
use mad_wire::registers::{ACCESS_REGISTER, Query};
use mad_wire::sa::NodeRecord;
use mad_wire::smp::{
    AdaptiveRoutingInfo, GuidInfo, LftBlock, MftBlock, MlnxCapabilities, MlnxExtPortInfo, NodeDescription, NodeInfo,
    PKeyBlock, PortInfo, PortInfoExtended, SlToVl, SmInfo, SwitchInfo, VlArbBlock,
};
use mad_wire::{Attribute, Class, Layout, Mad, Method, PortNum, Status};

/// An attribute's bytes, without the zeros at their end.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Data(Box<[u8]>);

impl Data {
    pub(crate) fn new(bytes: &[u8]) -> Data {
        let used = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        Data(bytes[..used].into())
    }

    fn without_keys(mad: &Mad) -> Data {
        let mut bytes = mad.data().to_vec();
        for place in keys_in(mad) {
            let end = place.end.min(bytes.len());
            bytes[place.start.min(end)..end].fill(0);
        }
        Data::new(&bytes)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn decode<A: Layout>(&self) -> A {
        A::decode(&self.0)
    }

    /// `mad` with this as its attribute.
    pub fn put_in(&self, mut mad: Mad) -> Mad {
        let room = mad.data_mut();
        let used = room.len().min(self.0.len());
        room.fill(0);
        room[..used].copy_from_slice(&self.0[..used]);
        mad
    }
}

/// The bytes of a MAD's attribute that may hold a key.
#[allow(clippy::single_range_in_vec_init)]
fn keys_in(mad: &Mad) -> Vec<Range<usize>> {
    const ALL: Range<usize> = 0..usize::MAX;
    match (mad.class(), mad.attribute_id()) {
        (class, PortInfo::ID) if class.is_smp() => vec![0..8],
        // After the SM_Key and the state, rsm managers tell each other their earlier M_Keys.
        (class, SmInfo::ID) if class.is_smp() => vec![8..16, SmInfo::SIZE..ALL.end],
        // The Q_Keys for redirection and for traps.
        (Class::Perf | Class::Congestion, ClassPortInfo::ID) => vec![36..40, 68..72],
        (Class::Congestion, mad_wire::congestion::CongestionKeyInfo::ID) => vec![0..8],
        // The VS_Key.
        (Class::Mellanox, _) => vec![0..8],
        // The SA's records embed other attributes, and a capture only needs to know whether it answers.
        (Class::SubnAdm, _) => vec![ALL],
        _ => Vec::new(),
    }
}

/// A Get. Two are equal if a device would give them the same answer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Question {
    /// [`Class::SubnDirected`] stands for an SMP however it was routed.
    pub class: Class,
    pub attribute: u16,
    pub modifier: u32,
    /// It names the port of a counter or a register.
    pub data: Data,
}

impl Question {
    pub fn of(mad: &Mad) -> Question {
        let (class, data) = if mad.class().is_smp() {
            (Class::SubnDirected, Data::default())
        } else {
            (mad.class(), Data::without_keys(mad))
        };
        Question { class, attribute: mad.attribute_id(), modifier: mad.modifier(), data }
    }

    pub fn new<A: Attribute>(class: Class, modifier: u32) -> Question {
        Question { class, attribute: A::ID, modifier, data: Data::default() }
    }

    pub fn smp<A: Attribute>(modifier: u32) -> Question {
        Question::new::<A>(Class::SubnDirected, modifier)
    }

    /// For a port's counters. Each attribute of counters has PortSelect in the same place.
    pub fn counters<A: Attribute>(port: PortNum) -> Question {
        Question { data: Data::new(&[0, port.0]), ..Question::new::<A>(Class::Perf, 0) }
    }

    /// It is always a Get.
    pub fn mad(&self) -> Mad {
        self.data.put_in(Mad::new(self.class, Method::Get, self.attribute, self.modifier))
    }

    pub fn subject(&self) -> Subject {
        match (self.class, self.attribute) {
            (Class::SubnDirected, NodeInfo::ID) => Subject::NodeInfo,
            (Class::SubnDirected, NodeDescription::ID) => Subject::NodeDescription,
            (Class::SubnDirected, SwitchInfo::ID) => Subject::SwitchInfo,
            (Class::SubnDirected, PortInfo::ID) => Subject::PortInfo,
            (Class::SubnDirected, PortInfoExtended::ID) => Subject::PortInfoExtended,
            (Class::SubnDirected, GuidInfo::ID) => Subject::GuidInfo,
            (Class::SubnDirected, PKeyBlock::ID) => Subject::PKeyTable,
            (Class::SubnDirected, SlToVl::ID) => Subject::SlToVlTable,
            (Class::SubnDirected, VlArbBlock::ID) => Subject::VlArbitrationTable,
            (Class::SubnDirected, LftBlock::ID) => Subject::LinearForwardingTable,
            (Class::SubnDirected, MftBlock::ID) => Subject::MulticastForwardingTable,
            (Class::SubnDirected, SmInfo::ID) => Subject::SmInfo,
            (Class::SubnDirected, MlnxExtPortInfo::ID) => Subject::MlnxExtPortInfo,
            (Class::SubnDirected, MlnxCapabilities::ID) => Subject::MlnxCapabilities,
            (Class::SubnDirected, AdaptiveRoutingInfo::ID) => Subject::AdaptiveRoutingInfo,
            (Class::SubnAdm, NodeRecord::ID) => Subject::NodeRecord,
            (Class::Perf, ClassPortInfo::ID) => Subject::ClassPortInfo,
            (Class::Perf, PortCounters::ID) => Subject::PortCounters,
            (Class::Perf, PortCountersExtended::ID) => Subject::PortCountersExtended,
            (Class::Perf, FecCounters::ID) => Subject::FecCounters,
            (Class::Congestion, CongestionInfo::ID) => Subject::CongestionInfo,
            (Class::Congestion, SwitchCongestionSetting::ID | CaCongestionSetting::ID | CongestionTableBlock::ID) => {
                Subject::CongestionSettings
            }
            (Class::Mellanox, GeneralInfo::ID) => Subject::GeneralInfo,
            (Class::Mellanox, ACCESS_REGISTER) => self.register(),
            _ => Subject::Other,
        }
    }

    fn register(&self) -> Subject {
        // The register follows the key and the number of the block. Its first two bytes name a tachometer or a port.
        let index = |at: usize| self.data.bytes().get(12 + at).copied().unwrap_or(0);
        let port = PortNum(index(1));
        let known = [
            (Query::Module(port), Subject::CableModule),
            (Query::BitErrors(port), Subject::BitErrors),
            (Query::LinkDown(port), Subject::LinkDownReason),
            (Query::Temperature, Subject::Temperature),
            (Query::Fans, Subject::Fans),
            (Query::FanAlarms, Subject::FanAlarms),
            (Query::FanSpeed(index(0)), Subject::FanSpeed),
        ];
        let found = known.into_iter().find(|(query, _)| Question::of(&query.mad()) == *self);
        found.map_or(Subject::Other, |(_, subject)| subject)
    }
}

/// What a [`Question`] asks for. Its name in messages is that of the variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    NodeInfo,
    NodeDescription,
    SwitchInfo,
    PortInfo,
    PortInfoExtended,
    GuidInfo,
    PKeyTable,
    SlToVlTable,
    VlArbitrationTable,
    LinearForwardingTable,
    MulticastForwardingTable,
    SmInfo,
    MlnxExtPortInfo,
    MlnxCapabilities,
    AdaptiveRoutingInfo,
    NodeRecord,
    ClassPortInfo,
    PortCounters,
    PortCountersExtended,
    FecCounters,
    CongestionInfo,
    CongestionSettings,
    GeneralInfo,
    CableModule,
    BitErrors,
    LinkDownReason,
    Temperature,
    Fans,
    FanAlarms,
    FanSpeed,
    /// Something that a later version of rsm has asked.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Data(Data),
    Refused(Status),
    Silent,
    /// It was not sent, because the device had left others like it unanswered.
    Skipped,
    /// It could not be sent: the port had no LID to be asked at, or the transport does not carry it.
    Unsent,
    /// It was answered, but what it holds could not be made anonymous.
    Withheld,
}

impl Answer {
    /// A refusal's attribute means nothing, and may be whatever the device had in its buffer, so it is not kept.
    pub fn of(reply: &Mad) -> Answer {
        if reply.status() == Status::OK {
            Answer::Data(Data::without_keys(reply))
        } else {
            Answer::Refused(reply.status())
        }
    }
}

#[cfg(test)]
mod tests {
    use mad_wire::Key;

    use super::*;

    const SECRET: u64 = 0x5ec7_e75e_c7e7_5ec7;

    fn kept(mad: Mad) -> Vec<u8> {
        let Answer::Data(data) = Answer::of(&mad) else { panic!("{mad:?} is no success") };
        data.bytes().into()
    }

    #[test]
    fn no_key_is_kept_and_its_neighbours_are() {
        let port = PortInfo { m_key: Key(SECRET), gid_prefix: 7, ..PortInfo::default() };
        let reply = Mad::get::<PortInfo>(Class::SubnLid, 0).with(&port).with_m_key(Key(SECRET));
        assert_eq!(kept(reply), [&[0; 15][..], &[7]].concat());

        let manager = SmInfo { sm_key: Key(SECRET), priority: 15, ..SmInfo::default() };
        let mut reply = Mad::get::<SmInfo>(Class::SubnDirected, 0).with(&manager);
        reply.data_mut()[SmInfo::SIZE..].fill(0x5e);
        assert_eq!(kept(reply), [&[0; 20][..], &[0xf0]].concat());

        let agent = ClassPortInfo { base_version: 1, redirect_qkey: 9, trap_qkey: 9, ..ClassPortInfo::default() };
        assert_eq!(kept(Mad::get::<ClassPortInfo>(Class::Perf, 0).with(&agent)), [1]);

        // Each of these classes has its key where an SMP has the M_Key.
        for class in [Class::Mellanox, Class::Congestion, Class::Perf, Class::SubnAdm] {
            let mad = Mad::new(class, Method::Get, 0x17, 0).with_m_key(Key(SECRET));
            assert_eq!((Question::of(&mad).data, kept(mad)), (Data::default(), Vec::new()), "{class}");
        }
    }

    #[test]
    fn a_register_is_known_by_all_that_names_it() {
        let subject = |query: Query| Question::of(&query.mad()).subject();
        let queries = [Query::Module(PortNum(40)), Query::LinkDown(PortNum(40)), Query::FanSpeed(9)];
        assert_eq!(queries.map(subject), [Subject::CableModule, Subject::LinkDownReason, Subject::FanSpeed]);
        assert_eq!(
            Question::of(&Mad::new(Class::Mellanox, Method::Get, ACCESS_REGISTER, 0x9021)).subject(),
            Subject::Other
        );
    }
}
