//! The requests and replies of the control socket.
