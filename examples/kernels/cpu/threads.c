/* A small pool of worker threads, started on demand. A forked child starts its own. */
#include "kernels.h"

#if defined(_WIN32)
#include <windows.h>
static SRWLOCK mutex = SRWLOCK_INIT;
static CONDITION_VARIABLE wake = CONDITION_VARIABLE_INIT;
#define lock() AcquireSRWLockExclusive(&mutex)
#define unlock() ReleaseSRWLockExclusive(&mutex)
#define wait_for_wake() SleepConditionVariableSRW(&wake, &mutex, INFINITE, 0)
#define wake_all() WakeAllConditionVariable(&wake)
#define yield() SwitchToThread()
#define add(counter, n) InterlockedExchangeAdd64(&(counter), n)
#define load(counter) add(counter, 0)
#else
#include <pthread.h>
#include <sched.h>
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake = PTHREAD_COND_INITIALIZER;
#define lock() pthread_mutex_lock(&mutex)
#define unlock() pthread_mutex_unlock(&mutex)
#define wait_for_wake() pthread_cond_wait(&wake, &mutex)
#define wake_all() pthread_cond_broadcast(&wake)
#define yield() sched_yield()
#define add(counter, n) __atomic_fetch_add(&(counter), n, __ATOMIC_SEQ_CST)
#define load(counter) __atomic_load_n(&(counter), __ATOMIC_SEQ_CST)
#endif

enum {
    COST_PER_THREAD = 1 << 15, /* Less work than this does not repay a hand-over. */
    YIELDS_BEFORE_SLEEP = 500, /* Calls come in bursts, and waking a thread is slow. */
};

static int thread_count = 1;
static struct pool {
    void (*body)(const void *, i64);
    const void *job;
    i64 count;
    i64 next, round, helping; /* Atomic; the rest changes only under the mutex. */
    i64 workers, vacancies;
    bool busy;
} pool;

static void run_tasks(void) {
    for (i64 i; (i = add(pool.next, 1)) < pool.count;) pool.body(pool.job, i);
}

static void serve(void) {
    for (;;) {
        lock();
        while (pool.vacancies == 0) wait_for_wake();
        pool.vacancies--;
        add(pool.helping, 1);
        i64 round = load(pool.round);
        unlock();
        run_tasks();
        add(pool.helping, -1);
        for (int i = 0; i < YIELDS_BEFORE_SLEEP && load(pool.round) == round; i++) yield();
    }
}

#if defined(_WIN32)
static DWORD WINAPI worker(void *unused) {
    serve();
    return 0;
}

static bool start_worker(void) {
    HANDLE thread = CreateThread(NULL, 0, worker, NULL, 0, NULL);
    return thread && CloseHandle(thread);
}

static void watch_for_fork(void) {}
#else
static void *worker(void *unused) {
    serve();
    return unused;
}

static bool start_worker(void) {
    pthread_t thread;
    return pthread_create(&thread, NULL, worker, NULL) == 0 && pthread_detach(thread) == 0;
}

static void forget_workers(void) {
    pool = (struct pool){0};
    pthread_mutex_init(&mutex, NULL);
    pthread_cond_init(&wake, NULL);
}

static void watch_for_fork(void) {
    static bool watching;
    if (!watching) watching = pthread_atfork(NULL, NULL, forget_workers) == 0;
}
#endif

void set_thread_count(int count) {
    lock();
    watch_for_fork();
    thread_count = count;
    unlock();
}

/* Offers the job to the workers. False if there are none to use, or another call has them. */
static bool offer(void (*body)(const void *, i64), const void *job, i64 count, i64 threads) {
    lock();
    i64 helpers = min_i64(threads, thread_count) - 1;
    bool offered = helpers > 0 && !pool.busy;
    if (offered) {
        while (pool.workers < helpers && start_worker()) pool.workers++;
        pool.busy = true;
        pool.body = body;
        pool.job = job;
        pool.count = count;
        pool.next = 0;
        pool.vacancies = helpers;
        wake_all();
    }
    unlock();
    if (offered) add(pool.round, 1);
    return offered;
}

void parallel_for(void (*body)(const void *, i64), const void *job, i64 count, i64 cost) {
    i64 threads = min_i64(count, cost / COST_PER_THREAD);
    if (threads < 2 || !offer(body, job, count, threads)) {
        for (i64 i = 0; i < count; i++) body(job, i);
        return;
    }
    run_tasks();
    lock();
    pool.vacancies = 0; /* A worker that wakes late must not join a finished job. */
    unlock();
    while (load(pool.helping) > 0) yield();
    lock();
    pool.busy = false;
    unlock();
}
