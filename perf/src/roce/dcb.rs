//! An interface's PFC and DSCP map, from the kernel's DCB netlink. The numbers are those of linux/dcbnl.h.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsRawFd;

use nix::sys::socket::sockopt::ReceiveTimeout;
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, setsockopt, socket};
use nix::sys::time::TimeVal;

const RTM_GETDCB: u16 = 78;
const DCB_CMD_IEEE_GET: u8 = 21;
const DCB_ATTR_IFNAME: u16 = 1;
const DCB_ATTR_IEEE: u16 = 13;
const DCB_ATTR_IEEE_PFC: u16 = 2;
const DCB_ATTR_IEEE_APP_TABLE: u16 = 3;
const DCB_ATTR_IEEE_APP: u16 = 1;
const IEEE_8021QAZ_APP_SEL_DSCP: u8 = 5;
/// struct nlmsghdr, then struct dcbmsg.
const HEADERS: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dcb {
    /// The priorities with PFC.
    pub pfc: Option<Vec<u8>>,
    /// The priority of each DSCP that has an entry.
    pub dscp: BTreeMap<u8, u8>,
}

fn attribute(kind: u16, payload: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + payload.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), payload].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn message(attributes: &[u8]) -> Vec<u8> {
    let length = (HEADERS + attributes.len()) as u32;
    let flags = libc::NLM_F_REQUEST as u16;
    let header = [&length.to_ne_bytes()[..], &RTM_GETDCB.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8]].concat();
    [&header[..], &[0, DCB_CMD_IEEE_GET, 0, 0], attributes].concat()
}

/// The payloads of the attributes of one kind.
fn attributes(mut bytes: &[u8], wanted: u16) -> impl Iterator<Item = &[u8]> {
    let all = std::iter::from_fn(move || {
        let &[a, b, c, d] = bytes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let kind = u16::from_ne_bytes([c, d]);
        let payload = bytes.get(4..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((kind & libc::NLA_TYPE_MASK as u16, payload))
    });
    all.filter(move |attribute| attribute.0 == wanted).map(|attribute| attribute.1)
}

fn parse(reply: &[u8]) -> io::Result<Dcb> {
    let (headers, body) = reply.split_first_chunk::<HEADERS>().ok_or(io::ErrorKind::InvalidData)?;
    if u16::from_ne_bytes([headers[4], headers[5]]) != RTM_GETDCB {
        let &[.., a, b, c, d] = headers;
        return Err(io::Error::from_raw_os_error(i32::from_ne_bytes([a, b, c, d]).saturating_abs()));
    }
    let ieee = attributes(body, DCB_ATTR_IEEE).next().ok_or(io::ErrorKind::InvalidData)?;
    let enabled = attributes(ieee, DCB_ATTR_IEEE_PFC).find_map(|pfc| pfc.get(1));
    let entries = attributes(ieee, DCB_ATTR_IEEE_APP_TABLE).flat_map(|table| attributes(table, DCB_ATTR_IEEE_APP));
    let dscp = entries.filter_map(|entry| match *entry {
        [IEEE_8021QAZ_APP_SEL_DSCP, priority @ 0..8, a, b] => {
            Some((u16::from_ne_bytes([a, b]).try_into().ok()?, priority))
        }
        _ => None,
    });
    let pfc = enabled.map(|bits| (0..8).filter(|priority| bits >> priority & 1 == 1).collect());
    Ok(Dcb { pfc, dscp: dscp.filter(|entry| entry.0 < 64).collect() })
}

/// Needs no privilege. A driver without DCB answers "not supported".
pub fn query(interface: &str) -> io::Result<Dcb> {
    let socket = socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkRoute)?;
    setsockopt(&socket, ReceiveTimeout, &TimeVal::new(5, 0))?;
    let request = message(&attribute(DCB_ATTR_IFNAME, format!("{interface}\0").as_bytes()));
    send(socket.as_raw_fd(), &request, MsgFlags::empty())?;
    let mut reply = vec![0; 1 << 15];
    let length = recv(socket.as_raw_fd(), &mut reply, MsgFlags::empty())?;
    parse(&reply[..length])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As dcbnl_ieee_fill lays it out: the name, then ETS, PFC and the application table in one nest.
    fn reply() -> Vec<u8> {
        let mut pfc = [0; 136];
        pfc[..2].copy_from_slice(&[8, 0b0010_1000]);
        let app =
            |selector, priority, protocol: u16| attribute(1, &[[selector, priority], protocol.to_ne_bytes()].concat());
        let table = [app(5, 3, 26), app(3, 4, 4791), app(5, 6, 48)].concat();
        let nest = [attribute(1, &[0xff; 59]), attribute(2, &pfc), attribute(3, &table), attribute(5, &[0xff; 136])];
        message(&[attribute(1, b"eth2\0"), attribute(13 | 0x8000, &nest.concat()), attribute(14, &[0x0d])].concat())
    }

    #[test]
    fn pfc_and_the_dscp_entries_are_read_and_the_peers_are_not() {
        assert_eq!(parse(&reply()).unwrap(), Dcb { pfc: Some(vec![3, 5]), dscp: [(26, 3), (48, 6)].into() });
    }

    #[test]
    fn a_damaged_reply_never_gives_an_impossible_setting() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..2000 {
            let mut bytes = reply();
            let place = random.usize(..bytes.len());
            bytes[place] = random.u8(..);
            bytes.truncate(random.usize(..2 * bytes.len()));
            assert!(parse(&bytes).unwrap_or_default().dscp.iter().all(|(&dscp, &priority)| dscp < 64 && priority < 8));
        }
    }
}
