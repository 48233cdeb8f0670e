//! The real `rsmctl` against the real `rsm --simulate`.

mod desk;
mod output;
mod partitions;
mod plan;
mod qos;
mod queries;
mod socket;
mod surface;
mod tenants;
