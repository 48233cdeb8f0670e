//! From Init to Active.

use crate::lab::{Lab, shape};

#[tokio::test(start_paused = true)]
async fn every_shape_comes_up_without_flooding_any_agent() {
    for spec in ["fat-tree:4", "fat-tree:8", "leaf-spine:8", "ring:5"] {
        Lab::up(shape(spec)).await;
    }
}
