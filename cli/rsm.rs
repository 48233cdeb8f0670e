//! The subnet manager.

fn main() -> std::process::ExitCode {
    rsm::daemon::main()
}
