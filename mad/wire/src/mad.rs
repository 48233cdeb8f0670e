//! The datagram: its common header, the headers of SMPs, and where it goes.

use std::fmt::{self, Debug, Display};

use crate::ids::debug_as_display;
use crate::{Attribute, DirectedPath, Field, Gid, Key, Layout, Lid, codes};

pub const MAD_SIZE: usize = 256;
const COMMON_HEADER: usize = 24;
const SMP_DATA: std::ops::Range<usize> = 64..128;
const INITIAL_PATH: usize = 128;
const RETURN_PATH: usize = 192;

codes! {
    /// The management class, which says what agent a MAD is for.
    pub enum Class {
        SubnLid = 0x01,
        SubnAdm = 0x03,
        Perf = 0x04,
        /// Mellanox's class, in which its devices give their firmware versions.
        Mellanox = 0x0a,
        Congestion = 0x21,
        /// The class in which rsm managers talk to each other. It is from the range that has an OUI, because NVIDIA
        /// keeps giving the lower vendor classes to its firmware.
        Vendor = 0x3c,
        SubnDirected = 0x81,
    }
}

impl Class {
    /// Subnet management packets use QP0 and VL15; all others QP1.
    pub fn is_smp(self) -> bool {
        matches!(self, Class::SubnLid | Class::SubnDirected)
    }

    pub fn version(self) -> u8 {
        if matches!(self, Class::SubnAdm | Class::Congestion) { 2 } else { 1 }
    }

    /// What tells rsm's class from others with its number: "rsm" in ASCII, which is in the locally administered range.
    pub fn oui(self) -> Option<u32> {
        (self == Class::Vendor).then_some(0x72_736d)
    }

    /// Where the attribute starts.
    pub fn data_offset(self) -> usize {
        match self {
            Class::SubnLid | Class::SubnDirected | Class::Perf | Class::Congestion => 64,
            Class::SubnAdm => 56,
            Class::Vendor => 40,
            Class::Mellanox | Class::Unknown(_) => COMMON_HEADER,
        }
    }
}

codes! {
    pub enum Method {
        Get = 0x01,
        Set = 0x02,
        Send = 0x03,
        Trap = 0x05,
        Report = 0x06,
        TrapRepress = 0x07,
        GetTable = 0x12,
        GetTraceTable = 0x13,
        GetMulti = 0x14,
        Delete = 0x15,
        GetResp = 0x81,
        ReportResp = 0x86,
        GetTableResp = 0x92,
        GetMultiResp = 0x94,
        DeleteResp = 0x95,
    }
}

impl Method {
    pub fn is_response(self) -> bool {
        self.code() & 0x80 != 0 || self == Method::TrapRepress
    }

    /// The method that answers this one.
    pub fn response(self) -> Method {
        match self {
            Method::Set => Method::GetResp,
            Method::Trap => Method::TrapRepress,
            Method::GetTraceTable => Method::GetTableResp,
            other => Method::from_code(other.code() | 0x80),
        }
    }
}

/// A response's status. The high byte belongs to the class.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Status(pub u16);

impl Status {
    pub const OK: Status = Status(0);
    pub const BUSY: Status = Status(0x01);
    pub const REDIRECT: Status = Status(0x02);
    pub const BAD_VERSION: Status = Status(0x04);
    pub const UNSUPPORTED_METHOD: Status = Status(0x08);
    pub const UNSUPPORTED_ATTRIBUTE: Status = Status(0x0c);
    pub const INVALID_FIELD: Status = Status(0x1c);
}

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meaning = match *self {
            Self::OK => "success",
            Self::BUSY => "busy",
            Self::REDIRECT => "redirected",
            Self::BAD_VERSION => "unsupported version",
            Self::UNSUPPORTED_METHOD => "unsupported method",
            Self::UNSUPPORTED_ATTRIBUTE => "unsupported attribute",
            Self::INVALID_FIELD => "invalid field",
            _ => return write!(f, "status {:#06x}", self.0),
        };
        write!(f, "status {:#06x} ({meaning})", self.0)
    }
}

debug_as_display!(Status);

/// Why received bytes are not a MAD.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("only {0} bytes long")]
    TooShort(usize),
    #[error("base version {0}")]
    BaseVersion(u8),
    #[error("a directed route of {0} hops")]
    TooManyHops(u8),
}

/// One datagram, or one whole RMPP transfer with a single set of headers.
///
/// It holds the bytes as they are on the wire, and each method reads or writes its field in place. Make a request with
/// [`Mad::get`] or [`Mad::set`], and read the payload of a reply with [`Mad::attribute`].
#[derive(Clone, PartialEq, Eq)]
pub struct Mad(Vec<u8>);

impl Mad {
    /// A MAD whose attribute is all zeros.
    pub fn new(class: Class, method: Method, attribute: u16, modifier: u32) -> Mad {
        let mut mad = Mad(vec![0; MAD_SIZE]);
        mad.0[..4].copy_from_slice(&[1, class.code(), class.version(), method.code()]);
        mad.put(128, 16, attribute);
        mad.put(160, 32, modifier);
        if let Some(oui) = class.oui() {
            mad.put(296, 24, oui);
        }
        mad
    }

    pub fn get<A: Attribute>(class: Class, modifier: u32) -> Mad {
        Mad::new(class, Method::Get, A::ID, modifier)
    }

    pub fn set<A: Attribute>(class: Class, modifier: u32, value: &A) -> Mad {
        Mad::new(class, Method::Set, A::ID, modifier).with(value)
    }

    /// ibsim's shim delivers only 224 bytes and an RMPP table may be empty, so length alone proves little.
    pub fn parse(bytes: Vec<u8>) -> Result<Mad, Malformed> {
        let mad = Mad(bytes);
        let needed = if mad.class().is_smp() { SMP_DATA.end } else { mad.class().data_offset() };
        if mad.0.len() < needed {
            Err(Malformed::TooShort(mad.0.len()))
        } else if mad.0[0] != 1 {
            Err(Malformed::BaseVersion(mad.0[0]))
        } else if mad.class() == Class::SubnDirected && usize::from(mad.hop_count()) > DirectedPath::MAX_HOPS {
            Err(Malformed::TooManyHops(mad.hop_count()))
        } else {
            Ok(mad)
        }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Reads a header field by its place in bits.
    #[inline]
    pub fn field<T: Field>(&self, offset: usize, width: usize) -> T {
        T::get(&self.0, offset, width)
    }

    /// Writes a header field by its place in bits.
    #[inline]
    pub fn put<T: Field>(&mut self, offset: usize, width: usize, value: T) {
        value.put(&mut self.0, offset, width);
    }

    /// Sets the length in bytes, padding with zeros, as an RMPP table needs.
    pub fn resize(&mut self, len: usize) {
        self.0.resize(len.max(self.class().data_offset()), 0);
    }

    #[inline]
    pub fn class(&self) -> Class {
        self.field(8, 8)
    }

    pub fn class_version(&self) -> u8 {
        self.field(16, 8)
    }

    #[inline]
    pub fn method(&self) -> Method {
        self.field(24, 8)
    }

    /// Without a directed route's direction bit.
    #[inline]
    pub fn status(&self) -> Status {
        Status(if self.class() == Class::SubnDirected { self.field(33, 15) } else { self.field(32, 16) })
    }

    #[inline]
    pub fn tid(&self) -> u64 {
        self.field(64, 64)
    }

    #[inline]
    pub fn set_tid(&mut self, tid: u64) {
        self.put(64, 64, tid);
    }

    #[inline]
    pub fn attribute_id(&self) -> u16 {
        self.field(128, 16)
    }

    #[inline]
    pub fn modifier(&self) -> u32 {
        self.field(160, 32)
    }

    fn data_range(&self) -> std::ops::Range<usize> {
        if self.class().is_smp() { SMP_DATA } else { self.class().data_offset()..self.0.len() }
    }

    pub fn data(&self) -> &[u8] {
        self.0.get(self.data_range()).unwrap_or_default()
    }

    pub fn data_mut(&mut self) -> &mut [u8] {
        let range = self.data_range();
        self.0.get_mut(range).unwrap_or_default()
    }

    pub fn attribute<A: Layout>(&self) -> A {
        A::decode(self.data())
    }

    /// This MAD with `value` in place of its attribute.
    pub fn with<A: Layout>(mut self, value: &A) -> Mad {
        self.data_mut().fill(0);
        value.encode(self.data_mut());
        self
    }

    /// The response to this request: its headers, route and attribute, turned round.
    pub fn response(&self, status: Status) -> Mad {
        let mut mad = self.clone();
        mad.0.resize(MAD_SIZE, 0);
        mad.put(24, 8, self.method().response());
        mad.put(32, 16, status.0 | if self.class() == Class::SubnDirected { 0x8000 } else { 0 });
        mad
    }
}

/// The headers that only SMPs have.
impl Mad {
    #[inline]
    pub fn m_key(&self) -> Key {
        self.field(192, 64)
    }

    pub fn with_m_key(mut self, key: Key) -> Mad {
        self.put(192, 64, key);
        self
    }

    /// This SMP, directed along `path` from end to end.
    pub fn along(mut self, path: &DirectedPath) -> Mad {
        self.0.resize(MAD_SIZE, 0);
        self.put(8, 8, Class::SubnDirected);
        self.put(48, 16, path.hops() as u16);
        self.put(256, 32, [Lid::PERMISSIVE; 2]);
        self.0[INITIAL_PATH..].fill(0);
        self.0[INITIAL_PATH + 1..][..path.hops()].copy_from_slice(path.ports());
        self
    }

    pub fn hop_pointer(&self) -> u8 {
        self.field(48, 8)
    }

    pub fn hop_count(&self) -> u8 {
        self.field(56, 8)
    }

    /// DrSLID and DrDLID, both permissive in a route that is directed from end to end.
    pub fn directed_lids(&self) -> [Lid; 2] {
        self.field(256, 32)
    }

    pub fn initial_path(&self) -> DirectedPath {
        self.path_at(INITIAL_PATH)
    }

    /// The port by which this SMP entered each node on its way.
    pub fn return_path(&self) -> DirectedPath {
        self.path_at(RETURN_PATH)
    }

    pub fn set_return_path(&mut self, path: &DirectedPath) {
        self.0.resize(MAD_SIZE, 0);
        self.0[RETURN_PATH + 1..][..path.hops()].copy_from_slice(path.ports());
    }

    fn path_at(&self, start: usize) -> DirectedPath {
        let ports = self.0.get(start + 1..start + 1 + usize::from(self.hop_count()));
        ports.and_then(DirectedPath::new).unwrap_or(DirectedPath::LOCAL)
    }
}

/// Shows no payload, which may hold a key.
impl Debug for Mad {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}({:#06x}, {:#x})", self.class(), self.method(), self.attribute_id(), self.modifier())
    }
}

/// The global route header of a packet that has one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grh {
    pub gid: Gid,
    pub gid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub flow_label: u32,
}

/// The far end of a packet: where it goes, or where it came from. A response is sent to its request's address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    pub lid: Lid,
    pub qpn: u32,
    pub sl: u8,
    /// Which of the local port's LIDs.
    pub path_bits: u8,
    /// Into the local port's P_Key table.
    pub pkey_index: u16,
    pub grh: Option<Grh>,
}

impl Address {
    /// For a directed-route SMP.
    pub const DIRECTED: Address = Address::smp(Lid::PERMISSIVE);

    /// A port's QP0.
    pub const fn smp(lid: Lid) -> Address {
        Address { lid, qpn: 0, sl: 0, path_bits: 0, pkey_index: 0, grh: None }
    }

    /// A port's QP1.
    pub const fn gsi(lid: Lid) -> Address {
        Address { qpn: 1, ..Address::smp(lid) }
    }
}

/// A MAD with the address of its far end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet {
    pub address: Address,
    pub mad: Mad,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::smp::PortInfo;

    #[test]
    fn a_directed_get_has_the_bytes_that_the_kernel_expects() {
        let mad = Mad::get::<PortInfo>(Class::SubnLid, 7).along(&DirectedPath::new(&[1, 3]).unwrap());
        assert_eq!(mad.bytes()[..8], [1, 0x81, 1, 1, 0, 0, 0, 2]);
        assert_eq!(mad.bytes()[16..24], [0, 0x15, 0, 0, 0, 0, 0, 7]);
        assert_eq!((&mad.bytes()[32..36], &mad.bytes()[128..132]), (&[0xff; 4][..], &[0, 1, 3, 0][..]));
        let response = mad.response(Status::INVALID_FIELD);
        assert_eq!(response.bytes()[3..6], [0x81, 0x80, 0x1c]);
        assert_eq!((response.status(), response.initial_path().ports()), (Status::INVALID_FIELD, &[1, 3][..]));
    }

    #[test]
    fn no_bytes_cause_a_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut parsed = 0;
        for _ in 0..20_000 {
            let mut bytes: Vec<u8> = (0..random.usize(..300)).map(|_| random.u8(..)).collect();
            let start = [1, *random.choice(&[0x01, 0x03, 0x04, 0x81, 0x77]).unwrap()];
            for (byte, value) in bytes.iter_mut().zip(start) {
                *byte = value;
            }
            if let Ok(mad) = Mad::parse(bytes) {
                let response = mad.response(Status::OK).with(&mad.attribute::<PortInfo>());
                assert_eq!((response.bytes().len(), response.tid()), (MAD_SIZE, mad.tid()));
                assert!(mad.initial_path().hops().max(mad.return_path().hops()) <= DirectedPath::MAX_HOPS);
                parsed += 1;
            }
        }
        assert!(parsed > 5_000);
    }
}
