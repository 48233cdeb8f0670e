//! Who has sent a request, for the record.

use nix::unistd::{Uid, User, geteuid};

/// What the kernel gives a process that belongs to no login.
const NO_LOGIN: u32 = u32::MAX;

#[derive(Clone, Debug)]
pub(crate) enum Identity {
    /// The process at the other end of the control socket.
    Process { uid: u32, pid: Option<i32> },
    /// The holder of the token with this name.
    Token(String),
}

fn name_of(uid: u32) -> String {
    User::from_uid(Uid::from_raw(uid)).ok().flatten().map_or_else(|| format!("uid {uid}"), |user| user.name)
}

impl Identity {
    pub fn this_process() -> Identity {
        Identity::Process { uid: geteuid().as_raw(), pid: None }
    }

    /// `token NAME`, `root`, or `alice as root` after sudo or su, which do not change a process's login user. It
    /// blocks.
    pub fn user(&self) -> String {
        let (uid, pid) = match self {
            Identity::Process { uid, pid } => (*uid, *pid),
            Identity::Token(name) => return format!("token {name}"),
        };
        let login = pid.and_then(|pid| std::fs::read_to_string(format!("/proc/{pid}/loginuid")).ok());
        match login.and_then(|text| text.trim().parse::<u32>().ok()) {
            Some(login) if login != NO_LOGIN && login != uid => {
                format!("{} as {}", name_of(login), name_of(uid))
            }
            _ => name_of(uid),
        }
    }
}
