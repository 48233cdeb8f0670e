//! The real `rsmctl` against the real `rsm --simulate`.

mod cabling;
mod capture;
mod check;
mod dumps;
mod help;
mod names;
mod output;
mod partitions;
mod plan;
mod qos;
mod queries;
mod sandbox;
mod simulation;
mod socket;
mod surface;
mod tenants;
mod timeline;
