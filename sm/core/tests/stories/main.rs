//! The reconciler alone, with no runtime. Each story decides when a reply or a plan arrives.

mod fake;
mod improvement;
mod late_plans;
mod order;
mod overtaking;
mod reboots;
mod reuse;
mod story;
