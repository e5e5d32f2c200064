//! `portero hook RUNTIME` alone. Without the daemon linked in, it starts in much less time.

fn main() -> std::process::ExitCode {
    portero::hook_main()
}
