//! The agent of Mellanox's vendor class, which gives a device's firmware version.

use mad_wire::mellanox::GeneralInfo;
use mad_wire::pma::ClassPortInfo;
use mad_wire::{Attribute, Mad, Method, Status};

use crate::engine::World;
use crate::forward::Arrival;

impl World {
    pub(crate) fn serve_mellanox(&self, request: &Arrival) -> Mad {
        let (mad, device) = (&request.packet.mad, self.fabric.node_of(request.port).spec.device);
        match (mad.method(), mad.attribute_id(), device.firmware) {
            (Method::Get, ClassPortInfo::ID, Some(_)) => mad.response(Status::OK),
            (Method::Get, GeneralInfo::ID, Some(long_version)) => mad.response(Status::OK).with(&GeneralInfo {
                device_id: device.device_id,
                short_version: [0; 3],
                psid: *b"SIM0000000001\0\0\0",
                long_version,
            }),
            _ => mad.response(Status::UNSUPPORTED_ATTRIBUTE),
        }
    }
}
