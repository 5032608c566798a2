fn main() -> std::process::ExitCode {
    gpulock_docker::main()
}
