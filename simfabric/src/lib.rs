//! A strict simulated subnet.
