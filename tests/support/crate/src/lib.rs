#[cfg(not(configured))]
compile_error!("the flags in .cargo/config.toml were lost");

/// A digit each for: compiled with POPCNT, compiled with AVX2, the build script saw POPCNT.
#[no_mangle]
pub extern "C" fn features() -> u32 {
    let told: u32 = env!("TOLD_POPCNT").parse().unwrap();
    100 * cfg!(target_feature = "popcnt") as u32 + 10 * cfg!(target_feature = "avx2") as u32 + told
}

#[no_mangle]
pub extern "C" fn total(count: u64) -> u64 {
    (0..count).map(|i| (i ^ i >> 3).wrapping_mul(i).count_ones() as u64).sum()
}
