//! The tables of cables and their readings. A sound cable reads much the same all day, so only changes are kept.

use mad_wire::Guid;
use rusqlite::{OptionalExtension, Row};
use sm_api::{CableIdentity, CableValues};
use sm_core::fabric::PortId;

use super::{Archive, Result, columns};
use crate::history::records::{CableSample, DAY, HOUR, Millis, Period};

pub(super) const NEXT_DAY: &str = "SELECT min(day) FROM cable_readings WHERE day >= ?";

// How far a reading has to be from the last one on record.
const BER_FACTOR: f64 = 10.0;
const DEGREES: f64 = 3.0;
const DECIBELS: f64 = 1.0;

/// One cable's time in one port.
pub struct CableRecord {
    pub port: PortId,
    pub cable: Option<CableIdentity>,
    pub first_seen: Millis,
    pub readings: Vec<(Millis, CableValues)>,
}

/// From a row of `cable_readings`.
fn reading(row: &Row) -> Result<(Millis, CableValues)> {
    let values = CableValues {
        raw_ber: row.get(4)?,
        effective_ber: row.get(5)?,
        symbol_ber: row.get(6)?,
        temperature_celsius: row.get(7)?,
        rx_power_dbm: row.get(8)?,
        tx_power_dbm: row.get(9)?,
    };
    Ok((columns::time(row, 3)?, values))
}

/// From a row of `cables`.
fn identity(row: &Row) -> rusqlite::Result<CableIdentity> {
    Ok(CableIdentity { vendor: row.get(4)?, part: row.get(5)?, serial: row.get(6)? })
}

fn has_worse_ber(old: &CableValues, new: &CableValues) -> bool {
    let rates = [(old.raw_ber, new.raw_ber), (old.effective_ber, new.effective_ber), (old.symbol_ber, new.symbol_ber)];
    rates.into_iter().any(|(old, new)| new > old.map(|old| old * BER_FACTOR))
}

/// A worse bit error rate is kept at once. Other changes wait for an hour, so that a value that wavers fills no disk.
fn is_worth_keeping(old: &CableValues, new: &CableValues, age: Millis) -> bool {
    let differs = |old: Option<f64>, new: Option<f64>, by: f64| match (old, new) {
        (Some(old), Some(new)) => (new - old).abs() >= by,
        _ => old.is_some() != new.is_some(),
    };
    let has_changed = has_worse_ber(new, old)
        || differs(old.temperature_celsius, new.temperature_celsius, DEGREES)
        || differs(old.rx_power_dbm, new.rx_power_dbm, DECIBELS)
        || differs(old.tx_power_dbm, new.tx_power_dbm, DECIBELS);
    has_worse_ber(old, new) || has_changed && age >= HOUR
}

impl Archive {
    pub(super) fn add_cable_sample(
        &self,
        time: Millis,
        CableSample { port, cable, values }: &CableSample,
    ) -> Result<()> {
        let day = time / DAY * DAY;
        let guid = port.node.0 as i64;
        let number = port.port.0;
        let mut is_new_cable = false;
        if let Some(cable) = cable {
            let sql = "SELECT * FROM cables WHERE guid = ? AND port = ? ORDER BY first_seen DESC LIMIT 1";
            let last = self.db.prepare_cached(sql)?.query_row((guid, number), identity).optional()?;
            is_new_cable = last.as_ref() != Some(cable);
            if is_new_cable {
                let sql = "INSERT OR REPLACE INTO cables VALUES (?1, ?2, ?3, ?3, ?4, ?5, ?6)";
                self.db.prepare_cached(sql)?.execute((
                    guid,
                    number,
                    time,
                    &cable.vendor,
                    &cable.part,
                    &cable.serial,
                ))?;
            }
        } else if *values == CableValues::default() {
            return Ok(());
        }

        let sql = "SELECT * FROM cable_readings WHERE day = ? AND guid = ? AND port = ? ORDER BY time DESC LIMIT 1";
        let last = self.db.prepare_cached(sql)?.query_and_then((day, guid, number), reading)?.next().transpose()?;
        if is_new_cable || last.is_none_or(|(then, old)| is_worth_keeping(&old, values, time - then)) {
            let CableValues { raw_ber, effective_ber, symbol_ber, temperature_celsius, rx_power_dbm, tx_power_dbm } =
                values;
            self.db
                .prepare_cached("INSERT OR REPLACE INTO cable_readings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?
                .execute((
                    day,
                    guid,
                    number,
                    time,
                    raw_ber,
                    effective_ber,
                    symbol_ber,
                    temperature_celsius,
                    rx_power_dbm,
                    tx_power_dbm,
                ))?;
            let sql = "UPDATE cables SET last_seen = ?3 WHERE guid = ?1 AND port = ?2
                       AND first_seen = (SELECT max(first_seen) FROM cables WHERE guid = ?1 AND port = ?2)";
            self.db.prepare_cached(sql)?.execute((guid, number, time))?;
        }
        Ok(())
    }

    /// The cables that were read in a node's ports on the days of `period`, by port and then by age.
    pub fn cables(&self, period: Period, node: Guid) -> Result<Vec<CableRecord>> {
        let mut select = self.db.prepare("SELECT * FROM cables WHERE guid = ? ORDER BY port, first_seen")?;
        let read = |row: &Row| {
            let port = columns::port(row, 0)?;
            let first_seen = columns::time(row, 2)?;
            Ok(CableRecord { port, cable: Some(identity(row)?), first_seen, readings: Vec::new() })
        };
        let mut cables: Vec<CableRecord> = select.query_and_then([node.0 as i64], read)?.collect::<Result<_>>()?;

        let mut select = self.db.prepare("SELECT * FROM cable_readings WHERE day = ? AND guid = ? AND time <= ?")?;
        for day in columns::distinct_times(&self.db, NEXT_DAY, period.from / DAY * DAY, period.to)? {
            let mut rows = select.query((day, node.0 as i64, period.to))?;
            while let Some(row) = rows.next()? {
                let port = columns::port(row, 1)?;
                let (time, values) = reading(row)?;
                let after = cables.partition_point(|cable| (cable.port, cable.first_seen) <= (port, time));
                match cables[..after].last_mut() {
                    Some(cable) if cable.port == port => cable.readings.push((time, values)),
                    _ => {
                        let readings = vec![(time, values)];
                        cables.insert(after, CableRecord { port, cable: None, first_seen: time, readings });
                    }
                }
            }
        }
        cables.retain(|cable| !cable.readings.is_empty());
        Ok(cables)
    }
}
