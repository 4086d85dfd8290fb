//! Names the shared library, so that a program finds it on its search path and not in `target/`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let argument = match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("macos") => "-Wl,-install_name,@rpath/liballocconf.dylib",
        // It is never unloaded, since a thread of its own may still be releasing heaps.
        Ok("linux") => "-Wl,-soname,liballocconf.so,-z,nodelete",
        _ => return,
    };
    println!("cargo::rustc-link-arg-cdylib={argument}");
}
