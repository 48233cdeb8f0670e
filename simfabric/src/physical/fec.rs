//! Forward error correction: its mode in PortInfoExtended, and its counters in PortExtendedSpeedsCounters.

use mad_wire::{LinkSpeed, Mad, PortNum, Status};

use crate::device::{Fabric, PortId};
use crate::packet::Arrival;
use crate::world::World;

const NO_FEC: u16 = 0;
const FIRE_CODE: u16 = 1;
const RS_FEC: u16 = 2;
const RS_FEC2: u16 = 4;

impl Fabric {
    fn fec_mode(&self, id: PortId) -> u16 {
        match self.link_speed(id) {
            LinkSpeed::Fdr => FIRE_CODE,
            LinkSpeed::Edr => RS_FEC,
            LinkSpeed::Hdr | LinkSpeed::Ndr | LinkSpeed::Xdr => RS_FEC2,
            _ => NO_FEC,
        }
    }

    /// Writes PortInfoExtended: a mask whose last bit says that there are FEC modes, and then the active one.
    pub(crate) fn write_port_info_extended(&self, id: PortId, data: &mut [u8]) {
        data.fill(0);
        data[..4].copy_from_slice(&1u32.to_be_bytes());
        data[4..6].copy_from_slice(&self.fec_mode(id).to_be_bytes());
    }
}

impl World {
    /// Answers a Get of PortExtendedSpeedsCounters. `None` if there is no such port.
    pub(crate) fn fec_counters(&mut self, request: &Arrival) -> Option<Mad> {
        let mut response = request.packet.mad.response(Status::OK);
        let id = self.fabric.node_of(request.port).port(PortNum(response.data()[1]))?;
        let counted = self.fabric.counted(id, self.now);
        // Each error is taken to spoil a block of its own. A counter stops at its largest value.
        let corrected = (counted.raw - counted.effective) as u32;
        let lost = counted.effective as u32;
        let data = response.data_mut();
        data[2..].fill(0);
        let mut put = |byte: usize, value: u32| data[byte..byte + 4].copy_from_slice(&value.to_be_bytes());
        match self.fabric.fec_mode(id) {
            NO_FEC => {}
            FIRE_CODE => {
                put(44, corrected);
                put(92, lost);
            }
            _ => {
                put(44, corrected);
                put(140, corrected);
                put(144, lost);
                put(148, corrected);
            }
        }
        Some(response)
    }
}
