//! The subnet manager's pure logic.
