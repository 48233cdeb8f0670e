//! The structures of `ib_user_mad.h`: registering an agent, and the header before each MAD.

use std::io;
use std::time::Duration;

use mad_wire::{Address, Class, Field, Grh, MAD_SIZE, Mad, Method, Packet};

use super::sys::{Aligned, Fd};
use crate::Received;

const REGISTER_AGENT: u8 = 1;
const REGISTER_AGENT2: u8 = 4;
const HEADER: usize = 64;
/// Without the P_Key index. The old ioctl selects it.
const OLD_HEADER: usize = 56;
/// As OpenSM has it. Each waits 2 s for its ACK.
const SEGMENT_RETRIES: u32 = 3;

/// A kernel agent: one registration of a class on an open umad file. It is not the agent in a device.
#[derive(Clone, Copy)]
pub struct Agent {
    pub id: u32,
    /// The bytes before each MAD on this agent's file.
    pub header: usize,
}

impl Agent {
    /// Whether ibsim's shim is behind it. Only the shim lacks the newer ioctl, which Linux has had since 3.17.
    pub fn is_shim(self) -> bool {
        self.header == OLD_HEADER
    }
}

fn native(bytes: &[u8], at: usize) -> u32 {
    bytes.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |word| u32::from_ne_bytes(*word))
}

/// Registers an agent for `class` that also takes requests with `methods`.
pub fn register(fd: &Fd, class: Class, methods: &[Method]) -> io::Result<Agent> {
    let qpn = u8::from(!class.is_smp());
    let rmpp = u8::from(class == Class::SubnAdm);
    let oui = class.oui().unwrap_or(0);
    let mask = methods.iter().fold(0u64, |mask, method| mask | 1 << method.code()).to_ne_bytes();

    let mut request = Aligned([0; 40]);
    request.0[4..8].copy_from_slice(&u32::from(qpn).to_ne_bytes());
    request.0[8..10].copy_from_slice(&[class.code(), class.version()]);
    request.0[16..24].copy_from_slice(&mask);
    request.0[32..36].copy_from_slice(&oui.to_ne_bytes());
    request.0[36] = rmpp;
    let Err(error) = fd.ioctl(REGISTER_AGENT2, &mut request) else {
        return Ok(Agent { id: native(&request.0, 0), header: HEADER });
    };

    let mut request = Aligned([0; 28]);
    request.0[4..12].copy_from_slice(&mask);
    request.0[20..23].copy_from_slice(&[qpn, class.code(), class.version()]);
    request.0[23..26].copy_from_slice(&oui.to_be_bytes()[1..]);
    request.0[26] = rmpp;
    fd.ioctl(REGISTER_AGENT, &mut request).map_err(|_| error)?;
    Ok(Agent { id: native(&request.0, 0), header: OLD_HEADER })
}

/// The bytes to write to the umad file: the header, and then the MAD.
pub fn encode(packet: &Packet, agent: Agent, reply_within: Option<Duration>) -> Vec<u8> {
    let address = &packet.address;
    let mut header = [0; HEADER];
    // With no timeout the kernel would drop the reply.
    let timeout_ms = reply_within.map_or(0, |time| time.as_millis().clamp(1, 600_000) as u32);
    header[0..4].copy_from_slice(&agent.id.to_ne_bytes());
    header[8..12].copy_from_slice(&timeout_ms.to_ne_bytes());
    // The client does its own retries. Only the kernel can send a lost segment of a table again.
    let is_table = matches!(packet.mad.method(), Method::GetTableResp | Method::GetMultiResp);
    header[12..16].copy_from_slice(&if is_table { SEGMENT_RETRIES } else { 0 }.to_ne_bytes());
    header[20..24].copy_from_slice(&address.qpn.to_be_bytes());
    header[28..30].copy_from_slice(&address.lid.0.to_be_bytes());
    header[30..32].copy_from_slice(&[address.sl, address.path_bits]);
    if let Some(grh) = &address.grh {
        header[32..36].copy_from_slice(&[1, grh.gid_index, grh.hop_limit, grh.traffic_class]);
        header[36..52].copy_from_slice(&grh.gid.0.to_be_bytes());
        header[52..56].copy_from_slice(&grh.flow_label.to_be_bytes());
    }
    header[56..58].copy_from_slice(&address.pkey_index.to_ne_bytes());
    [&header[..agent.header], packet.mad.bytes()].concat()
}

/// The agent that the MAD at the start of `buffer` came to.
pub fn agent_id(buffer: &[u8]) -> u32 {
    native(buffer, 0)
}

/// The bytes that the MAD at the start of `buffer` needs, with its header.
pub fn length(buffer: &[u8]) -> usize {
    native(buffer, 16) as usize
}

/// What one read from the umad file holds. `None` for a response that could not be sent, which its requester will
/// notice.
pub fn decode(bytes: &[u8], header_len: usize) -> Option<Received> {
    let Some((header, mad)) = bytes.split_at_checked(header_len) else { return Some(Received::Malformed) };
    if native(header, 4) != 0 {
        // A failed send comes back with only the MAD's common header.
        let lost = Received::Lost { class: Field::get(mad, 8, 8), tid: Field::get(mad, 96, 32) };
        return (!Method::get(mad, 24, 8).is_response()).then_some(lost);
    }
    let grh = (header[32] != 0).then(|| Grh {
        gid: Field::get(header, 36 * 8, 128),
        gid_index: header[33],
        hop_limit: header[34],
        traffic_class: header[35],
        flow_label: Field::get(header, 52 * 8, 32),
    });
    let address = Address {
        lid: Field::get(header, 28 * 8, 16),
        qpn: Field::get(header, 20 * 8, 32),
        sl: header[30],
        path_bits: header[31],
        pkey_index: header.get(56..58).map_or(0, |index| u16::from_ne_bytes([index[0], index[1]])),
        grh,
    };
    let mut owned = Vec::with_capacity(mad.len().max(MAD_SIZE));
    owned.extend_from_slice(mad);
    Some(Mad::parse(owned).map_or(Received::Malformed, |mad| Received::Packet(Packet { address, mad })))
}

#[cfg(test)]
mod tests {
    use mad_wire::{Gid, Lid};

    use super::*;

    fn packet() -> Packet {
        let grh =
            Some(Grh { gid: Gid(0xfe80 << 112 | 7), gid_index: 1, hop_limit: 2, traffic_class: 3, flow_label: 4 });
        let mut mad = Mad::new(Class::SubnAdm, Method::Get, 0x35, 0);
        mad.set_tid(0xaaaa_0000_1234);
        Packet { address: Address { lid: Lid(0x102), qpn: 1, sl: 5, path_bits: 6, pkey_index: 9, grh }, mad }
    }

    #[test]
    fn the_header_carries_the_whole_address() {
        let bytes = encode(&packet(), Agent { id: 3, header: HEADER }, Some(Duration::from_millis(200)));
        assert_eq!((native(&bytes, 0), native(&bytes, 8), &bytes[28..33]), (3, 200, &[1, 2, 5, 6, 1][..]));
        assert!(matches!(decode(&bytes, HEADER), Some(Received::Packet(back)) if back == packet()));
        assert_eq!(encode(&packet(), Agent { id: 3, header: OLD_HEADER }, None).len(), 56 + 256);
    }

    #[test]
    fn only_a_table_is_sent_again_by_the_kernel() {
        let retries = |method| {
            let packet = Packet { mad: Mad::new(Class::SubnAdm, method, 0x11, 0), ..packet() };
            native(&encode(&packet, Agent { id: 3, header: HEADER }, None), 12)
        };
        assert_eq!([Method::GetTableResp, Method::GetResp, Method::Report].map(retries), [3, 0, 0]);
    }

    #[test]
    fn a_timed_out_send_comes_back_as_88_bytes() {
        let mut bytes = encode(&packet(), Agent { id: 0, header: HEADER }, None);
        bytes[4..8].copy_from_slice(&110u32.to_ne_bytes());
        assert!(matches!(decode(&bytes[..88], HEADER), Some(Received::Lost { class: Class::SubnAdm, tid: 0x1234 })));
        assert!(matches!(decode(&bytes[..40], HEADER), Some(Received::Malformed)));
    }
}
