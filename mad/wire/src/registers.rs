//! The registers of Mellanox's devices that tell of cables, bit errors and sensors, and the Get that reads them.
//!
//! The layouts are those of mstflint's register database, `register_access_table.adb`, and the MAD is that of its
//! `mib_send_gmp_access_reg_mad`. The other ways to read a register use the method Set. Offsets count from the start of
//! the register, and so include its index fields.

use std::ops::Range;

use crate::smp::NodeInfo;
use crate::{Class, Field, Layout, Mad, Method, PortNum, Status, attribute, mellanox};

/// The attribute. Its modifier is the register's ID.
pub const ACCESS_REGISTER: u16 = 0x0051;
/// The status for a register that the device does not have.
pub const NO_SUCH_REGISTER: Status = Status(20);
/// Where the register starts in the MAD, after the VS_Key and the number of the block. All that is read here lies in
/// block 0.
const START: usize = 36;
/// Where the serial number lies in the MAD that answers [`Query::Module`].
pub const SERIAL_BYTES: Range<usize> = START + 68..START + 84;

const PPCNT: u16 = 0x5008;
const PDDR: u16 = 0x5031;
const MFCR: u16 = 0x9001;
const MFSM: u16 = 0x9003;
const FORE: u16 = 0x9007;
const MTMP: u16 = 0x900a;

/// Whether the device may be sent Mellanox's vendor class. Another vendor may mean something else by it.
pub fn may_be_on(node: &NodeInfo) -> bool {
    node.vendor_id == mellanox::VENDOR_ID
}

/// Whether a reply with [`mellanox::GeneralInfo`] says that the device takes [`ACCESS_REGISTER`]. It is bit 20 of the
/// capability mask, the word at byte 160.
pub fn is_offered(general_info: &Mad) -> bool {
    general_info.field(160 * 8 + 11, 1)
}

/// One thing to read. Each variant is answered with the layout of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Query {
    BitErrors(PortNum),
    Module(PortNum),
    LinkDown(PortNum),
    /// Of a switch's ASIC.
    Temperature,
    Fans,
    FanAlarms,
    /// Of the tachometer with this number.
    FanSpeed(u8),
}

/// A field that says what is asked for: its offset and width in bits, and its value.
type Index = (usize, usize, u16);

impl Query {
    fn register(self) -> (u16, Vec<Index>) {
        // With 1 in `pnat`, the number is that of an InfiniBand port.
        let of_port = |port: PortNum, part: Index| vec![(8, 8, port.0.into()), (16, 2, 1), part];
        match self {
            Query::BitErrors(port) => (PPCNT, of_port(port, (26, 6, 0x16))),
            Query::Module(port) => (PDDR, of_port(port, (56, 8, 3))),
            Query::LinkDown(port) => (PDDR, of_port(port, (56, 8, 6))),
            Query::Temperature => (MTMP, vec![(20, 12, 0)]),
            Query::Fans => (MFCR, Vec::new()),
            Query::FanAlarms => (FORE, Vec::new()),
            Query::FanSpeed(tachometer) => (MFSM, vec![(4, 4, tachometer.into())]),
        }
    }

    /// The Get. It leaves PPCNT's `clr` and MTMP's `mtr` at 0, since those would clear what other tools read.
    pub fn mad(self) -> Mad {
        let (id, indexes) = self.register();
        let mut mad = Mad::new(Class::Mellanox, Method::Get, ACCESS_REGISTER, id.into());
        for (offset, width, value) in indexes {
            mad.put(START * 8 + offset, width, value);
        }
        if let Query::Module(_) = self {
            // Power in microwatts, where the default is whole dBm.
            mad.put(START * 8 + 33, 2, 1u8);
        }
        mad
    }

    /// `None` if the reply is too short for the layout, or is about something else than was asked.
    pub fn decode<T: Layout>(self, reply: &Mad) -> Option<T> {
        let (id, indexes) = self.register();
        let register = reply.bytes().get(START..)?;
        let is_echoed = |&(offset, width, value): &Index| u16::get(register, offset, width) == value;
        if register.len() < T::SIZE || reply.modifier() != u32::from(id) || !indexes.iter().all(is_echoed) {
            return None;
        }
        Some(T::decode(register))
    }
}

attribute! {
    /// A bit error rate: the coefficient, times ten to the power of minus the magnitude.
    pub struct CodedRate {
        16 + 8 => magnitude: u8,
        28 + 4 => coefficient: u8,
    }
}

attribute! {
    /// PPCNT's group 0x16, the statistics of the physical layer. All of it counts from the last clear.
    pub struct BitErrors {
          64 +  64 => milliseconds: u64,
         128 +  64 => received_bits: u64,
        /// Those that neither FEC nor the link's retransmission has put right.
         192 +  64 => symbol_errors: u64,
         256 +  64 => corrected_bits: u64,
        /// By lane, before FEC.
         320 + 512 => raw_errors: [u64; 8],
         832 +  32 => raw_rate: CodedRate,
         864 +  32 => effective_rate: CodedRate,
         896 +  32 => symbol_rate: CodedRate,
        /// Those that FEC has not put right.
        1056 +  64 => effective_errors: u64,
    }
}

attribute! {
    /// PDDR's page 3: what is plugged into a port.
    pub struct Module {
        /// 1 if power is in microwatts. With 0 it is in dBm, with a sign.
          33 +   2 => power_unit: u8,
        /// 1 an active cable, 2 an optical module, 3 passive copper, 4 nothing.
          96 +   4 => kind: u8,
        /// In metres. A CMIS module has a power of ten in the top two bits, starting from a tenth.
         104 +   8 => length: u8,
        /// The form. 5, 6, 7, 8 and 10 are CMIS modules.
         112 +   8 => identifier: u8,
         224 + 128 => vendor: [u8; 16],
         352 + 128 => part: [u8; 16],
         480 +  32 => revision: [u8; 4],
         544 + 128 => serial: [u8; 16],
        /// Signed, in 1/256 of a degree. 0 may mean that the module has no sensor.
         672 +  16 => temperature: u16,
         704 + 128 => rx_power: [u16; 8],
         832 + 128 => tx_power: [u16; 8],
        1088 +  16 => temperature_high: u16,
        1152 +  16 => rx_power_high: u16,
        1168 +  16 => rx_power_low: u16,
        1184 +  16 => tx_power_high: u16,
        1200 +  16 => tx_power_low: u16,
    }
}

attribute! {
    /// PDDR's page 6: why the link last went down.
    pub struct LinkDown {
        /// Whose receiver caused it: 1 this end's, 2 the far end's.
         92 + 4 => blame: u8,
        120 + 8 => local_reason: u8,
        152 + 8 => remote_reason: u8,
    }
}

attribute! {
    /// MTMP. Each is signed, in 1/8 of a degree.
    pub struct Temperature {
         48 + 16 => temperature: u16,
        112 + 16 => warning_limit: u16,
    }
}

attribute! {
    /// MFCR.
    pub struct Fans {
        /// A bit for each tachometer that is in use.
        32 + 16 => active: u16,
    }
}

impl Fans {
    pub fn tachometers(self) -> impl Iterator<Item = u8> {
        (0..16).filter(move |bit| self.active >> bit & 1 != 0)
    }
}

attribute! {
    /// FORE. Each has a bit for each tachometer.
    pub struct FanAlarms {
         0 + 16 => too_slow: u16,
        32 + 16 => too_fast: u16,
    }
}

attribute! {
    /// MFSM.
    pub struct FanSpeed {
        48 + 16 => rpm: u16,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_that_is_short_or_about_something_else_is_not_decoded() {
        let query = Query::Module(PortNum(7));
        let mut reply = query.mad().response(Status::OK);
        reply.put(SERIAL_BYTES.start * 8, 128, *b"0123456789abcdef");
        assert_eq!(&query.decode::<Module>(&reply).unwrap().serial, b"0123456789abcdef");
        for other in [Query::Module(PortNum(8)), Query::LinkDown(PortNum(7)), Query::BitErrors(PortNum(7))] {
            assert_eq!(other.decode::<LinkDown>(&reply), None);
        }
        reply.resize(START + Module::SIZE - 1);
        assert_eq!(query.decode::<Module>(&reply), None);
    }
}
