// Each `leak_*` function is reached without a CPU test, from a function that also has one.

#include <cstdlib>
#include <cstring>
#include <stdexcept>

#define APART __attribute__((noinline))
#define API extern "C" __attribute__((visibility("default")))
#define LEAK(name) APART static int leak_##name(int n) __asm__("leak_" #name); \
    static int leak_##name(int n) { __asm__ volatile("vpsubd %%ymm1, %%ymm1, %%ymm1" ::: "xmm1"); return n + sink + __LINE__; }

typedef int (*kernel)(int);
static volatile int sink;
static int has, setting, flags;
extern "C" int outside(void *), outside_many(long, long, long, long, long, long, kernel);

APART static int fast(int n) { __asm__ volatile("vpaddd %%ymm1, %%ymm1, %%ymm1" ::: "xmm1"); return n + sink; }
APART static int slow(int n) { return n * sink; }
#define GUARDED() (sink = has ? fast(n) : slow(n))
__attribute__((constructor)) static void detect() {
    __builtin_cpu_init();
    setting = has = __builtin_cpu_supports("avx2") != 0;
    if (has) flags |= 2;
}

LEAK(caught) API int caught(int n) { GUARDED(); try { return outside(0); } catch (std::exception &) { return leak_caught(n); } }
LEAK(cleanup) struct Cleanup { int n; ~Cleanup() { if (std::uncaught_exceptions()) sink = leak_cleanup(n); } };
API int cleanup(int n) { Cleanup c{n}; GUARDED(); return outside(0); }
LEAK(in_struct) API int in_struct(int n) { GUARDED(); struct { long a[9]; kernel k; } s = {{1}, leak_in_struct}; return outside(&s) + 1; }
LEAK(on_stack) API int on_stack(int n) { GUARDED(); return outside_many(1, 2, 3, 4, 5, n, leak_on_stack) + 1; }
LEAK(returned) API kernel returned(int n) { GUARDED(); return n ? leak_returned : slow; }
LEAK(on_heap) API void on_heap(int n, kernel *out) { GUARDED(); out[0] = slow; out[1] = leak_on_heap; }
LEAK(local_table) API int local_table(int n) { GUARDED(); volatile kernel t[] = {slow, leak_local_table, slow}; return t[n](n); }
LEAK(loop_table) static const kernel all[] = {slow, slow, leak_loop_table, 0};
API int loop_table(int n) { GUARDED(); for (const kernel *volatile k = all; *k; k = k + 1) n += (*k)(n); return n; }
LEAK(overwritten) API int overwritten(int n) { int ok = has; outside(&ok); return ok ? leak_overwritten(n) : 0; }
LEAK(was_zero) API int was_zero(int n) { GUARDED(); int on = 0; outside(&on); return on ? leak_was_zero(n) : 0; }
LEAK(setter) API void set(int on) { setting = on; }
API int setter(int n) { return setting ? leak_setter(n) : slow(n); }
LEAK(other_bit) API void set_bit() { flags |= 1; }
API int other_bit(int n) { return flags & 3 ? leak_other_bit(n) : slow(n); }
LEAK(second_round) API int second_round(int n) { int ok = has; for (int i = 0; i < n; i++) { if (ok) sink = leak_second_round(i); ok = sink; } return n; }
LEAK(late_round) API int late_round(int n) { GUARDED(); for (int i = 0; i < 999; i++) sink = i == 900 ? leak_late_round(i) : slow(i); return n; }
LEAK(default_choice) API int default_choice(int n) { kernel k = leak_default_choice; if (has) k = fast; return outside((void *)k) + 1; }
LEAK(both_sides) API int both_sides(int n) { volatile kernel k = has ? leak_both_sides : slow; sink = k(n); return outside((void *)leak_both_sides); }
LEAK(in_case) API int in_case(int n) { switch (n) { case 0: return GUARDED(); case 1: return slow(3); case 2: return sink; case 3: return leak_in_case(n) + 1; case 4: return 9 * sink; case 5: return slow(n) + 2; } return 0; }
LEAK(unlikely) [[gnu::cold]] APART static void complain() { outside(0); }
API int unlikely(int n) { GUARDED(); if (n == 77) { complain(); n = leak_unlikely(n); } return n + slow(n); }
LEAK(virtual_call) struct Base { virtual int run(int n) { return n; } };
namespace { struct Derived : Base { int run(int n) override { return leak_virtual_call(n); } }; }
API Base *virtual_call(int n) { GUARDED(); return n ? new Derived : new Base; }
