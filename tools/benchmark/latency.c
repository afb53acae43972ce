/* How long one start or one call takes. */
#include "bench.h"

#include <sys/socket.h>

#include "base/io.h"

#include <string.h>

static double milliseconds_since(double start)
{
        return (seconds_now() - start) * 1e3;
}

static int time_process(char *const *wrapper, const char *const *command, double *value, struct error *err)
{
        double start = seconds_now();
        int r = process_run(wrapper, command, err);
        *value = milliseconds_since(start);
        return r;
}

static int sample_bare_bash(struct bench *bench, const char *variant, double *value, struct error *err)
{
        return time_process(NULL, COMMAND("bash", "-c", "true"), value, err);
}

static int sample_bubblewrap(struct bench *bench, const char *variant, double *value, struct error *err)
{
        return time_process(bench->bubblewrap, COMMAND("bash", "-c", "true"), value, err);
}

static int sample_sbxctl(struct bench *bench, const char *variant, double *value, struct error *err)
{
        const char *socket = bench->pooled.socket;
        return time_process(NULL,
                            COMMAND(bench->sbxctl, "run", "--socket", socket, "--image", bench->image, "--", "true"),
                            value, err);
}

static int time_start(sandbox_starter *starter, const struct bench *bench, struct sbx *sbx, const char *storage,
                      double *value, struct error *err)
{
        char id[64];
        double start = seconds_now();
        int r = starter(bench, sbx, storage, id, err);
        *value = milliseconds_since(start);
        return r < 0 ? r : sandbox_destroy(sbx, id, err);
}

static int sample_pooled(struct bench *bench, const char *storage, double *value, struct error *err)
{
        return time_start(sandbox_start, bench, bench->pooled.sbx, storage, value, err);
}

static int sample_pooled_in_turns(struct bench *bench, const char *storage, double *value, struct error *err)
{
        return time_start(sandbox_start_in_turns, bench, bench->pooled.sbx, storage, value, err);
}

static int sample_cold(struct bench *bench, const char *storage, double *value, struct error *err)
{
        return time_start(sandbox_start, bench, bench->cold.sbx, storage, value, err);
}

static int sample_call(struct bench *bench, const char *variant, double *value, struct error *err)
{
        double start = seconds_now();
        int r = sandbox_echo(bench->pooled.sbx, bench->sandbox, err);
        *value = milliseconds_since(start);
        return r;
}

enum {
        BURST = 10
};

/* The last of several in a row, when the cores are awake and the caches warm. */
static int sample_burst(struct bench *bench, const char *variant, double *value, struct error *err)
{
        int r = 0;
        for (int i = 0; r == 0 && i < BURST; i++)
                r = variant ? sample_call(bench, NULL, value, err) : sample_bare_bash(bench, NULL, value, err);
        return r;
}

/* The variable holds the runtime's command, one word a line. */
static int sample_runtime(struct bench *bench, const char *variable, double *value, struct error *err)
{
        const char *words[32] = { 0 };
        AUTO_FREE char *text = strdup(getenv(variable) ?: "");
        char *rest = text;
        for (size_t i = 0; i + 1 < ARRAY_SIZE(words); i++)
                words[i] = strsep(&rest, "\n");
        return time_process(NULL, words, value, err);
}

static int start_partner(struct bench *bench, const char *const *command, struct error *err)
{
        int ends[2];
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
                return error_errno(err, errno, "make a socket pair");
        AUTO_CLOSE int theirs = ends[1];

        bench->partner_fd = ends[0];
        bench->partner = process_start(NULL, command, theirs, err);
        return MIN(bench->partner, 0);
}

/* One interpreter takes all the samples, as one process does the peer's. A byte asks for one, and a double answers. */
static int sample_python_call(struct bench *bench, const char *variant, double *value, struct error *err)
{
        if (bench->partner == 0 &&
            start_partner(bench, COMMAND("python3", "-B", bench->python_script, bench->sandbox), err) < 0)
                return -EIO;
        if (send(bench->partner_fd, "", 1, MSG_NOSIGNAL) < 0 ||
            read_exactly(bench->partner_fd, value, sizeof(*value)) < 0)
                return error_set(err, ERR_INTERNAL, "%s gave no figure", bench->python_script);
        return 0;
}

/* The least that a call over as many hops can take: the simplest loop in bash, two copying processes away each way. */
static int sample_bare_chain(struct bench *bench, const char *variant, double *value, struct error *err)
{
        static const char chain[] = "cat | cat | while read -r line; do eval \"$line\"; done | cat | cat";
        static const char line[] = "echo hi\n";
        char reply[sizeof("hi")];

        if (bench->partner == 0 && start_partner(bench, COMMAND("bash", "-c", chain), err) < 0)
                return -EIO;
        double start = seconds_now();
        int r = write_all(bench->partner_fd, line, strlen(line));
        if (r == 0)
                r = read_exactly(bench->partner_fd, reply, sizeof(reply));
        *value = milliseconds_since(start);
        return r < 0 ? error_errno(err, r, "talk to the chain") : 0;
}

static int stop_partner(struct bench *bench, struct error *err)
{
        close_and_reset(&bench->partner_fd);
        return process_wait(TAKE_VALUE(bench->partner, 0), "the measured process", err);
}

const struct measure bare_bash = { "bash -c true", &milliseconds, sample_bare_bash };
const struct measure bubblewrap_start = { "bubblewrap", &milliseconds, sample_bubblewrap };
const struct measure pooled_start = { "create to first echo, pooled", &milliseconds, sample_pooled, "disk" };
const struct measure pooled_start_in_turns = { "create, then first echo, pooled", &milliseconds, sample_pooled_in_turns,
                                               "disk" };
const struct measure bare_chain = { "echo hi through cats, no sandbox", &milliseconds, sample_bare_chain,
                                    .finish = stop_partner };
const struct measure cold_memory_start = { "create to first echo, cold, memory", &milliseconds, sample_cold, "memory" };
const struct measure cold_disk_start = { "create to first echo, cold, disk", &milliseconds, sample_cold, "disk" };
const struct measure bash_call = { "bash call of echo hi", &milliseconds, sample_call, .needs_sandbox = true };
const struct measure python_call = { "bash call from Python", &milliseconds,         sample_python_call,
                                     .needs_sandbox = true,   .pauses_itself = true, .finish = stop_partner };
const struct measure sbxctl_run = { "sbxctl run -- true", &milliseconds, sample_sbxctl };
const struct measure busy_bare_bash = { "bash -c true", &milliseconds, sample_burst };
const struct measure busy_bash_call = { "bash call, back to back", &milliseconds, sample_burst, "call",
                                        .needs_sandbox = true };

#define RUNTIME(name, variable) \
        { \
                name, &milliseconds, sample_runtime, variable, .absent_without = (variable) \
        }
const struct measure crun_start = RUNTIME("crun", "BENCH_CRUN");
const struct measure runc_start = RUNTIME("runc", "BENCH_RUNC");
const struct measure gvisor_start = RUNTIME("gVisor", "BENCH_RUNSC");
const struct measure docker_start = RUNTIME("Docker", "BENCH_DOCKER");
