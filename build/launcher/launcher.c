/* The launcher that takes the place of a program in a Linux wheel. It runs the best variant of the
 * program that this CPU can, with the same arguments, environment and process ID.
 *
 * It uses no C library, so one file serves glibc and musl. All its data, text included, is in a
 * table that formats/launcher.py writes. `make.sh` turns it into the files in this directory.
 */
typedef unsigned long word;

struct feature {
    word leaf, subleaf, reg, bit; /* on Arm, `leaf` is the entry of the auxiliary vector */
    word state;                   /* the XCR0 bits that the kernel must have enabled */
    const char *name;
};
struct choice {
    word features; /* one bit for each entry of `features` */
    const char *name;
};
/* Each list ends with an entry that has no name. */
struct table {
    const struct feature *features;
    const struct choice *levels, *variants; /* the variants are file names, best first */
    const char *self, *request, *debug, *prefix, *unknown, *unmet, *too_old, *missing, *denied;
    const char *running, *space, *newline;
};
#define TABLE ((const struct table *)(0x500000 + 64 + 3 * 56)) /* after the ELF headers */

enum { AT_EXECFN = 31, PATH_MAX = 4096, AT_FDCWD = -100, CANNOT_RUN = 126, EACCES = 13, MOST_LINKS = 40 };

#ifdef __x86_64__
enum { WRITE = 1, EXECVE = 59, EXIT = 231, FSTATAT = 262, READLINKAT = 267, FCHMODAT = 268, ST_MODE = 6 };
__asm__(".section .text.start, \"ax\"\n.globl _start\n_start: mov %rsp, %rdi\ncall launch");

static long call(long number, word a, const void *b, const void *c, word d) {
    register word r10 __asm__("r10") = d;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10) : "rcx", "r11", "memory");
    return number;
}

static void cpuid(word leaf, word subleaf, unsigned *out) {
    __asm__ volatile("cpuid" : "=a"(out[0]), "=b"(out[1]), "=c"(out[2]), "=d"(out[3]) : "a"(leaf), "c"(subleaf));
}

/* CPUID is slow in a virtual machine, so the table is in order of leaf and each is read once. Past
 * its last leaf, CPUID returns another's data. */
static word probe(const word *auxiliary) {
    unsigned out[4], last[2], last_subleaf = 0, enabled = 0;
    word found = 0, leaf = 1, subleaf = 0, index = 0;
    for (word extended = 0; extended < 2; extended++) {
        cpuid(extended << 31, 0, out);
        last[extended] = out[0];
    }
    cpuid(1, 0, out);
    if (out[2] >> 27 & 1) __asm__ volatile("xgetbv" : "=a"(enabled) : "c"(0) : "edx");
    for (const struct feature *each = TABLE->features; each->name; each++, index++) {
        if (each->leaf > last[each->leaf >> 31]) continue;
        if (each->leaf != leaf || each->subleaf != subleaf) {
            if (each->leaf == 7 && leaf != 7) {
                cpuid(leaf = 7, subleaf = 0, out);
                last_subleaf = out[0];
            }
            if (each->leaf == 7 && each->subleaf > last_subleaf) continue;
            if (each->leaf != leaf || each->subleaf != subleaf)
                cpuid(leaf = each->leaf, subleaf = each->subleaf, out);
        }
        if (out[each->reg] >> each->bit & 1 && !(each->state & ~(word)enabled)) found |= 1UL << index;
    }
    return found;
}
#else
enum { WRITE = 64, EXECVE = 221, EXIT = 94, FSTATAT = 79, READLINKAT = 78, FCHMODAT = 53, ST_MODE = 4 };
__asm__(".section .text.start, \"ax\"\n.globl _start\n_start: mov x0, sp\nbl launch");

static long call(long number, word a, const void *b, const void *c, word d) {
    register word x8 __asm__("x8") = number, x0 __asm__("x0") = a, x3 __asm__("x3") = d;
    register const void *x1 __asm__("x1") = b, *x2 __asm__("x2") = c;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
}

static word probe(const word *auxiliary) {
    word found = 0, index = 0;
    for (const struct feature *each = TABLE->features; each->name; each++, index++)
        for (const word *entry = auxiliary; *entry; entry += 2)
            if (*entry == each->leaf && entry[1] >> each->bit & 1) found |= 1UL << index;
    return found;
}
#endif

static void say(const char *text) {
    word length = 0;
    while (text[length]) length++;
    call(WRITE, 2, text, (const void *)length, 0);
}

static void report(const char *message, const char *subject, word features) {
    say(TABLE->prefix);
    say(message);
    say(subject);
    for (const struct feature *each = TABLE->features; features; each++, features >>= 1)
        if (features & 1) say(TABLE->space), say(each->name);
    say(TABLE->newline);
}

static void fail(const char *message, const char *subject, word features) {
    report(message, subject, features);
    for (;;) call(EXIT, CANNOT_RUN, 0, 0, 0);
}

/* `name` ends with '='. Returns NULL for a variable that is unset or blank. */
static const char *variable(char **environment, const char *name) {
    for (; *environment; environment++) {
        word at = 0;
        while (name[at] && name[at] == (*environment)[at]) at++;
        if (name[at]) continue;
        const char *value = *environment + at;
        while (*value && (unsigned char)*value <= ' ') value++;
        return *value ? value : 0;
    }
    return 0;
}

/* As the loader reads a level: without spaces around it, in any case, and with '_' for '-'. */
static int means(const char *given, const char *name) {
    for (; *name; given++, name++)
        if ((*given == '_' ? '-' : *given >= 'A' && *given <= 'Z' ? *given + 32 : *given) != *name) return 0;
    while (*given && *given <= ' ') given++;
    return !*given;
}

/* Replaces the last component of `path` with `name`, or all of it if `name` is absolute. */
static void join(char *path, const char *name) {
    word start = 0;
    for (word at = 0; *name != '/' && path[at]; at++)
        if (path[at] == '/') start = at + 1;
    while (start < PATH_MAX - 1 && *name) path[start++] = *name++;
    path[start] = 0;
}

/* If `path` is a symbolic link, replaces it with its target. */
static int follow(char *path) {
    char target[PATH_MAX];
    long length = call(READLINKAT, AT_FDCWD, path, target, PATH_MAX - 1);
    if (length <= 0) return 0;
    target[length] = 0;
    join(path, target);
    return 1;
}

/* Unzipping loses the executable bits, and a package that restores them knows only the launcher. */
static void make_executable(const char *path) {
    unsigned status[36] __attribute__((aligned(8)));
    if (call(FSTATAT, AT_FDCWD, path, status, 0)) return;
    word mode = status[ST_MODE] & 0777;
    call(FCHMODAT, AT_FDCWD, path, (const void *)(mode | (mode & 0444) >> 2), 0);
}

/* Runs the best allowed variant in the directory of `launcher`. Returns only if there is none. */
static void run_beside(const char *launcher, word allowed, char **arguments, char **environment) {
    const char *debug = variable(environment, TABLE->debug);
    char path[PATH_MAX];
    path[0] = 0;
    join(path, launcher);
    long error = 0;
    for (const struct choice *variant = TABLE->variants; variant->name; variant++) {
        if (variant->features & ~allowed) continue;
        join(path, variant->name);
        if (debug && (debug[0] != '0' || debug[1])) report(TABLE->running, path, 0);
        if ((error = call(EXECVE, (word)path, arguments, environment, 0)) != -EACCES) continue;
        make_executable(path);
        error = call(EXECVE, (word)path, arguments, environment, 0);
    }
    if (error == -EACCES) fail(TABLE->denied, path, 0);
}

__attribute__((used)) void launch(word *stack) {
    char **arguments = (char **)stack + 1, **environment = arguments + *stack + 1, **end = environment;
    while (*end++) {}
    const word *auxiliary = (const word *)end;
    word allowed = probe(auxiliary);

    const char *requested = variable(environment, TABLE->request);
    if (requested) {
        const struct choice *level = TABLE->levels;
        while (level->name && !means(requested, level->name)) level++;
        if (!level->name) fail(TABLE->unknown, requested, 0);
        if (level->features & ~allowed) fail(TABLE->unmet, TABLE->space + 1, level->features & ~allowed);
        allowed = level->features;
    }

    const struct choice *baseline = TABLE->variants;
    while (baseline[1].name) baseline++;
    if (baseline->features & ~allowed) fail(TABLE->too_old, TABLE->space + 1, baseline->features & ~allowed);

    /* The variants usually lie beside this file. /proc may be absent. */
    char path[PATH_MAX];
    path[0] = 0;
    join(path, TABLE->self);
    if (follow(path)) run_beside(path, allowed, arguments, environment);

    /* In a tree of symbolic links into a store, they lie beside one of the links that led here. */
    for (const word *entry = auxiliary; *entry; entry += 2)
        if (*entry == AT_EXECFN) path[0] = 0, join(path, (const char *)entry[1]);
    for (word links = 0; links < MOST_LINKS; links++) {
        run_beside(path, allowed, arguments, environment);
        if (!follow(path)) break;
    }
    fail(TABLE->missing, baseline->name, 0);
}
