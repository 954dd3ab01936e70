//! A library that dispatches with Rust's own detection. `--cfg leak="..."` plants a fault.

use std::hint::black_box;
use std::sync::OnceLock;

#[inline(never)]
fn planted(n: i32) -> i32 {
    unsafe { std::arch::asm!("vpsubd ymm1, ymm1, ymm1", out("xmm1") _) };
    n
}

#[target_feature(enable = "avx2")]
unsafe fn fast(x: &[i32]) -> i32 {
    std::arch::asm!("vpaddd ymm1, ymm1, ymm1", out("xmm1") _);
    x.iter().fold(0, |sum, each| sum.wrapping_add(each.wrapping_mul(*each)))
}

#[inline(never)]
fn slow(x: &[i32]) -> i32 {
    if cfg!(leak = "fallback") && x.len() > 3 { planted(x[0]) } else { x.len() as i32 }
}

trait Kernel {
    fn run(&self, x: &[i32]) -> i32;
}
struct Fast;
struct Slow;
struct Planted;
impl Kernel for Fast {
    fn run(&self, x: &[i32]) -> i32 { unsafe { fast(x) } }
}
impl Kernel for Slow {
    fn run(&self, x: &[i32]) -> i32 { slow(x) }
}
impl Kernel for Planted {
    fn run(&self, x: &[i32]) -> i32 { planted(x[0]) }
}

#[cfg(leak = "initialiser")]
#[used]
#[link_section = ".init_array"]
static EARLY: extern "C" fn() = {
    extern "C" fn early() { black_box(planted(0)); }
    early
};

#[no_mangle]
pub extern "C" fn run() -> i32 {
    let x: &[i32] = black_box(&[1; 64]);
    let direct = if is_x86_feature_detected!("avx2") { unsafe { fast(x) } } else { slow(x) };

    static CHOSEN: OnceLock<unsafe fn(&[i32]) -> i32> = OnceLock::new();
    let chosen = CHOSEN.get_or_init(|| if is_x86_feature_detected!("avx2") { fast } else { slow });

    let mut object: &dyn Kernel = if is_x86_feature_detected!("avx2") { &Fast } else { &Slow };
    if cfg!(leak = "object") && black_box(true) {
        object = &Planted;
    }
    if cfg!(leak = "after") {
        black_box(planted(direct));
    }
    direct ^ unsafe { chosen(x) } ^ black_box(object).run(x)
}
