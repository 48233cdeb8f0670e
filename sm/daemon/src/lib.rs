//! The subnet manager's tasks.
