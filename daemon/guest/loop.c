#include "guest/loop.h"

#include <limits.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/clock.h"

enum {
        REAPS_PER_TURN = 256
};

static int epoll_fd = -1;
static struct watch child_signals;
static LIST_HEAD(, timer) timers;
static LIST_HEAD(, child) children;

static int control(struct watch *watch, int operation)
{
        struct epoll_event event = { .events = watch->events | EPOLLET, .data.ptr = watch };
        return watch->fd < 0 || watch->events == 0 ? 0 : or_errno(epoll_ctl(epoll_fd, operation, watch->fd, &event));
}

int watch_start(struct watch *watch, int fd, uint32_t events, void (*ready)(struct watch *watch))
{
        *watch = (struct watch){ .fd = fd, .events = events, .ready = ready };
        int r = control(watch, EPOLL_CTL_ADD);
        if (r < 0)
                close_and_reset(&watch->fd);
        return r;
}

void watch_rearm(struct watch *watch)
{
        control(watch, EPOLL_CTL_MOD);
}

int watch_release(struct watch *watch)
{
        control(watch, EPOLL_CTL_DEL);
        return TAKE_FD(watch->fd);
}

void watch_close(struct watch *watch)
{
        int fd = watch_release(watch);
        close_and_reset(&fd);
}

void timer_start(struct timer *timer, int64_t delay_usec, void (*expired)(struct timer *timer))
{
        timer_stop(timer);
        timer->due = now_usec() + delay_usec;
        timer->expired = expired;
        LIST_INSERT_HEAD(&timers, timer, link);
}

void timer_stop(struct timer *timer)
{
        if (TAKE_PTR(timer->expired))
                LIST_REMOVE(timer, link);
}

/* Runs a timer if one is due. Returns how many milliseconds the loop may then sleep, or -1 for ever. */
static int run_timer(void)
{
        struct timer *first = NULL;
        struct timer *timer;
        LIST_FOREACH(timer, &timers, link)
                if (!first || timer->due < first->due)
                        first = timer;
        if (!first)
                return -1;

        int64_t left = first->due - now_usec();
        if (left > 0)
                return (int)MIN(left / USEC_PER_MSEC + 1, INT_MAX);
        void (*expired)(struct timer *) = first->expired;
        timer_stop(first);
        expired(first);
        return 0;
}

void child_watch(struct child *child, pid_t pid,
                 void (*exited)(struct child *child, int status, const struct rusage *usage))
{
        child->pid = pid;
        child->exited = exited;
        LIST_INSERT_HEAD(&children, child, link);
}

void child_forget(struct child *child)
{
        if (TAKE_VALUE(child->pid, 0) > 0)
                LIST_REMOVE(child, link);
}

static void report_child(pid_t pid, int status, const struct rusage *usage)
{
        struct child *child;
        LIST_FOREACH(child, &children, link)
                if (child->pid == pid)
                        break;
        if (child && !WIFSTOPPED(status)) {
                child_forget(child);
                child->exited(child, status, usage);
        } else if (child && child->never_stops) {
                kill(pid, SIGCONT);
        }
}

static void reap(struct watch *watch)
{
        struct signalfd_siginfo signals[2];
        if (read(watch->fd, signals, sizeof(signals)) < 0)
                return;

        for (int turn = 0; turn < REAPS_PER_TURN; turn++) {
                int status;
                struct rusage usage;
                pid_t pid = wait4(-1, &status, WNOHANG | WUNTRACED | __WALL, &usage);
                if (pid <= 0)
                        return;
                report_child(pid, status, &usage);
        }
        kill(getpid(), SIGCHLD);
}

int loop_init(void)
{
        sigset_t mask;
        sigemptyset(&mask);
        sigaddset(&mask, SIGCHLD);
        sigprocmask(SIG_SETMASK, &mask, NULL);

        epoll_fd = epoll_create1(EPOLL_CLOEXEC);
        int fd = epoll_fd < 0 ? -1 : signalfd(-1, &mask, SFD_NONBLOCK | SFD_CLOEXEC);
        return fd < 0 ? -errno : watch_start(&child_signals, fd, EPOLLIN, reap);
}

void loop_run(void)
{
        for (;;) {
                struct epoll_event event;
                if (epoll_wait(epoll_fd, &event, 1, run_timer()) == 1) {
                        struct watch *watch = event.data.ptr;
                        watch->ready(watch);
                }
        }
}
