//! Links jemalloc's options into the binary.
//!
//! Exporting the symbol from Rust takes `unsafe`, and `cargo install --git` would ignore a `.cargo/config.toml`.

fn main() {
    println!("cargo::rerun-if-changed=src/allocator.c");
    // An object, unlike an archive's member, always overrides jemalloc's weak definition.
    for object in cc::Build::new().file("src/allocator.c").compile_intermediates() {
        println!("cargo::rustc-link-arg-bins={}", object.display());
    }
}
