//! The lines of `qos-ulps`. Each is a match rule in short, for an upper-layer protocol (ULP).

use std::ops::RangeInclusive;

use mad_wire::PKey;
use rsm_text::Source;

use super::tokens::{Cursor, Kind, Token, goes_on};
use super::values::{Numbers, Value};
use super::{ParseError, ParseResult, Ranges};
use crate::report::{quoted, suggest};

/// A service ID is one of these plus a TCP port. RDS and iSER connect through rdma_cm. The numbers are those of
/// OpenSM's `osm_qos_policy.h`.
const SDP_SERVICES: u64 = 0x1_0000;
const RDMA_CM_SERVICES: u64 = 0x106_0000;
const RDS_PORT: u64 = 18634;
const ISER_PORT: u64 = 3260;

/// Each protocol, with the criteria that may follow it after a comma.
const PROTOCOLS: [(&str, &[&str]); 7] = [
    ("default", &[]),
    ("any", &["service-id", "pkey", "target-port-guid", "source-port-guid", "source-target-port-guid"]),
    ("ipoib", &["pkey"]),
    ("iser", &["port-num"]),
    ("rds", &["port-num"]),
    ("sdp", &["port-num"]),
    ("srp", &["target-port-guid"]),
];

/// The queries that a line is about.
pub(super) enum Traffic {
    Default,
    ServiceIds(Ranges),
    PKeys(Ranges),
    /// OpenSM matches it by the P_Key alone, too.
    Ipoib(Ranges),
    From(Ranges),
    To(Ranges),
    /// Both ends are among these GUIDs.
    Between(Ranges),
}

/// Reads the rest of the line that starts with `first`. It gives the traffic and its SL.
pub(super) fn read<'a>(
    source: &'a Source,
    first: Token<'a>,
    cursor: &mut Cursor<'a>,
) -> ParseResult<'a, (Traffic, Value<'a>)> {
    let Some(&(protocol, criteria)) = PROTOCOLS.iter().find(|(name, _)| first.is(name)) else {
        let help = suggest(first.text, &PROTOCOLS.map(|(name, _)| name));
        return Err(ParseError::new(first.text, format!("unknown protocol {}", quoted(first.text)), help));
    };
    let Some(length) = length_before_sl(first, cursor.rest) else {
        return Err(ParseError::new(
            first.text,
            "this line gives no SL",
            "end it with a colon and the SL, as in `: 1`",
        ));
    };
    let mut head = Cursor { rest: cursor.take(length) };
    cursor.accept(Kind::Colon);
    let sl = Value::new(source, first, cursor.take(1))?;

    head.accept(Kind::Comma);
    let Some(criterion) = head.next() else {
        let traffic = match protocol {
            "default" => Traffic::Default,
            "ipoib" => Traffic::Ipoib(Ranges::from_iter([PKey::DEFAULT.0.into()..=PKey::DEFAULT.0.into()])),
            "iser" => services(RDMA_CM_SERVICES, &[ISER_PORT..=ISER_PORT]),
            "rds" => services(RDMA_CM_SERVICES, &[RDS_PORT..=RDS_PORT]),
            "sdp" => services(SDP_SERVICES, &[0..=0xffff]),
            _ => {
                let help = format!("follow it with a comma and {}", criteria.join(", or "));
                return Err(ParseError::new(first.text, format!("`{protocol}` does not say what to match"), help));
            }
        };
        return Ok((traffic, sl));
    };
    let Some(&name) = criteria.iter().find(|name| criterion.is(name)) else {
        let message = format!("`{protocol}` cannot be matched by {}", quoted(criterion.text));
        let help = if criteria.is_empty() { "write `default : SL`".into() } else { suggest(criterion.text, criteria) };
        return Err(ParseError::new(criterion.text, message, help));
    };
    let value = Value::new(source, criterion, head.rest)?;
    let set_of = |numbers| value.ranges(numbers).map(Ranges::from_iter);
    let traffic = match (protocol, name) {
        ("sdp", _) => services(SDP_SERVICES, &value.ranges(Numbers::TcpPorts)?),
        ("iser" | "rds", _) => services(RDMA_CM_SERVICES, &value.ranges(Numbers::TcpPorts)?),
        ("ipoib", _) => Traffic::Ipoib(set_of(Numbers::PKeys)?),
        (_, "service-id") => Traffic::ServiceIds(set_of(Numbers::ServiceIds)?),
        (_, "pkey") => Traffic::PKeys(set_of(Numbers::PKeys)?),
        (_, "target-port-guid") => Traffic::To(set_of(Numbers::Guids)?),
        (_, "source-port-guid") => Traffic::From(set_of(Numbers::Guids)?),
        _ => Traffic::Between(set_of(Numbers::Guids)?),
    };
    Ok((traffic, sl))
}

/// The number of tokens before the line's last colon, which its SL follows. A GUID may have colons of its own.
fn length_before_sl(first: Token, rest: &[Token]) -> Option<usize> {
    let mut last = first;
    let mut colon = None;
    for (at, token) in rest.iter().enumerate() {
        let lacks_sl = colon.is_none() && token.kind == Kind::Colon || last.kind == Kind::Colon;
        let starts_another = colon.is_some() && PROTOCOLS.iter().any(|(name, _)| token.is(name));
        if token.is_bracket() || starts_another || !lacks_sl && !goes_on(&last, token) {
            return colon.filter(|colon| colon + 2 == at);
        }
        if token.kind == Kind::Colon {
            colon = Some(at);
        }
        last = *token;
    }
    colon.filter(|colon| colon + 2 == rest.len())
}

fn services(base: u64, ports: &[RangeInclusive<u64>]) -> Traffic {
    Traffic::ServiceIds(ports.iter().map(|ports| base + ports.start()..=base + ports.end()).collect())
}
