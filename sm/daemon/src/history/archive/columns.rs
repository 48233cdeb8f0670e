//! Values as the columns hold them. What comes back from the disk is checked, since it may be damaged.

use mad_wire::{Guid, PortNum};
use rusqlite::{Connection, Row};
use serde::Serialize;
use serde::de::value::StrDeserializer;
use serde::de::{DeserializeOwned, IntoDeserializer};
use sm_core::fabric::PortId;

use super::{Error, Result};
use crate::history::records::{END_OF_TIME, Millis};

/// The name that a variant of an enum has in JSON.
pub fn variant_name(variant: impl Serialize) -> String {
    serde_json::to_value(variant).unwrap_or_default().as_str().unwrap_or_default().into()
}

pub fn variant<T: DeserializeOwned>(row: &Row, column: usize) -> Result<T> {
    let word: StrDeserializer<serde::de::value::Error> = row.get_ref(column)?.as_str()?.into_deserializer();
    T::deserialize(word).map_err(|_| Error::Damaged("a word that is not known"))
}

pub fn time(row: &Row, column: usize) -> Result<Millis> {
    optional_time(row, column)?.ok_or(Error::Damaged("a row with no time"))
}

pub fn optional_time(row: &Row, column: usize) -> Result<Option<Millis>> {
    match row.get(column)? {
        Some(..0 | END_OF_TIME..) => Err(Error::Damaged("a time that cannot be")),
        time => Ok(time),
    }
}

/// The time that a statement with one parameter gives, if any.
pub fn one_time(db: &Connection, sql: &str, parameter: Millis) -> Result<Option<Millis>> {
    let mut statement = db.prepare_cached(sql)?;
    let mut rows = statement.query([parameter])?;
    rows.next()?.map_or(Ok(None), |row| optional_time(row, 0))
}

/// Each value from `first` to `last` that the first column of a table's key has. `next` gives the least from ?1 on.
pub fn distinct_times(db: &Connection, next: &str, mut first: Millis, last: Millis) -> Result<Vec<Millis>> {
    let mut times = Vec::new();
    while let Some(time) = one_time(db, next, first)?
        && time <= last
    {
        if time < first {
            return Err(Error::Damaged("rows that are out of order"));
        }
        times.push(time);
        first = time + 1;
    }
    Ok(times)
}

/// The port whose GUID is in this column, and whose number is in the next.
pub fn port(row: &Row, column: usize) -> Result<PortId> {
    Ok(PortId::new(Guid(row.get::<_, i64>(column)? as u64), PortNum(row.get(column + 1)?)))
}

pub fn pack_port(port: PortId) -> [u8; 9] {
    let mut bytes = [port.port.0; 9];
    bytes[..8].copy_from_slice(&port.node.0.to_be_bytes());
    bytes
}

pub fn unpack_port(&[guid @ .., number]: &[u8; 9]) -> PortId {
    PortId::new(Guid(u64::from_be_bytes(guid)), PortNum(number))
}

pub fn pack_ports(ports: &[PortId]) -> Vec<u8> {
    ports.iter().flat_map(|&port| pack_port(port)).collect()
}

pub fn ports(row: &Row, column: usize) -> Result<Vec<PortId>> {
    match row.get_ref(column)?.as_blob()?.as_chunks() {
        (ports, []) => Ok(ports.iter().map(unpack_port).collect()),
        _ => Err(Error::Damaged("a list of ports that is cut short")),
    }
}
