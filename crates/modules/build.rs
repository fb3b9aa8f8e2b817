//! Compiles the functions whose signatures Rust cannot write.

const SOURCE: &str = "src/api/variadic.c";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    cc::Build::new().file(SOURCE).compile("variadic");
}
