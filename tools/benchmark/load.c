/* Many sandboxes: how fast they come and go, and what they cost while idle. A NULL storage stands for bubblewrap. */
#include "bench.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/limit.h"
#include "base/log.h"

#define CLIENTS 2
#define FEW 10

static int cycle(const struct bench *bench, struct sbx *sbx, const char *storage, struct error *err)
{
        if (!storage)
                return process_run(bench->bubblewrap, COMMAND("bash", "-c", "true"), err);
        char id[64];
        int r = sandbox_start(bench, sbx, storage, id, err);
        return r < 0 ? r : sandbox_destroy(sbx, id, err);
}

static _Noreturn void run_client(const struct bench *bench, const char *storage, double deadline, int64_t *cycles)
{
        struct error err;
        struct sbx *sbx = sbx_connect(bench->pooled.socket, &err);
        while (sbx && cycle(bench, sbx, storage, &err) == 0) {
                ++*cycles;
                if (seconds_now() >= deadline)
                        _exit(0);
        }
        log_error("%s", err.message);
        _exit(1);
}

/* The clock runs on until the pool is full again, so that no work is left out. */
static int sample_rate(struct bench *bench, const char *storage, double *value, struct error *err)
{
        size_t size = CLIENTS * sizeof(int64_t);
        int64_t *cycles = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (cycles == MAP_FAILED)
                return error_errno(err, errno, "map the counters");

        double start = seconds_now();
        pid_t clients[CLIENTS];
        for (size_t i = 0; i < CLIENTS; i++) {
                clients[i] = or_errno(fork());
                if (clients[i] == 0)
                        run_client(bench, storage, start + (double)bench->seconds, &cycles[i]);
        }
        int r = 0;
        int64_t total = 0;
        for (size_t i = 0; i < CLIENTS; i++) {
                int result = clients[i] < 0 ? error_errno(err, clients[i], "start a client")
                                            : process_wait(clients[i], "a client", err);
                r = MIN(r, result);
                total += cycles[i];
        }
        munmap(cycles, size);
        if (r == 0)
                r = daemons_settle(bench, err);
        *value = (double)total / (seconds_now() - start);
        return r;
}

/* Adds up the number that follows each occurrence of `label`. */
static int64_t sum_after(const char *text, const char *label)
{
        int64_t sum = 0;
        while ((text = strstr(text, label))) {
                text += strlen(label);
                sum += strtoll(text, NULL, 10);
        }
        return sum;
}

/*
 * All memory that is neither free nor cached file data, so every kernel object counts, even a reclaimable one. MemFree
 * leaves out the free pages that each CPU keeps at hand, which can be hundreds of megabytes.
 */
static int host_memory_used(int64_t *bytes, struct error *err)
{
        AUTO_BUFFER struct buffer text = { 0 };
        int r = read_file_at(AT_FDCWD, "/proc/meminfo", 16 * MIB, &text);
        if (r == 0)
                r = read_file_at(AT_FDCWD, "/proc/zoneinfo", 16 * MIB, &text);
        if (r < 0)
                return error_errno(err, r, "read the host's memory figures");

        int64_t spare = sum_after(text.data, "MemFree:") + sum_after(text.data, "Active(file):") +
                        sum_after(text.data, "Inactive(file):");
        *bytes = (sum_after(text.data, "MemTotal:") - spare) * KIB - sum_after(text.data, " count:") * getpagesize();
        return 0;
}

/* Each shell says that it is up, then waits for the socket to close. */
static int start_idle_bubblewrap(const struct bench *bench, const int sockets[2], struct error *err)
{
        pid_t pid = process_start(bench->bubblewrap, COMMAND("bash", "-c", "echo; read; true"), sockets[1], err);
        if (pid < 0)
                return pid;
        char line;
        int r = read_exactly(sockets[0], &line, 1);
        return r < 0 ? error_errno(err, r, "hear from bubblewrap") : 0;
}

static int weigh_idle(const struct bench *bench, const char *storage, int64_t *bytes, struct error *err)
{
        AUTO_SBX struct sbx *sbx = sbx_connect(bench->cold.socket, err);
        if (!sbx)
                return -EIO;
        int sockets[2];
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) < 0)
                return error_errno(err, errno, "make a socket pair");
        setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ .tv_sec = 10 }, sizeof(struct timeval));

        int64_t before = 0, after = 0;
        int r = host_memory_used(&before, err);
        for (int64_t i = 0; r == 0 && i < bench->sandboxes; i++) {
                char id[64];
                r = storage ? sandbox_start(bench, sbx, storage, id, err) : start_idle_bubblewrap(bench, sockets, err);
        }
        if (r == 0)
                r = host_memory_used(&after, err);
        close_many(sockets, 2);
        *bytes = after - before;
        return r;
}

static int sample_idle(struct bench *bench, const char *storage, double *value, struct error *err)
{
        /* The kernel frees namespaces and cgroups some time after their end, which would be credited to these. */
        sleep((unsigned)MIN(bench->seconds, 5));

        int64_t bytes = 0;
        int r = weigh_idle(bench, storage, &bytes, err);
        while (wait(NULL) > 0)
                continue;
        *value = (double)bytes / (double)bench->sandboxes / 1e6;
        return r;
}

/* The mean of calls that go round the first few sandboxes. Afterwards every one must answer again. */
static int sample_crowd(struct bench *bench, const char *variant, double *value, struct error *err)
{
        int64_t count = variant ? MAX(bench->crowd, FEW) : FEW;
        int64_t calls = bench->samples * FEW;
        AUTO_SBX struct sbx *sbx = sbx_connect(bench->cold.socket, err);
        if (!sbx)
                return -EIO;
        char(*ids)[64] = calloc(count, sizeof(*ids));
        int r = ids ? 0 : error_errno(err, ENOMEM, "hold the ids");

        for (int64_t i = 0; r == 0 && i < count; i++)
                r = sandbox_start(bench, sbx, "memory", ids[i], err);
        sleep((unsigned)MIN(bench->seconds, 5));
        double start = seconds_now();
        for (int64_t i = 0; r == 0 && i < calls; i++)
                r = sandbox_echo(sbx, ids[i % FEW], err);
        *value = (seconds_now() - start) * 1e6 / (double)calls;
        for (int64_t i = 0; r == 0 && i < count; i++)
                r = sandbox_echo(sbx, ids[i], err);
        free(ids);
        return r;
}

const struct measure call_among_few = { "the same among 10", &microseconds, sample_crowd };
const struct measure call_in_crowd = { "bash call in a crowd, memory", &microseconds, sample_crowd, "crowd" };
const struct measure bubblewrap_rate = { "2 bubblewrap loops", &per_second, sample_rate };
const struct measure sustained_rate = { "sustained cycles, 2 clients, memory", &per_second, sample_rate, "memory" };
const struct measure bubblewrap_idle = { "bubblewrap", &megabytes, sample_idle };
const struct measure idle_memory = { "host memory per idle sandbox, memory", &megabytes, sample_idle, "memory" };
const struct measure idle_disk = { "host memory per idle sandbox, disk", &megabytes, sample_idle, "disk" };
