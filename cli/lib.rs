//! The command lines of `rsm` and `rsmctl`.
