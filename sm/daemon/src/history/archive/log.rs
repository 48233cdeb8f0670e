//! The tables of events, findings, names and stretches of time.

use std::ops::ControlFlow;

use mad_wire::Guid;
use rsm_text::Severity;
use sm_api::Lapse;
use sm_core::fabric::{PortId, server_name};

use super::columns::{self, pack_ports, variant_name};
use super::{Archive, Error, Result};
use crate::history::records::{Batch, EventRecord, FindingRecord, Millis, NodeRecord, OpenFinding, Period};

const RUNNING: &str = "running";

/// What tells whether a stored event is wanted. `load` reads the whole of it.
pub struct EventHeading<'a> {
    pub run: Millis,
    pub number: u64,
    pub kind: &'a str,
    pub severity: Severity,
    pub ports: &'a [PortId],
    pub load: &'a dyn Fn() -> Result<EventRecord>,
}

impl Archive {
    pub(super) fn write_log(&self, batch: &Batch, now: Millis) -> Result<()> {
        let mut insert = self.db.prepare_cached("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)")?;
        for EventRecord { run, number, time, kind, severity, message, ports, fields } in &batch.events {
            let ports = pack_ports(ports);
            let fields = fields.to_string();
            insert.execute((run, *number as i64, time, kind, variant_name(severity), ports, message, fields))?;
        }

        let mut insert =
            self.db.prepare_cached("INSERT OR REPLACE INTO findings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
        for FindingRecord { finding, began, may_be_older, ended, may_have_lasted } in batch.findings.values() {
            let OpenFinding { key, kind, severity, message, action, ports } = finding;
            let severity = variant_name(severity);
            let ports = pack_ports(ports);
            insert.execute((
                key,
                began,
                may_be_older,
                ended,
                may_have_lasted,
                kind,
                severity,
                ports,
                message,
                action,
            ))?;
        }

        // An adapter has its maker's name again while its server is off, and must still be found by the server's.
        let mut insert = self.db.prepare_cached(
            "INSERT INTO nodes VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE SET seen = ?6, is_switch = ?2,
                description = iif(?5 >= is_named, ?3, description), name = iif(?5 >= is_named, ?4, name),
                is_named = max(?5, is_named)",
        )?;
        for NodeRecord { guid, is_switch, description, name } in &batch.nodes {
            let is_named = if *is_switch { !name.is_empty() } else { server_name(name).is_some() };
            insert.execute((guid.0 as i64, is_switch, &**description, &**name, is_named, now))?;
        }

        let mut insert = self
            .db
            .prepare_cached("INSERT INTO spans VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET ended = max(ended, ?3)")?;
        for ((lapse, began), ended) in &batch.spans {
            insert.execute((lapse.map_or(RUNNING.into(), variant_name), began, ended))?;
        }
        Ok(())
    }

    /// Those that a killed process left open are known to have stood for as long as it is known to have run.
    pub(super) fn close_open_findings(&self) -> Result<()> {
        self.db.execute(
            "UPDATE findings SET may_have_lasted = 1,
                ended = max(began, coalesce((SELECT max(ended) FROM spans WHERE what = ?), 0)) WHERE ended IS NULL",
            [RUNNING],
        )?;
        Ok(())
    }

    /// The time before which nothing is known, and why.
    pub fn horizon(&self) -> Result<(Millis, Lapse)> {
        let read = |row: &rusqlite::Row| Ok((columns::time(row, 0)?, columns::variant(row, 1)?));
        self.db.query_row_and_then("SELECT time, reason FROM horizon", [], read)
    }

    /// Those that reach into `period`, in the order of their beginnings. `None` says that rsm was running.
    pub fn spans(&self, period: Period) -> Result<Vec<(Option<Lapse>, Period)>> {
        let mut select =
            self.db.prepare("SELECT what, began, ended FROM spans WHERE ended >= ? AND began <= ? ORDER BY began")?;
        let read = |row: &rusqlite::Row| {
            let lapse = if row.get_ref(0)?.as_str()? == RUNNING { None } else { Some(columns::variant(row, 0)?) };
            Ok((lapse, Period { from: columns::time(row, 1)?, to: columns::time(row, 2)? }))
        };
        select.query_and_then((period.from, period.to), read)?.collect()
    }

    /// The nodes whose GUID and name `is_wanted` accepts.
    pub fn nodes(&self, is_wanted: impl Fn(Guid, &str) -> bool) -> Result<Vec<NodeRecord>> {
        let mut select = self.db.prepare("SELECT guid, is_switch, description, name FROM nodes")?;
        let mut rows = select.query([])?;
        let mut nodes = Vec::new();
        while let Some(row) = rows.next()? {
            let guid = Guid(row.get::<_, i64>(0)? as u64);
            let name = row.get_ref(3)?.as_str()?;
            if is_wanted(guid, name) {
                let description = row.get_ref(2)?.as_str()?.into();
                nodes.push(NodeRecord { guid, is_switch: row.get(1)?, description, name: name.into() });
            }
        }
        Ok(nodes)
    }

    /// The latest first.
    pub fn each_event(
        &self,
        period: Period,
        mut visit: impl FnMut(EventHeading) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut select = self.db.prepare(
            "SELECT run, number, kind, severity, ports, time, message, fields FROM events
             WHERE time BETWEEN ? AND ? ORDER BY time DESC, id DESC",
        )?;
        let mut rows = select.query((period.from, period.to))?;
        while let Some(row) = rows.next()? {
            let run = columns::time(row, 0)?;
            let number = row.get::<_, i64>(1)? as u64;
            let kind = row.get_ref(2)?.as_str()?;
            let severity = columns::variant(row, 3)?;
            let ports = columns::ports(row, 4)?;
            let load = || {
                let fields = serde_json::from_str(row.get_ref(7)?.as_str()?);
                let fields = fields.map_err(|_| Error::Damaged("fields that are not JSON"))?;
                let time = columns::time(row, 5)?;
                let message = row.get(6)?;
                Ok(EventRecord {
                    run,
                    number,
                    time,
                    kind: kind.into(),
                    severity,
                    message,
                    ports: ports.clone(),
                    fields,
                })
            };
            if visit(EventHeading { run, number, kind, severity, ports: &ports, load: &load })?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Those that stood at any time in `period`, and whose ports `is_wanted` accepts.
    pub fn each_finding(
        &self,
        period: Period,
        is_wanted: impl Fn(&[PortId]) -> bool,
        mut visit: impl FnMut(FindingRecord),
    ) -> Result<()> {
        let mut select =
            self.db.prepare("SELECT * FROM findings WHERE (ended IS NULL OR ended >= ?) AND +began <= ?")?;
        let mut rows = select.query((period.from, period.to))?;
        while let Some(row) = rows.next()? {
            let ports = columns::ports(row, 7)?;
            if is_wanted(&ports) {
                let key = row.get(0)?;
                let kind = row.get(5)?;
                let severity = columns::variant(row, 6)?;
                visit(FindingRecord {
                    finding: OpenFinding { key, kind, severity, message: row.get(8)?, action: row.get(9)?, ports },
                    began: columns::time(row, 1)?,
                    may_be_older: row.get(2)?,
                    ended: columns::optional_time(row, 3)?,
                    may_have_lasted: row.get(4)?,
                });
            }
        }
        Ok(())
    }
}
