fn main() -> std::process::ExitCode {
    gpufs::main()
}
