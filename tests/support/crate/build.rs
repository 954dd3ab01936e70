// A build script runs on the build machine, but must be told the features of the level.
fn main() {
    assert!(!cfg!(target_feature = "cmpxchg16b"));
    let features = std::env::var("CARGO_CFG_TARGET_FEATURE").unwrap();
    println!("cargo:rustc-env=TOLD_POPCNT={}", features.contains("popcnt") as u8);
}
