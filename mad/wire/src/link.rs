//! What a link can carry: MTU, width, speed and rate.

use std::cmp::Ordering;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::attribute::newtype_field;
use crate::ids::debug_as_display;

/// An MTU by its code, 1 (256 bytes) to 5 (4096). Codes order as sizes do.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Mtu(pub u8);

impl Mtu {
    pub const B256: Mtu = Mtu(1);
    pub const B2048: Mtu = Mtu(4);
    pub const B4096: Mtu = Mtu(5);

    pub fn bytes(self) -> Option<u16> {
        (1..=5).contains(&self.0).then(|| 128 << self.0)
    }

    /// Also takes a size as IPoIB shows it, four bytes short.
    pub fn from_bytes(bytes: u32) -> Option<Mtu> {
        (1..=5).find(|code| [128 << code, (128 << code) - 4].contains(&bytes)).map(Mtu)
    }
}

impl Display for Mtu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.bytes().map_or_else(|| format!("unknown ({})", self.0), |bytes| bytes.to_string()))
    }
}

/// A rate by its SA code. Codes do not order as rates do; this type orders by rate.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rate(pub u8);

/// Mb/s for the codes from 2 up.
const RATES: [u32; 23] = [
    2_500, 10_000, 30_000, 5_000, 20_000, 40_000, 60_000, 80_000, 120_000, 14_000, 56_000, 112_000, 168_000, 25_000,
    100_000, 200_000, 300_000, 28_000, 50_000, 400_000, 600_000, 800_000, 1_200_000,
];

impl Rate {
    pub const SLOWEST: Rate = Rate(2);
    pub const GBPS_10: Rate = Rate(3);

    pub fn mbps(self) -> Option<u32> {
        RATES.get(usize::from(self.0.checked_sub(2)?)).copied()
    }

    /// Every rate that has a code.
    pub fn all() -> impl Iterator<Item = Rate> {
        (2..).take(RATES.len()).map(Rate)
    }

    /// The fastest rate with a code that does not exceed `mbps`, or else the slowest of all.
    pub fn at_most(mbps: u32) -> Rate {
        Self::all().filter(|rate| rate.mbps() <= Some(mbps)).max().unwrap_or(Self::SLOWEST)
    }
}

impl Ord for Rate {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.mbps(), self.0).cmp(&(other.mbps(), other.0))
    }
}

impl PartialOrd for Rate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.mbps() {
            Some(mbps) => f.pad(&format!("{} Gb/s", f64::from(mbps) / 1000.0)),
            None => f.pad(&format!("unknown ({})", self.0)),
        }
    }
}

/// A set of link widths as PortInfo has them. An active width is a set of one.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct LinkWidth(pub u8);

/// Each width's bit and lanes, narrowest first. 2x came last to the specification and has the highest bit.
const WIDTHS: [(u8, u8); 5] = [(1, 1), (16, 2), (2, 4), (4, 8), (8, 12)];

impl LinkWidth {
    pub const X4: LinkWidth = LinkWidth(2);

    pub fn from_lanes(lanes: u8) -> Option<LinkWidth> {
        WIDTHS.iter().find(|width| width.1 == lanes).map(|width| LinkWidth(width.0))
    }

    /// The lanes of the widest member.
    pub fn lanes(self) -> Option<u8> {
        WIDTHS.iter().rev().find(|width| self.0 & width.0 != 0).map(|width| width.1)
    }
}

impl Display for LinkWidth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = WIDTHS.iter().filter(|w| self.0 & w.0 != 0).map(|w| format!("{}x", w.1)).collect();
        f.pad(&if names.is_empty() { format!("unknown ({})", self.0) } else { names.join(" or ") })
    }
}

/// The speed of one lane, slowest first. PortInfo spreads it over three fields and a vendor's attribute.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum LinkSpeed {
    Unknown(u8),
    Sdr,
    Ddr,
    Qdr,
    Fdr10,
    Fdr,
    Edr,
    Hdr,
    Ndr,
    Xdr,
}

/// What is known of one lane at some speed.
struct SpeedFacts {
    name: &'static str,
    /// The nominal speed, which rates are made of.
    mbps: u32,
    /// What is left after encoding.
    data_mbps: u32,
}

impl LinkSpeed {
    pub const ALL: [LinkSpeed; 9] =
        [Self::Sdr, Self::Ddr, Self::Qdr, Self::Fdr10, Self::Fdr, Self::Edr, Self::Hdr, Self::Ndr, Self::Xdr];

    fn facts(self) -> Option<SpeedFacts> {
        let (name, mbps, data_mbps) = match self {
            Self::Unknown(_) => return None,
            Self::Sdr => ("SDR", 2_500, 2_000),
            Self::Ddr => ("DDR", 5_000, 4_000),
            Self::Qdr => ("QDR", 10_000, 8_000),
            Self::Fdr10 => ("FDR10", 10_000, 10_000),
            Self::Fdr => ("FDR", 14_000, 13_636),
            Self::Edr => ("EDR", 25_000, 25_000),
            Self::Hdr => ("HDR", 50_000, 50_000),
            Self::Ndr => ("NDR", 100_000, 100_000),
            Self::Xdr => ("XDR", 200_000, 200_000),
        };
        Some(SpeedFacts { name, mbps, data_mbps })
    }

    pub fn from_name(name: &str) -> Option<LinkSpeed> {
        Self::ALL.into_iter().find(|speed| speed.facts().is_some_and(|facts| facts.name.eq_ignore_ascii_case(name)))
    }

    /// The nominal Mb/s of a link this wide, as `ibstat` and the SA give it.
    pub fn mbps(self, width: LinkWidth) -> Option<u32> {
        Some(self.facts()?.mbps * u32::from(width.lanes()?))
    }

    /// The Mb/s that a link this wide has left for packets after its encoding.
    pub fn data_mbps(self, width: LinkWidth) -> Option<u32> {
        Some(self.facts()?.data_mbps * u32::from(width.lanes()?))
    }
}

impl Display for LinkSpeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.facts()) {
            (Self::Unknown(code), _) => f.pad(&format!("unknown ({code})")),
            (_, facts) => f.pad(facts.map_or("", |facts| facts.name)),
        }
    }
}

newtype_field!(Mtu, Rate, LinkWidth);
debug_as_display!(Mtu, Rate, LinkWidth, LinkSpeed);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_hdr_port_runs_at_100_gbps() {
        let mbps = LinkSpeed::Hdr.mbps(LinkWidth(16)).unwrap();
        assert_eq!((LinkWidth(16).to_string(), Rate::at_most(mbps)), ("2x".into(), Rate(16)));
        assert_eq!(LinkWidth(1 | 2 | 16).lanes(), Some(4));
    }

    #[test]
    fn rates_order_by_speed_and_round_down() {
        assert!(Rate(5) < Rate(3) && Rate(15) < Rate(12) && Rate(10) < Rate(14));
        assert_eq!([0, 39_999, 2_400_000].map(Rate::at_most), [Rate(2), Rate(4), Rate(24)]);
        assert_eq!([0, 1, 25, 255].map(|code| Rate(code).mbps()), [None; 4]);
    }

    #[test]
    fn mtus_read_as_ipoib_shows_them_too() {
        assert_eq!([4096, 4092, 2044, 9000].map(Mtu::from_bytes), [Some(Mtu(5)), Some(Mtu(5)), Some(Mtu(4)), None]);
        assert_eq!([0, 1, 5, 200].map(|code| Mtu(code).bytes()), [None, Some(256), Some(4096), None]);
    }
}
