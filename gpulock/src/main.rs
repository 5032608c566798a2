fn main() -> std::process::ExitCode {
    gpulock::main()
}
