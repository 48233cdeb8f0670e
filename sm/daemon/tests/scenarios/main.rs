//! Whole managers on simulated fabrics. Each test tells the incident that it guards against.

mod bring_up;
mod chaos;
mod counters;
mod doctor;
mod election;
mod healing;
mod lab;
mod policy;
