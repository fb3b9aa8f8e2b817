//! Compiles Lua 5.1 from the `lua-src` crate, with `overrides.h` as the user header that it provides for.

use std::env;

const DIRECTORY: &str = "src/lua";

fn main() {
    println!("cargo::rerun-if-changed={DIRECTORY}/overrides.h");
    println!("cargo::rerun-if-env-changed=CFLAGS");
    let flags = env::var("CFLAGS").unwrap_or_default();
    // SAFETY: this program has one thread. `lua-src` takes flags in no other way.
    unsafe { env::set_var("CFLAGS", format!("{flags} -I{DIRECTORY} -DLUA_USER_H=<overrides.h>")) };
    let mut build = lua_src::Build::new();
    if env::var("OPT_LEVEL").is_ok_and(|level| level == "0") {
        // Tests spend much of their time in it.
        build.opt_level("2");
    }
    build.debug(false).build(lua_src::Lua51).print_cargo_metadata();
}
