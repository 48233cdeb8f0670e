//! Writes the history of a busy week that ends now, for tests/bench/history.py. It goes through the daemon's own
//! writing, merging and deleting, at the default settings.
//!
//!     rsmctl links --json | week FILE [DAYS [SIZE_MIB]]

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use rsm_text::Severity;
use sm_api::{CableIdentity, CableValues, Lapse, Links};
use sm_core::counters::{Counter, Counts};
use sm_core::fabric::PortId;
use sm_daemon::history::{
    Archive, Batch, CableSample, ErrorRecord, EventRecord, FindingRecord, Millis, NodeRecord, OpenFinding, Period,
    SHARDS, Totals, shard_of,
};

const DAY: Millis = 86_400_000;
/// In each step, one port in so many counts errors.
const ERRORS_ONE_IN: usize = 100;
/// They are always among the same one port in so many.
const SICK_ONE_IN: usize = 20;
/// In each step, so many cables go down and come back, each with a finding.
const FLAPS: usize = 10;
/// Each cable is read this often. More readings like the last one would leave no more rows.
const CABLE_READINGS_A_DAY: usize = 2;

struct Week {
    began: Millis,
    step: Millis,
    cables: Vec<([PortId; 2], String)>,
    ports: Vec<PortId>,
    random: fastrand::Rng,
}

impl Week {
    fn add_errors(&mut self, batch: &mut Batch, now: Millis) {
        for _ in 0..self.ports.len().div_ceil(ERRORS_ONE_IN) {
            let mut errors = Counts::default();
            errors[Counter::SymbolErrors] = self.random.u64(..100);
            errors[Counter::XmitDiscards] = self.random.u64(1..10);
            let port = self.ports[self.random.usize(..self.ports.len().div_ceil(SICK_ONE_IN)) * SICK_ONE_IN];
            let period = Period { from: now - 30_000, to: now };
            batch.errors.push(ErrorRecord { port, period, errors: errors.into() });
        }
    }

    fn add_flap(&mut self, batch: &mut Batch, now: Millis) {
        let (ends, label) = &self.cables[self.random.usize(..self.cables.len())];
        for (kind, severity) in [("link_down", Severity::Warning), ("link_up", Severity::Note)] {
            batch.events.push(EventRecord {
                run: self.began,
                number: 1,
                time: now,
                kind: kind.into(),
                severity,
                message: format!("{}: {label}", kind.replace('_', " ")),
                ports: ends.to_vec(),
                fields: serde_json::json!({}),
            });
        }
        let finding = OpenFinding {
            key: format!("missing_cable:{}/{}", ends[0].node, ends[0].port),
            kind: "missing_cable".into(),
            severity: Severity::Warning,
            message: format!("{label} is missing"),
            action: "Plug the cable in at both ends, or replace it.".into(),
            ports: ends.to_vec(),
        };
        let key = finding.key.clone();
        let began = now - 1000;
        let record = FindingRecord { finding, began, may_be_older: false, ended: Some(now), may_have_lasted: false };
        batch.findings.insert((key, began), record);
    }

    fn add_cable_readings(&mut self, batch: &mut Batch, now: Millis) {
        let steps_a_round = (DAY / self.step) as usize / CABLE_READINGS_A_DAY;
        let mut slices = self.ports.chunks(self.ports.len().div_ceil(steps_a_round));
        for &port in slices.nth((now / self.step) as usize % steps_a_round).unwrap_or_default() {
            let serial = format!("MT{:011}", port.node.0 % 100_000_000 * 256 + u64::from(port.port.0));
            let cable = Some(CableIdentity { vendor: "Mellanox".into(), part: "MFS1S00-H020V".into(), serial });
            let mut about = |value: f64| Some(value * (1.0 + self.random.f64() / 50.0));
            let values = CableValues {
                raw_ber: about(1e-9),
                effective_ber: about(1e-16),
                symbol_ber: about(1e-17),
                temperature_celsius: about(55.0),
                rx_power_dbm: about(-1.5),
                tx_power_dbm: about(0.5),
            };
            batch.cables.push((now, CableSample { port, cable, values }));
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let file = Path::new(arguments.first().ok_or("usage: rsmctl links --json | week FILE [DAYS [SIZE_MIB]]")?);
    let config = sm_config::History::default();
    let days: Millis = arguments.get(1).map_or(Ok(7), |days| days.parse())?;
    let size = arguments.get(2).map_or(Ok(config.size >> 20), |size| size.parse())? << 20;
    let links: Links = serde_json::from_str(&std::io::read_to_string(std::io::stdin())?)?;

    let mut nodes = BTreeMap::new();
    let mut ports = BTreeSet::new();
    let mut cables = Vec::new();
    for [a, b] in links.links.iter().map(|link| &link.ports) {
        let ends = [a, b].map(|end| PortId::new(end.guid, end.port));
        cables.push((ends, format!("{a} <-> {b}")));
        ports.extend(ends);
        for end in [a, b] {
            let name = Arc::<str>::from(&*end.node);
            let is_switch = !end.node.contains(' ');
            nodes.insert(end.guid, NodeRecord { guid: end.guid, is_switch, description: name.clone(), name });
        }
    }
    let mut shards = vec![Vec::new(); SHARDS.into()];
    for &port in &ports {
        let totals = Totals { port, read: Period { from: 0, to: 0 }, counts: [Some(0); 3] };
        shards[usize::from(shard_of(port.node))].push(totals);
    }
    let step = config.step.as_millis() as Millis;
    let keep = config.keep.as_millis() as Millis;
    let ended = jiff::Timestamp::now().as_millisecond() / step * step;
    let began = ended - days * DAY;
    let mut week =
        Week { began, step, cables, ports: ports.into_iter().collect(), random: fastrand::Rng::with_seed(1) };

    let mut archive = Archive::open(Some(file), began, Lapse::NotBegun)?;
    let mut most_bytes = 0;
    for now in (began..=ended).step_by(step as usize) {
        let mut batch = Batch::default();
        batch.spans.insert((None, began), now);
        week.add_errors(&mut batch, now);
        week.add_cable_readings(&mut batch, now);
        for _ in 0..FLAPS {
            week.add_flap(&mut batch, now);
        }
        if (now - began) % DAY == 0 {
            batch.nodes.extend(nodes.values().cloned());
        }
        for totals in shards.iter_mut().flatten() {
            totals.read.to = now - began;
            totals.counts = totals.counts.map(|count| Some(count? + (week.random.u64(..) >> 24)));
        }
        archive.tidy(now, keep, size)?;
        archive.write(&batch, now, step)?;
        archive.sample(now, &|shard| shards[usize::from(shard)].clone())?;
        let bytes = |suffix| std::fs::metadata(format!("{}{suffix}", file.display())).map_or(0, |file| file.len());
        most_bytes = most_bytes.max(bytes("") + bytes("-wal"));
    }
    let kept_days = (ended - archive.horizon()?.0) as f64 / DAY as f64;
    println!("{}", serde_json::json!({ "ports": week.ports.len(), "most_bytes": most_bytes, "kept_days": kept_days }));
    Ok(())
}
