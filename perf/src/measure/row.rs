//! The figures of one message size, in perftest's columns.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::loops::Flow;
use super::spec::Test;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub bytes: u32,
    /// The messages that the client sent, on all queue pairs.
    pub iterations: u64,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Figures {
    Bandwidth {
        bw_peak_gbps: f64,
        bw_avg_gbps: f64,
        msg_rate_mpps: f64,
    },
    Latency {
        lat_min_us: f64,
        lat_max_us: f64,
        lat_typical_us: f64,
        lat_avg_us: f64,
        lat_stdev_us: f64,
        lat_p99_us: f64,
        lat_p999_us: f64,
    },
}

/// Holds round trips of up to a minute, in nanoseconds, to three digits.
pub fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(60_000_000_000, 3).expect("the bounds are valid")
}

impl Row {
    /// The two directions add up, as in perftest.
    pub fn bandwidth(bytes: u32, ours: Flow, theirs: Flow) -> Row {
        let gbps = |rate: f64| rate * f64::from(bytes) * 8e-9;
        let average = ours.average + theirs.average;
        let peak = ours.peak + theirs.peak;
        let figures =
            Figures::Bandwidth { bw_peak_gbps: gbps(peak), bw_avg_gbps: gbps(average), msg_rate_mpps: average / 1e6 };
        Row { bytes, iterations: ours.messages, figures }
    }

    /// As in perftest, a write or send takes half the round trip, and a read or atomic all of it.
    pub fn latency(test: Test, bytes: u32, trips: &Histogram<u64>) -> Row {
        let per_us = if test.is_ping_pong() { 2e3 } else { 1e3 };
        let at = |quantile| trips.value_at_quantile(quantile) as f64 / per_us;
        let figures = Figures::Latency {
            lat_min_us: trips.min() as f64 / per_us,
            lat_max_us: at(1.0),
            lat_typical_us: at(0.5),
            lat_avg_us: trips.mean() / per_us,
            lat_stdev_us: trips.stdev() / per_us,
            lat_p99_us: at(0.99),
            lat_p999_us: at(0.999),
        };
        Row { bytes, iterations: trips.len(), figures }
    }

    /// The average Gb/s, or the typical microseconds.
    pub fn headline(&self) -> f64 {
        match self.figures {
            Figures::Bandwidth { bw_avg_gbps: figure, .. } | Figures::Latency { lat_typical_us: figure, .. } => figure,
        }
    }

    pub fn heading(test: Test, gbits: bool) -> String {
        if test.is_bandwidth() {
            let unit = if gbits { "Gb/sec" } else { "MiB/sec" };
            let peak = format!("BW peak[{unit}]");
            let average = format!("BW average[{unit}]");
            format!(" #bytes     #iterations  {peak:<18} {average:<21} MsgRate[Mpps]")
        } else {
            " #bytes     #iterations  t_min[usec]  t_max[usec]  t_typical[usec]  t_avg[usec]  t_stdev[usec]  \
             99% percentile[usec]  99.9% percentile[usec]"
                .into()
        }
    }

    pub fn line(&self, gbits: bool) -> String {
        let figures = match self.figures {
            Figures::Bandwidth { bw_peak_gbps, bw_avg_gbps, msg_rate_mpps } => {
                let scale = if gbits { 1.0 } else { 1e9 / 8.0 / f64::from(1 << 20) };
                let digits = if bw_avg_gbps * scale < 0.1 { 6 } else { 2 };
                format!("{:<18.digits$} {:<21.digits$} {msg_rate_mpps:.6}", bw_peak_gbps * scale, bw_avg_gbps * scale)
            }
            Figures::Latency {
                lat_min_us: min,
                lat_max_us: max,
                lat_typical_us: typical,
                lat_avg_us: average,
                lat_stdev_us: stdev,
                lat_p99_us: p99,
                lat_p999_us: p999,
            } => format!("{min:<12.2} {max:<12.2} {typical:<16.2} {average:<12.2} {stdev:<14.2} {p99:<21.2} {p999:.2}"),
        };
        format!(" {:<10} {:<12} {figures}", self.bytes, self.iterations)
    }
}
