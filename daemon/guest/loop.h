/*
 * sbx-init's one loop: descriptors, deadlines and children. It handles one event a turn, so a callback may free
 * anything. A zeroed timer or child is idle; a watch starts as WATCH_NONE.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <sys/types.h>

/* Edge-triggered: a callback goes on until EAGAIN, or asks for another turn with watch_rearm(). */
struct watch {
        int fd;
        uint32_t events; /* 0: it only holds the descriptor */
        void (*ready)(struct watch *watch);
};

#define WATCH_NONE ((struct watch){ .fd = -1 })

struct timer {
        LIST_ENTRY(timer) link;
        int64_t due;
        void (*expired)(struct timer *timer);
};

struct child {
        LIST_ENTRY(child) link;
        pid_t pid;
        bool never_stops; /* is continued whenever something stops it */
        void (*exited)(struct child *child, int status, const struct rusage *usage);
};

int loop_init(void);
_Noreturn void loop_run(void);

/* Takes `fd`, even on failure. A negative one leaves the watch empty. */
int watch_start(struct watch *watch, int fd, uint32_t events, void (*ready)(struct watch *watch));
void watch_rearm(struct watch *watch);

/* Gives the descriptor back, or -1 if there is none. */
int watch_release(struct watch *watch);
void watch_close(struct watch *watch);

void timer_start(struct timer *timer, int64_t delay_usec, void (*expired)(struct timer *timer));
void timer_stop(struct timer *timer);

void child_watch(struct child *child, pid_t pid,
                 void (*exited)(struct child *child, int status, const struct rusage *usage));

/* The process is still reaped, as every orphan is. */
void child_forget(struct child *child);
