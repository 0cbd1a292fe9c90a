/* Locks, conditions and threads, on POSIX and on Windows. C11's <threads.h> is missing on macOS. */
#ifndef SP_THREADS_H
#define SP_THREADS_H
#include <stdbool.h>

#ifdef _WIN32
/* Windows' slim locks, conditions and handles are a pointer each, which keeps <windows.h> out of this header. */
typedef void *sp_lock, *sp_condition, *sp_thread_handle;
#else
#include <pthread.h>
typedef pthread_mutex_t sp_lock;
typedef pthread_cond_t sp_condition;
typedef pthread_t sp_thread_handle;
#endif

void sp_lock_init(sp_lock *lock);
void sp_lock_destroy(sp_lock *lock);
void sp_lock_acquire(sp_lock *lock);
void sp_lock_release(sp_lock *lock);

void sp_condition_init(sp_condition *condition);
void sp_condition_destroy(sp_condition *condition);
void sp_condition_wait(sp_condition *condition, sp_lock *lock);
void sp_condition_wake_all(sp_condition *condition);

/* Set `run` and `argument`, then start it. It must stay in place until it is joined. */
typedef struct {
    void (*run)(void *argument);
    void *argument;
    sp_thread_handle handle;
} sp_thread;

bool sp_thread_start(sp_thread *thread);
void sp_thread_join(sp_thread *thread);
void sp_thread_yield(void);

/* Seconds since some fixed moment, on a clock that is never set back. */
double sp_seconds(void);

#endif
