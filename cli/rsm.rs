fn main() -> std::process::ExitCode {
    rsm::daemon::main()
}
