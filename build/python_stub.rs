//! Links `derivant-python` to no particular Python, so that building needs none and one build runs with any.
//!
//! A linker will not leave an executable's symbols undefined, so it is shown a stub that has the names of Python's
//! stable ABI. The stub is not shipped: the worker preloads the user's libpython, and that supplies the symbols.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const SYMBOLS: &str = include_str!("../backends/python/host/symbols.txt");
/// The executable will ask for the stub by this name, so it is that of an idle library which comes with every glibc.
const SONAME: &str = "libanl.so.1";

pub fn link() -> Result<(), Box<dyn std::error::Error>> {
    let folder = PathBuf::from(env::var("OUT_DIR")?);
    let source = folder.join("python_stub.c");
    let stub = folder.join("python_stub.so");
    fs::write(&source, SYMBOLS.split_whitespace().map(|name| format!("void {name}(void) {{}}\n")).collect::<String>())?;
    // Without CFLAGS, which under `scripts/optimize.sh` would link a profiler into the stub.
    let mut compile = Command::new(cc::Build::new().try_get_compiler()?.path());
    compile.args(["-shared", "-nostdlib", &format!("-Wl,-soname,{SONAME}"), "-o"]).args([&stub, &source]);
    assert!(compile.status()?.success(), "cannot compile {}", source.display());
    println!("cargo::rustc-link-arg-bin=derivant-python={}", stub.display());
    Ok(())
}
