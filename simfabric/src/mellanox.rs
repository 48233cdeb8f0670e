//! The agent of Mellanox's vendor class, which gives a device's firmware version and its registers.

use mad_wire::mellanox::GeneralInfo;
use mad_wire::pma::ClassPortInfo;
use mad_wire::{Attribute, Mad, Method, Status};

use crate::packet::Arrival;
use crate::world::World;

const ADDRESS_SPACE: u16 = 0x50;
const ACCESS_REGISTER: u16 = 0x51;

impl World {
    /// `None` if the agent stays silent.
    pub(crate) fn serve_mellanox(&mut self, request: &Arrival) -> Option<Mad> {
        let mad = &request.packet.mad;
        let node = self.fabric[request.port].node;
        let device = self.fabric[node].spec.device;
        self.stats.mellanox_mads += 1;
        self.stats.register_gets += u64::from(mad.attribute_id() == ACCESS_REGISTER);
        if self.fabric.ignores_mellanox_class(node) {
            return None;
        }
        Some(match (mad.method(), mad.attribute_id(), device.firmware) {
            (Method::Get, ClassPortInfo::ID, Some(_)) => mad.response(Status::OK),
            (Method::Get, GeneralInfo::ID, Some(long_version)) => {
                let mut response = mad.response(Status::OK).with(&GeneralInfo {
                    device_id: device.device_id,
                    short_version: [0; 3],
                    psid: *b"SIM0000000001\0\0\0",
                    long_version,
                });
                // The capability mask follows the key and 0x80 bytes.
                let capabilities = u32::from(self.fabric.has_registers(node)) << 20;
                response.data_mut()[0x88..0x8c].copy_from_slice(&capabilities.to_be_bytes());
                response
            }
            (Method::Get, ADDRESS_SPACE, _) => self.read_address_space(request),
            (Method::Get, ACCESS_REGISTER, _) => self.access_register(request),
            _ => mad.response(Status::UNSUPPORTED_ATTRIBUTE),
        })
    }
}
