//! The real `rsmctl` against the real `rsm --simulate`.

mod desk;
mod output;
mod partitions;
mod plan;
mod queries;
mod socket;
mod surface;
mod tenants;
