//! The addresses and keys of a subnet.

use std::fmt::{self, Debug, Display};
use std::net::Ipv6Addr;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

use crate::attribute::newtype_field;

/// Text that is not the identifier it should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not {0}")]
pub struct ParseError(&'static str);

/// A local identifier: the address that switches forward by.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
pub struct Lid(pub u16);

impl Lid {
    pub const UNASSIGNED: Lid = Lid(0);
    pub const MAX_UNICAST: Lid = Lid(0xbfff);
    pub const FIRST_MULTICAST: Lid = Lid(0xc000);
    pub const MAX_MULTICAST: Lid = Lid(0xfffe);
    pub const PERMISSIVE: Lid = Lid(0xffff);

    pub fn is_unicast(self) -> bool {
        (1..=Self::MAX_UNICAST.0).contains(&self.0)
    }

    pub fn is_multicast(self) -> bool {
        (Self::FIRST_MULTICAST..=Self::MAX_MULTICAST).contains(&self)
    }

    pub fn index(self) -> usize {
        usize::from(self.0)
    }

    /// The LIDs that a port with this base LID answers to.
    pub fn range(self, lmc: u8) -> impl Iterator<Item = Lid> + Clone {
        (0..1u16 << (lmc & 7)).filter_map(move |offset| self.0.checked_add(offset).map(Lid))
    }
}

impl Display for Lid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 >= Self::FIRST_MULTICAST.0 { f.pad(&format!("{:#06x}", self.0)) } else { Display::fmt(&self.0, f) }
    }
}

/// A port of a node. Port 0 is a switch's own management port.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
pub struct PortNum(pub u8);

impl PortNum {
    pub const MANAGEMENT: PortNum = PortNum(0);
    /// In a forwarding table: no route.
    pub const NONE: PortNum = PortNum(255);

    pub fn index(self) -> usize {
        usize::from(self.0)
    }
}

impl Display for PortNum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.0, f)
    }
}

/// The permanent identity of a node or a port.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(value_type = String, pattern = "^0x[0-9a-fA-F]{1,16}$", example = "0x0002c903000e0b72")]
pub struct Guid(pub u64);

impl Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:#018x}", self.0))
    }
}

/// Reads `0x2c903000e0b72`, sixteen bare hex digits, and sysfs's `0002:c903:000e:0b72`.
impl FromStr for Guid {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let grouped = |width| text.split(':').all(|group| group.len() == width);
        let digits = match strip_hex_prefix(text) {
            Some(digits) => Some(digits.to_owned()),
            None if grouped(16) || grouped(4) || grouped(2) => Some(text.replace(':', "")).filter(|d| d.len() == 16),
            None => None,
        };
        digits.and_then(|digits| hex(&digits, 16)).map(Guid).ok_or(ParseError("a GUID, such as 0x0002c903000e0b72"))
    }
}

/// A global identifier: a subnet prefix and a port GUID, or a multicast group.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(value_type = String, example = "ff12:401b:ffff::ffff:ffff")]
pub struct Gid(pub u128);

impl Gid {
    pub const DEFAULT_PREFIX: u64 = 0xfe80 << 48;

    pub fn new(prefix: u64, guid: Guid) -> Gid {
        Gid(u128::from(prefix) << 64 | u128::from(guid.0))
    }

    pub fn prefix(self) -> u64 {
        (self.0 >> 64) as u64
    }

    pub fn guid(self) -> Guid {
        Guid(self.0 as u64)
    }

    pub fn is_multicast(self) -> bool {
        self.0 >> 120 == 0xff
    }
}

impl Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(&Ipv6Addr::from_bits(self.0), f)
    }
}

impl FromStr for Gid {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.parse().map(|a: Ipv6Addr| Gid(a.to_bits())).map_err(|_| ParseError("a GID, such as ff12:401b::1"))
    }
}

/// A partition key: fifteen bits that name the partition, under one that marks a full member.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(value_type = String, pattern = "^0x[0-9a-fA-F]{1,4}$", example = "0x0002")]
pub struct PKey(pub u16);

impl PKey {
    /// An unused entry of a table.
    pub const EMPTY: PKey = PKey(0);
    /// The default partition, which carries management traffic.
    pub const DEFAULT: PKey = PKey(0x7fff);

    /// The key of a limited member, which is also the partition's name.
    pub fn base(self) -> PKey {
        PKey(self.0 & 0x7fff)
    }

    pub fn full(self) -> PKey {
        PKey(self.0 | 0x8000)
    }

    pub fn is_full(self) -> bool {
        self.0 & 0x8000 != 0
    }

    pub fn is_valid(self) -> bool {
        self.base() != Self::EMPTY
    }

    /// Whether the holders of these keys can talk: one partition, and at least one full member.
    pub fn reaches(self, other: PKey) -> bool {
        self.is_valid() && self.base() == other.base() && (self.is_full() || other.is_full())
    }
}

impl Display for PKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:#06x}", self.0))
    }
}

impl FromStr for PKey {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let value = strip_hex_prefix(text).map_or_else(|| text.parse().ok(), |d| hex(d, 4).map(|v| v as u16));
        value.map(PKey).ok_or(ParseError("a P_Key, such as 0x8001"))
    }
}

/// An M_Key, SM_Key or SA_Key. It has no `Display`, and `Debug` hides it, so that it cannot reach a log.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub u64);

impl Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("<hidden>")
    }
}

fn strip_hex_prefix(text: &str) -> Option<&str> {
    text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))
}

/// The number that at `most` so many hex digits spell. `from_str_radix` alone would also take a sign.
fn hex(digits: &str, most: usize) -> Option<u64> {
    let valid = digits.len() <= most && digits.bytes().all(|b| b.is_ascii_hexdigit());
    if valid { u64::from_str_radix(digits, 16).ok() } else { None }
}

newtype_field!(Lid, PortNum, Guid, Gid, PKey, Key);

macro_rules! debug_as_display {
    ($($name:ty),*) => {$(
        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }
    )*};
}
pub(crate) use debug_as_display;
debug_as_display!(Lid, PortNum, Guid, Gid, PKey);

/// JSON numbers lose precision past 53 bits, so these travel as the text that administrators know.
macro_rules! serde_as_text {
    ($($name:ty),*) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}
serde_as_text!(Guid, Gid, PKey);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guids_read_in_each_spelling_that_tools_print() {
        for text in ["0x2c903000e0b72", "0X0002C903000E0B72", "0002c903000e0b72", "0002:c903:000e:0b72"] {
            assert_eq!(text.parse(), Ok(Guid(0x0002_c903_000e_0b72)), "{text}");
        }
        for text in ["", "0x", "12", "0x+1", "0x10002c903000e0b72", "2:c903:e:b72", "node01", "0002c903000e0b7é"] {
            assert!(text.parse::<Guid>().is_err(), "{text}");
        }
    }

    #[test]
    fn two_limited_members_cannot_talk() {
        assert!(PKey(0x8001).reaches(PKey(1)) && PKey(1).reaches(PKey(0x8001)));
        assert!(!PKey(1).reaches(PKey(1)) && !PKey(0x8001).reaches(PKey(0x8002)) && !PKey(0x8000).reaches(PKey(0)));
    }

    #[test]
    fn identifiers_travel_as_text_and_keys_stay_hidden() {
        let ids = (Guid(u64::MAX), PKey(0x8001), Gid::new(Gid::DEFAULT_PREFIX, Guid(1)), Lid(7));
        let json = serde_json::to_string(&ids).unwrap();
        assert_eq!(json, r#"["0xffffffffffffffff","0x8001","fe80::1",7]"#);
        assert_eq!(serde_json::from_str::<(Guid, PKey, Gid, Lid)>(&json).unwrap(), ids);
        assert_eq!(format!("{:?}", Key(0x5ec7e7)), "<hidden>");
    }
}
