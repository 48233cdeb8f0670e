//! Who has sent a request, for the record.

use nix::unistd::{Uid, User, geteuid};

/// What the kernel gives a process that belongs to no login.
const NO_LOGIN: u32 = u32::MAX;

/// The process at the other end of a connection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sender {
    pub uid: u32,
    pub pid: Option<i32>,
}

fn name_of(uid: u32) -> String {
    User::from_uid(Uid::from_raw(uid)).ok().flatten().map_or_else(|| format!("uid {uid}"), |user| user.name)
}

impl Sender {
    pub fn this_process() -> Sender {
        Sender { uid: geteuid().as_raw(), pid: None }
    }

    /// `root`, or `alice as root` after sudo or su, which do not change a process's login user. It blocks.
    pub fn user(&self) -> String {
        let login = self.pid.and_then(|pid| std::fs::read_to_string(format!("/proc/{pid}/loginuid")).ok());
        match login.and_then(|text| text.trim().parse::<u32>().ok()) {
            Some(login) if login != NO_LOGIN && login != self.uid => {
                format!("{} as {}", name_of(login), name_of(self.uid))
            }
            _ => name_of(self.uid),
        }
    }
}
