#define _POSIX_C_SOURCE 200809L
#include "common/threads.h"

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <process.h>
#include <windows.h>

_Static_assert(sizeof(SRWLOCK) == sizeof(sp_lock), "a slim lock is one pointer");
_Static_assert(sizeof(CONDITION_VARIABLE) == sizeof(sp_condition), "a condition is one pointer");

void sp_lock_init(sp_lock *lock) { InitializeSRWLock((SRWLOCK *)lock); }
void sp_lock_destroy(sp_lock *lock) { (void)lock; }
void sp_lock_acquire(sp_lock *lock) { AcquireSRWLockExclusive((SRWLOCK *)lock); }
void sp_lock_release(sp_lock *lock) { ReleaseSRWLockExclusive((SRWLOCK *)lock); }

void sp_condition_init(sp_condition *condition) { InitializeConditionVariable((CONDITION_VARIABLE *)condition); }
void sp_condition_destroy(sp_condition *condition) { (void)condition; }
void sp_condition_wake_all(sp_condition *condition) { WakeAllConditionVariable((CONDITION_VARIABLE *)condition); }
void sp_condition_wait(sp_condition *condition, sp_lock *lock) {
    SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)lock, INFINITE, 0);
}

static unsigned __stdcall enter(void *argument) {
    const sp_thread *thread = argument;
    thread->run(thread->argument);
    return 0;
}

bool sp_thread_start(sp_thread *thread) {
    thread->handle = (void *)_beginthreadex(NULL, 0, enter, thread, 0, NULL);
    return thread->handle != NULL;
}

void sp_thread_join(sp_thread *thread) {
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
}

void sp_thread_yield(void) { SwitchToThread(); }

double sp_seconds(void) {
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (double)ticks.QuadPart / (double)frequency.QuadPart;
}

#else
#include <sched.h>
#include <time.h>

void sp_lock_init(sp_lock *lock) { pthread_mutex_init(lock, NULL); }
void sp_lock_destroy(sp_lock *lock) { pthread_mutex_destroy(lock); }
void sp_lock_acquire(sp_lock *lock) { pthread_mutex_lock(lock); }
void sp_lock_release(sp_lock *lock) { pthread_mutex_unlock(lock); }

void sp_condition_init(sp_condition *condition) { pthread_cond_init(condition, NULL); }
void sp_condition_destroy(sp_condition *condition) { pthread_cond_destroy(condition); }
void sp_condition_wake_all(sp_condition *condition) { pthread_cond_broadcast(condition); }
void sp_condition_wait(sp_condition *condition, sp_lock *lock) { pthread_cond_wait(condition, lock); }

static void *enter(void *argument) {
    const sp_thread *thread = argument;
    thread->run(thread->argument);
    return NULL;
}

bool sp_thread_start(sp_thread *thread) { return pthread_create(&thread->handle, NULL, enter, thread) == 0; }
void sp_thread_join(sp_thread *thread) { pthread_join(thread->handle, NULL); }
void sp_thread_yield(void) { sched_yield(); }

double sp_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
#endif
