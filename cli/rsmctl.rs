//! Queries and controls the subnet manager.

fn main() -> std::process::ExitCode {
    rsm::ctl::main()
}
