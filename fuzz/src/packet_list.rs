//! A list of packets as the bytes of one input.

use mad_wire::{Address, Lid, MAD_SIZE, Mad, Packet};

/// Each packet is the sender's LID, the MAD's length less one, and the MAD.
pub fn decode(mut input: &[u8]) -> Vec<Packet> {
    let mut packets = Vec::new();
    while let [lid, last, rest @ ..] = input {
        let (bytes, later) = rest.split_at(rest.len().min(usize::from(*last) + 1));
        input = later;
        let Ok(mad) = Mad::parse(bytes.to_vec()) else { continue };
        let sender = Lid((*lid).into());
        let address = if mad.class().is_smp() { Address::smp(sender) } else { Address::gsi(sender) };
        packets.push(Packet { address, mad });
    }
    packets
}

pub fn encode(from: Lid, mads: &[Mad]) -> Vec<u8> {
    mads.iter().flat_map(|mad| [&[from.0 as u8, (MAD_SIZE - 1) as u8], mad.bytes()].concat()).collect()
}
