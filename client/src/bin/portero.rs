//! Every command, and the daemon.

fn main() -> std::process::ExitCode {
    portero::main()
}
