//! Whole managers on simulated fabrics. Each test tells the incident that it guards against.

mod bring_up;
mod busy;
mod chaos;
mod counters;
mod devices;
mod doctor;
mod editing;
mod election;
mod healing;
mod histories;
mod host;
mod inherited;
mod keys;
mod lab;
mod multicast;
mod policy;
mod previews;
mod refusals;
mod sa_paths;
mod sa_records;
mod sa_registry;
mod sa_reports;
mod sa_tenants;
mod silence;
mod traps;
mod window;
