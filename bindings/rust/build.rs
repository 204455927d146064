//! Finds libnearside with the pkg-config program.

use std::env;
use std::process::{self, Command};

/// Splits at white space, and undoes the backslashes that pkg-config puts before the odd bytes of a path.
fn words(text: &[u8]) -> Vec<String> {
    let mut words = vec![Vec::new()];
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        let last = words.len() - 1;
        match byte {
            b'\\' => words[last].extend(bytes.next()),
            _ if byte.is_ascii_whitespace() => words.push(Vec::new()),
            _ => words[last].push(byte),
        }
    }
    words.iter().map(|word| String::from_utf8_lossy(word).into_owned()).collect()
}

fn pkg_config(option: &str) -> Result<Vec<String>, String> {
    let program = env::var("PKG_CONFIG").unwrap_or_else(|_| "pkg-config".into());
    let package = concat!("nearside >= ", env!("CARGO_PKG_VERSION"));
    let output = Command::new(&program)
        .args([option, "--print-errors", package])
        .output()
        .map_err(|error| format!("Cannot run {program}: {error}. Install pkg-config, or name it in PKG_CONFIG."))?;
    if output.status.success() {
        return Ok(words(&output.stdout));
    }
    Err(format!(
        "{}Install Nearside, and add the folder of its nearside.pc to PKG_CONFIG_PATH.",
        String::from_utf8_lossy(&output.stderr)
    ))
}

fn link() -> Result<(), String> {
    for flag in pkg_config("--libs")? {
        if let Some(folder) = flag.strip_prefix("-L") {
            println!("cargo:rustc-link-search=native={folder}");
        } else if let Some(library) = flag.strip_prefix("-l") {
            println!("cargo:rustc-link-lib={library}");
        }
    }
    // For the test that compiles against the headers.
    println!("cargo:rustc-env=NEARSIDE_CFLAGS={}", pkg_config("--cflags")?.join("\t"));
    Ok(())
}

fn main() {
    for name in ["PKG_CONFIG", "PKG_CONFIG_PATH", "PKG_CONFIG_LIBDIR", "PKG_CONFIG_SYSROOT_DIR"] {
        println!("cargo:rerun-if-env-changed={name}");
    }
    if let Err(message) = link() {
        eprintln!("{message}");
        process::exit(1);
    }
}
