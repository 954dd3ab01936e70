/* A library that dispatches in the way that FORM_* names, with the fault that LEAK_* names.
   `run` calls all that it exports. */

#define API __attribute__((visibility("default")))
#define APART __attribute__((noinline))
#ifdef _WIN32
#undef API
#define API __declspec(dllexport)
#endif

char *getenv(const char *);
void qsort(void *, __SIZE_TYPE__, __SIZE_TYPE__, int (*)(const void *, const void *));

#ifdef __x86_64__
#include <cpuid.h>
#define KERNEL() __asm__ volatile("vpaddd %%ymm1, %%ymm1, %%ymm1" ::: "xmm1")
#define PLANTED() __asm__ volatile("vpsubd %%ymm1, %%ymm1, %%ymm1" ::: "xmm1")
static inline unsigned ebx(unsigned leaf) { unsigned a, b, c, d; __cpuid_count(leaf, 0, a, b, c, d); return b; }
static inline unsigned ecx(unsigned leaf) { unsigned a, b, c, d; __cpuid_count(leaf, 0, a, b, c, d); return c; }
#ifdef BUILTIN
#define HAS() (__builtin_cpu_init(), __builtin_cpu_supports("avx2"))
#define HAS_LESS() __builtin_cpu_supports("avx")
#else
static inline unsigned xcr0(void) { unsigned a, d; __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0)); return a; }
#define HAS_LESS() ((ecx(1) & 3 << 27) == 3 << 27 && (xcr0() & 6) == 6)
#define HAS() (HAS_LESS() && __get_cpuid_max(0, 0) >= 7 && ebx(7) & 1 << 5)
#endif
#elif defined __APPLE__
#define KERNEL() __asm__ volatile(".inst 0x4e82a420" ::: "v0")
#define PLANTED() __asm__ volatile(".inst 0x6e82a420" ::: "v0")
int sysctlbyname(const char *, void *, __SIZE_TYPE__ *, void *, __SIZE_TYPE__);
static inline int HAS(void) {
    int value = 0;
    __SIZE_TYPE__ size = sizeof value;
    return !sysctlbyname("hw.optional.arm.FEAT_I8MM", &value, &size, 0, 0) && value;
}
#else
#define KERNEL() __asm__ volatile(".inst 0x4e829420" ::: "v0")
#define PLANTED() __asm__ volatile(".inst 0x6e829420" ::: "v0")
unsigned long getauxval(unsigned long);
#define HAS() (getauxval(16) & 1 << 20)
#define HAS_LESS() (getauxval(16) & 1 << 8)
#endif

typedef int (*kernel)(int);
static volatile int sink;

#if !defined LEAK_none && !defined LEAK_before
APART static int planted(int n) { PLANTED(); return n + sink; }
#endif

APART static int fast(int n) {
    KERNEL();
#ifdef LEAK_fallback
    n = planted(n);
#endif
    return 2 * n + sink;
}

APART static int slow(int n) {
#ifdef LEAK_fallback
    if (n > 3) n = planted(n);
#endif
    return n + n + 3 * sink;
}

#if defined FORM_branch
API int compute(int n) { return HAS() ? fast(n) : slow(n); }

#elif defined FORM_inline
API int compute(int n) {
    if (!HAS()) return slow(n);
    KERNEL();
    return fast(n);
}

#elif defined FORM_cached
APART static int supported(void) {
    static int known = -1;
    if (known < 0) known = HAS() ? 1 : 0;
    return known;
}
API int compute(int n) { return n > 2 && supported() ? fast(n) : slow(n); }

#elif defined FORM_flags
static unsigned flags;
__attribute__((constructor)) static void detect(void) { if (HAS()) flags |= 4; }
API int compute(int n) { return flags & 4 ? fast(n) : slow(n); }

#elif defined FORM_pointer
static volatile kernel chosen = slow;
__attribute__((constructor)) static void choose(void) { if (HAS()) chosen = fast; }
API int compute(int n) { return chosen(n); }

#elif defined FORM_lazy
static int first(int n);
static volatile kernel chosen = first;
static int first(int n) { return (chosen = HAS() ? fast : slow)(n); }
API int compute(int n) { return chosen(n); }

#elif defined FORM_table
static kernel volatile table[] = {slow, fast};
APART static int level(void) { return HAS() ? 1 : 0; }
API int compute(int n) { return table[level()](n); }

#elif defined FORM_methods
struct methods { const char *name; kernel run; };
static const struct methods plain = {"plain", slow}, best = {"best", fast};
APART static const struct methods *pick(void) { return HAS() ? &best : &plain; }
API int compute(int n) { const struct methods *volatile m = pick(); return m->run(n); }

#elif defined FORM_context
struct context { long size[9]; int has; };
APART static void prepare(struct context *c) { c->has = HAS() != 0; }
APART static int inner(int n, int has) { return has ? fast(n) : slow(n); }
APART static int apply(struct context *c, int n) { return inner(n, c->has) + 1; }
API int compute(int n) { struct context c; prepare(&c); return apply(&c, n); }

#elif defined FORM_output
APART static void ask(int *answer) { *answer = HAS() != 0; }
API int compute(int n) { int has; ask(&has); return has ? fast(n) : slow(n); }

#elif defined FORM_override
API int compute(int n) { return getenv("SAMPLE_FAST") || HAS() ? fast(n) : slow(n); }

#elif defined FORM_ifunc
#ifdef __x86_64__
static kernel resolve(void) { return HAS() ? fast : slow; }
#else
static kernel resolve(unsigned long hwcap) { return hwcap & 1 << 20 ? fast : slow; }
#endif
API int compute(int n) __attribute__((ifunc("resolve")));

#elif defined FORM_clones
static int numbers[64];
__attribute__((target_clones("avx2", "default"))) static int cloned(int n) {
    for (int i = 0; i < 64; i++) numbers[i] += n * i;
    return slow(n) + numbers[n & 63];
}
API int compute(int n) { return cloned(n); }
#endif

#if defined LEAK_initialiser
__attribute__((constructor)) static void early(void) { sink = planted(0); }
#elif defined LEAK_finaliser
__attribute__((destructor)) static void late(void) { sink = planted(0); }
#elif defined LEAK_table
static kernel volatile operations[] = {slow, planted};
#elif defined LEAK_callback
static int order(const void *a, const void *b) { return planted(a < b); }
#elif defined LEAK_status
APART static int set_up(int n) {
    if (n < 0) return -1;
    if (HAS()) sink = fast(n);
    return 0;
}
#elif defined LEAK_argument
APART static int either(int n, int has) { return has ? planted(n) : slow(n); }
#elif defined LEAK_detection
APART static int probe(void) { return planted(0) + 1 && HAS() ? 2 : 1; }
#endif
static volatile int ordinary = 1;

API int other(int n) {
#if defined LEAK_call
    return planted(n);
#elif defined LEAK_condition
    return HAS() ? fast(n) : ordinary ? planted(n) : n;
#elif defined LEAK_before
    PLANTED();
    return HAS() ? fast(n) : slow(n);
#elif defined LEAK_after
    if (HAS()) n = fast(n);
    return planted(n);
#elif defined LEAK_ignored
    sink = HAS();
    return ordinary ? planted(n) : slow(n);
#elif defined LEAK_inverted
    return HAS_LESS() ? slow(n) : planted(n);
#elif defined LEAK_weaker
    return HAS_LESS() ? planted(n) : slow(n);
#elif defined LEAK_either
    return HAS() || n > 3 ? planted(n) : slow(n);
#elif defined LEAK_loop
    while (HAS() && sink) n++;
    return planted(n);
#elif defined LEAK_environment
    if (getenv("PATH")) n = planted(n);
    return HAS() ? fast(n) : slow(n);
#elif defined LEAK_table
    return operations[n & 1](n);
#elif defined LEAK_pointer
    volatile kernel k = n > 3 ? planted : slow;
    return k(n);
#elif defined LEAK_callback
    int pair[] = {n, sink};
    qsort(pair, 2, sizeof n, order);
    return pair[0];
#elif defined LEAK_status
    return set_up(n) < 0 ? -1 : planted(n);
#elif defined LEAK_argument
    return either(n, HAS() != 0) + either(n + 1, ordinary);
#elif defined LEAK_detection
    static int known;
    if (!known) known = probe();
    return known == 2 ? fast(n) : slow(n);
#elif defined LEAK_switch
    if (HAS()) n = fast(n) / 2;
    switch (n) {
    case 0: return slow(7) + 1;
    case 1: return sink * 9;
    case 2: return slow(n) ^ 5;
    case 3: sink = 4; return 8;
    case 4: return slow(sink) - 2;
    case 5: return planted(n) + 3;
    case 6: return sink >> 1;
    }
#endif
    return n;
}

API int run(void) { return compute(5) + other(5); }
