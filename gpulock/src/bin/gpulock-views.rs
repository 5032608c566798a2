fn main() -> std::process::ExitCode {
    gpulock::views::main()
}
