//! The registers of Mellanox's devices.
//!
//! They are written here word by word, at the byte offsets of mstflint's register database. The manager's layouts are
//! not used, so that a mistake in one of the two shows.

use mad_wire::{LinkSpeed, Mad, PortNum, Status};

use super::FANS;
use crate::device::physical::reason;
use crate::device::{Fabric, NodeId, PortId};
use crate::packet::Arrival;
use crate::world::World;
use crate::{Device, Offence, Registers};

/// A port's counters, of which group 0x16 has the bit errors.
const PPCNT: u32 = 0x5008;
/// A port's diagnostics, of which page 3 is its module and page 6 its last loss of link.
const PDDR: u32 = 0x5031;
/// A temperature.
const MTMP: u32 = 0x900a;
/// Which fans there are.
const MFCR: u32 = 0x9001;
/// Which fans are too slow or too fast.
const FORE: u32 = 0x9007;
/// The speed of one fan.
const MFSM: u32 = 0x9003;

const NO_SUCH_REGISTER: Status = Status(20);
const BAD_PARAMETER: Status = Status(28);
/// The bytes of a register that one MAD carries, and where they start in its data.
const BLOCK: usize = 220;
const BLOCK_START: usize = 12;
/// Below the first a fan is too slow, and above the second too fast.
const FAN_LIMITS: [u16; 2] = [3000, 25_000];

/// The register, and its first two words, which say what is asked for.
pub(super) fn key(request: &Mad) -> (u32, u64) {
    (request.modifier(), request.field(36 * 8, 64))
}

impl Device {
    /// What the chip calls itself, for the models that have registers: ConnectX-4 and Switch-IB, and those after them.
    fn hardware_id(&self) -> Option<u32> {
        self.firmware?;
        match self.device_id {
            0x1013..=0x1016 => Some(0x209),
            0x1017..=0x101a => Some(0x20d),
            0x101b..=0x1020 => Some(0x20f),
            0x1021..=0x10ff | 0xa2d2..=0xa2df => Some(0x218),
            0xcb20 => Some(0x247),
            0xcf08 => Some(0x24b),
            0xd2f0 => Some(0x24d),
            0xd2f2..=0xd2ff => Some(0x257),
            _ => None,
        }
    }
}

struct Register([u8; 256]);

impl Register {
    fn starting_with(bytes: &[u8]) -> Register {
        let mut register = Register([0; 256]);
        register.0[..bytes.len()].copy_from_slice(bytes);
        register
    }

    fn word(&self, byte: usize) -> u32 {
        u32::from_be_bytes(self.0.as_chunks().0[byte / 4])
    }

    fn put(&mut self, byte: usize, word: u32) {
        self.0[byte..byte + 4].copy_from_slice(&word.to_be_bytes());
    }

    fn put_long(&mut self, byte: usize, value: u64) {
        self.0[byte..byte + 8].copy_from_slice(&value.to_be_bytes());
    }

    fn put_halves(&mut self, byte: usize, high: u16, low: u16) {
        self.put(byte, u32::from(high) << 16 | u32::from(low));
    }

    fn put_text(&mut self, byte: usize, text: &str) {
        self.0[byte..byte + 16].copy_from_slice(format!("{text:16.16}").as_bytes());
    }
}

/// The magnitude in bits 8 to 15, and the coefficient in bits 0 to 3. No error at all is 15E-255.
fn coded_rate(errors: f64, bits: f64) -> u32 {
    if errors < 1.0 || bits < 1.0 {
        return 255 << 8 | 15;
    }
    let text = format!("{:.0e}", (errors / bits).min(1.0));
    let (coefficient, exponent) = text.split_once('e').unwrap_or_default();
    exponent.trim_start_matches('-').parse().unwrap_or(0u32) << 8 | coefficient.parse().unwrap_or(0u32)
}

impl Fabric {
    fn register_access(&self, node: NodeId) -> Registers {
        self.physical.nodes.get(&node).map_or(Registers::Offered, |state| state.registers)
    }

    pub(crate) fn ignores_mellanox_class(&self, node: NodeId) -> bool {
        self.register_access(node) == Registers::Silent
    }

    pub(crate) fn has_registers(&self, node: NodeId) -> bool {
        self[node].spec.device.hardware_id().is_some() && self.register_access(node) == Registers::Offered
    }

    fn fan_speed(&self, node: NodeId, fan: u8) -> u16 {
        let set = self.physical.nodes.get(&node).and_then(|state| state.fans.get(&fan).copied());
        set.unwrap_or(9000 + 50 * u16::from(fan))
    }

    /// PDDR's page 3, which starts at byte 8.
    fn write_module(&self, id: PortId, register: &mut Register) {
        let Some(serial) = self.serial(id) else { return register.put(8 + 0x04, 4 << 28) };
        let is_optical = self.is_optical(id);
        let is_cmis = self[id].best_rate.speed >= LinkSpeed::Ndr;
        // 20 m, or 2 m. An OSFP module gives those as 2 times 10, and as 20 times 0.1.
        let (kind, length) = match (is_optical, is_cmis) {
            (true, false) => (1, 20),
            (true, true) => (1, 2 << 6 | 2),
            (false, false) => (3, 2),
            (false, true) => (3, 20),
        };
        let identifier = if is_cmis { 8 } else { 0 };
        register.put(8 + 0x04, kind << 28 | length << 16 | identifier << 8);
        register.put_text(8 + 0x14, "Simulated");
        register.put_text(8 + 0x24, if is_optical { "SIM-AOC-20M" } else { "SIM-DAC-2M" });
        register.put(8 + 0x34, u32::from_be_bytes(*b"\0\0A1"));
        register.put_text(8 + 0x3c, &serial);
        if !is_optical {
            return;
        }
        let state = self.physical.ports.get(&id);
        let celsius = state.and_then(|state| state.celsius).unwrap_or(45.5);
        register.put_halves(8 + 0x4c, (celsius * 256.0) as i16 as u16, 33_000);
        register.put_halves(8 + 0x80, 80 * 256, (-10 * 256i16) as u16);

        let in_microwatts = register.word(4) >> 29 & 3 == 1;
        let power = |dbm: f64| match in_microwatts {
            true => (10f64.powf(dbm / 10.0) * 1000.0).round() as u16,
            false => dbm as i16 as u16,
        };
        let first_lane = state.and_then(|state| state.received_dbm).unwrap_or(-1.0);
        register.put_halves(8 + 0x50, power(first_lane), power(-0.8));
        register.put_halves(8 + 0x54, power(-0.6), power(-0.4));
        register.put_halves(8 + 0x60, power(0.5), power(0.6));
        register.put_halves(8 + 0x64, power(0.7), power(0.8));
        register.put_halves(8 + 0x88, power(5.0), power(-10.0));
        register.put_halves(8 + 0x8c, power(4.0), power(-8.0));
    }

    /// PDDR's page 6.
    fn write_link_down(&self, id: PortId, register: &mut Register) {
        let local = self.down_reason(id);
        let remote = self[id].plug.filter(|plug| !plug.cut).map_or(0, |plug| self.down_reason(plug.peer));
        let blame = match (local, remote) {
            (reason::HIGH_BER, _) => 1,
            (_, reason::HIGH_BER) => 2,
            _ => 0,
        };
        register.put(8, blame);
        register.put(8 + 0x04, local.into());
        register.put(8 + 0x08, remote.into());
    }
}

impl World {
    /// Attribute 0x50 of Mellanox's class. The only word of the chip's address space is the one that names the chip,
    /// which mstflint's tools read first.
    pub(crate) fn read_address_space(&self, request: &Arrival) -> Mad {
        const ONE_WORD_AT_0XF0014: u32 = 0x0f01_0014;
        let mad = &request.packet.mad;
        match self.fabric.node_of(request.port).spec.device.hardware_id() {
            Some(chip) if mad.modifier() == ONE_WORD_AT_0XF0014 => {
                let mut response = mad.response(Status::OK);
                response.data_mut()[8..12].copy_from_slice(&chip.to_be_bytes());
                response
            }
            _ => mad.response(Status::UNSUPPORTED_ATTRIBUTE),
        }
    }

    /// Attribute 0x51 of Mellanox's class.
    pub(crate) fn access_register(&mut self, request: &Arrival) -> Mad {
        let mad = &request.packet.mad;
        let node = self.fabric[request.port].node;
        let mut response = mad.response(Status::OK);
        if let Some(fixed) = self.fabric.physical.nodes.get(&node).and_then(|state| state.fixed.get(&key(mad))) {
            response = mad.response(fixed.status());
            response.resize(fixed.bytes().len());
            for (to, from) in response.data_mut().iter_mut().zip(fixed.data()) {
                *to = *from;
            }
            return response;
        }
        if !self.fabric.has_registers(node) {
            return mad.response(Status::UNSUPPORTED_ATTRIBUTE);
        }
        let block = usize::from(mad.field::<u16>(32 * 8, 16));
        let data = &mut response.data_mut()[BLOCK_START..];
        let mut register = Register::starting_with(&data[..8]);
        if let Err(status) = self.fill(request, mad.modifier(), &mut register) {
            return mad.response(status);
        }
        let Some(part) = register.0.chunks(BLOCK).nth(block) else { return mad.response(BAD_PARAMETER) };
        data.fill(0);
        data[..part.len()].copy_from_slice(part);
        response
    }

    /// Fills in a register whose first two words are as they were sent.
    fn fill(&mut self, request: &Arrival, id: u32, register: &mut Register) -> Result<(), Status> {
        let node = self.fabric[request.port].node;
        let first = register.word(0);
        let second = register.word(4);
        let number = PortNum((first >> 16) as u8);
        let port = match number {
            PortNum::MANAGEMENT => Err(BAD_PARAMETER),
            _ => self.fabric[node].port(number).ok_or(BAD_PARAMETER),
        };
        let fans = |is_wanted: &dyn Fn(u16) -> bool| {
            let wanted = (1..=FANS).filter(|&fan| is_wanted(self.fabric.fan_speed(node, fan)));
            wanted.map(|fan| 1u16 << fan).sum::<u16>()
        };
        match id {
            PPCNT if first & 0x3f == 0x16 => {
                if second >> 31 != 0 {
                    self.violate(request, Offence::Harmful, "it clears the counts of bit errors");
                }
                self.write_bit_errors(port?, register);
            }
            PDDR if second & 0xff == 3 => self.fabric.write_module(port?, register),
            PDDR if second & 0xff == 6 => self.fabric.write_link_down(port?, register),
            PPCNT | PDDR => return Err(BAD_PARAMETER),
            _ if !self.fabric[node].is_switch() => return Err(NO_SUCH_REGISTER),
            // Sensor 0 is that of the ASIC.
            MTMP if first & 0xfff == 0 => {
                let celsius = self.fabric.physical.nodes.get(&node).and_then(|state| state.celsius).unwrap_or(52.0);
                register.put_halves(0x04, 0, (celsius * 8.0) as i16 as u16);
                register.put_halves(0x0c, 0, 105 * 8);
                register.put_halves(0x10, 0, 95 * 8);
            }
            MFCR => register.put_halves(0x04, fans(&|_| true), 1),
            FORE => {
                register.put_halves(0x00, fans(&|rpm| rpm < FAN_LIMITS[0]), 0);
                register.put_halves(0x04, fans(&|rpm| rpm > FAN_LIMITS[1]), 0);
            }
            MFSM if (1..=FANS).contains(&((first >> 24) as u8)) => {
                register.put_halves(0x04, 0, self.fabric.fan_speed(node, (first >> 24) as u8));
            }
            MTMP | MFSM => return Err(BAD_PARAMETER),
            _ => return Err(NO_SUCH_REGISTER),
        }
        Ok(())
    }

    /// PPCNT's group 0x16, which starts at byte 8. Three raw errors in four are on lane 0, and the rest on lane 3.
    fn write_bit_errors(&mut self, id: PortId, register: &mut Register) {
        let counted = self.fabric.counted(id, self.now);
        let raw = counted.raw as u64;
        register.put_long(8, (counted.seconds * 1000.0) as u64);
        register.put_long(8 + 0x08, counted.bits as u64);
        register.put_long(8 + 0x10, counted.symbol);
        register.put_long(8 + 0x18, (counted.raw - counted.effective) as u64);
        register.put_long(8 + 0x20, raw - raw / 4);
        register.put_long(8 + 0x38, raw / 4);
        register.put(8 + 0x60, coded_rate(counted.raw, counted.bits));
        register.put(8 + 0x64, coded_rate(counted.effective, counted.bits));
        register.put(8 + 0x68, coded_rate(counted.symbol as f64, counted.bits));
        register.put_long(8 + 0x7c, counted.effective as u64);
    }
}
