//! Has the C compiler hold each declaration of this module against the installed headers.

use std::io::Write;
use std::process::{Command, Stdio};

/// A name, the types of the arguments, and that of the result.
pub type Signature = (&'static str, &'static [&'static str], &'static str);

pub struct Layout {
    pub name: &'static str,
    pub size: usize,
    pub alignment: usize,
    /// The name, type and offset of each.
    pub fields: Vec<(&'static str, &'static str, usize)>,
}

/// The headers give the last two no names.
const PRELUDE: &str = "#include <nearside/nearside.h>
typedef void c_void; typedef char c_char; typedef int c_int; typedef unsigned c_uint; typedef size_t usize;
typedef uint8_t u8; typedef int32_t i32; typedef int64_t i64; typedef uint64_t u64;
typedef float f32; typedef double f64;
typedef size_t (*fread_callback)(void*, size_t, size_t);
typedef size_t (*fwrite_callback)(const void*, size_t, size_t);
";

fn in_c(rust: &str) -> String {
    let rust = rust.trim();
    if let Some(target) = rust.strip_prefix("*const") {
        format!("{} const*", in_c(target))
    } else if let Some(target) = rust.strip_prefix("*mut") {
        format!("{}*", in_c(target))
    } else if let Some((element, length)) = rust.strip_prefix('[').and_then(|array| array.split_once(';')) {
        format!("{}[{length}", in_c(element))
    } else if rust.is_empty() {
        "void".into()
    } else {
        rust.into()
    }
}

fn has_type(expression: &str, c_type: &str) -> String {
    format!("__builtin_types_compatible_p(__typeof__({expression}), {c_type})")
}

fn pointer_to((_, arguments, result): &Signature) -> String {
    let arguments: Vec<_> = arguments.iter().map(|argument| in_c(argument)).collect();
    format!("{} (*)({})", in_c(result), if arguments.is_empty() { "void".into() } else { arguments.join(", ") })
}

/// The compiler's complaints, unless all the claims are true.
fn compile(claims: &[String]) -> Result<(), String> {
    let mut compiler = Command::new(std::env::var_os("CC").unwrap_or_else(|| "cc".into()))
        .args(env!("NEARSIDE_CFLAGS").split('\t').filter(|flag| !flag.is_empty()))
        .args(["-std=c11", "-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("this test needs a C compiler");
    let source = claims.iter().fold(PRELUDE.to_owned(), |source, claim| {
        let claim = claim.replace('\n', " ");
        format!("{source}_Static_assert({claim}, \"{claim}\");\n")
    });
    let mut input = compiler.stdin.take().unwrap();
    let feeder = std::thread::spawn(move || input.write_all(source.as_bytes()));
    let output = compiler.wait_with_output().unwrap();
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    feeder.join().unwrap().map_err(|error| error.to_string())
}

#[test]
fn constants_layouts_and_signatures_are_those_of_the_headers() {
    let mut claims: Vec<_> = super::CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}ull")).collect();
    for Layout { name, size, alignment, fields } in super::layouts() {
        claims.push(format!("sizeof({name}) == {size} && _Alignof({name}) == {alignment}"));
        for (field, rust_type, offset) in fields {
            claims.push(format!("offsetof({name}, {field}) == {offset}"));
            claims.push(has_type(&format!("(({name}*)0)->{field}"), &in_c(rust_type)));
        }
    }
    claims.extend(super::CALLBACKS.iter().map(|callback| has_type(callback.0, &pointer_to(callback))));
    claims.extend(super::FUNCTIONS.iter().map(|function| has_type(&format!("&{}", function.0), &pointer_to(function))));
    if let Err(complaints) = compile(&claims) {
        panic!("{complaints}");
    }
}

#[test]
fn a_wrong_signature_is_noticed() {
    let wrong = pointer_to(&("faiss_Index_ntotal", &["*const FaissIndex"], "c_int"));
    assert!(compile(&[has_type("&faiss_Index_ntotal", &wrong)]).unwrap_err().contains("faiss_Index_ntotal"));
}
