//! The child process in which `derivant` runs Python. It is a program of its own so that `derivant` needs no Python.

fn main() -> std::process::ExitCode {
    derivant_python_host::main()
}
