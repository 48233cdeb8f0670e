//! Verbs measurements, and the host and RoCE audit.
