//! Saved reports, which `--since` compares with new ones.

use std::sync::LazyLock;

use serde_json::Value;
use sm_api::Request;
use sm_config::Config;
use sm_core::health::{Report, compare_with_saved};
use sm_daemon::Store;

use crate::lab::{Manager, ring, simulate, wait};
use crate::{Inputs, Used, accepted, sample, text};

/// Of a fabric with a cable that has errors.
pub static TODAY: LazyLock<String> = LazyLock::new(|| {
    simulate(async {
        let sim = ring();
        sim.set_rate(sim.port("sw001/2").unwrap(), simfabric::Counter::SymbolErrors, 9.0);
        let manager = Manager::start(&sim, Config::default(), Store::default());
        wait(70.0).await;
        manager.ask(Request::Doctor { cabling: true }).await.unwrap().get().into()
    })
});

pub fn doctor(input: &[u8]) -> Used {
    let saved = accepted(Report::parse(&text(input)?).map_err(|error| vec![error]))?;
    let mut report: Report = serde_json::from_str(&TODAY).unwrap();
    compare_with_saved(&mut report, &saved);
    serde_json::to_string(&report).unwrap();
    Some(())
}

/// The mutator knows JSON only on one line.
fn on_one_line(path: &str) -> Vec<u8> {
    serde_json::from_slice::<Value>(&sample(path)).unwrap().to_string().into()
}

pub fn doctor_seeds() -> Inputs {
    vec![TODAY.as_bytes().into(), on_one_line("sm/core/src/health/report-v1.json")]
}

pub fn perf_seeds() -> Inputs {
    vec![on_one_line("perf/samples/results-v1.json")]
}
