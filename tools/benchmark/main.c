#include "bench.h"

#include <string.h>

#include "base/log.h"

const struct unit milliseconds = { "ms" };
const struct unit seconds = { "s" };
const struct unit microseconds = { "us" };
const struct unit per_second = { "/s", .more_is_better = true };
const struct unit megabytes = { "MB" };
const struct unit megabytes_per_second = { "MB/s", .more_is_better = true };

static const struct row {
        const struct measure *ours;
        const struct measure *peer;
        bool only_with_all;
        bool shows_difference;
} rows[] = {
        { &pooled_start, &bubblewrap_start },
        { &pooled_start_in_turns, &bubblewrap_start },
        { &cold_memory_start, &bubblewrap_start },
        { &cold_disk_start, &bubblewrap_start },
        { &sbxctl_run, &bubblewrap_start },
        { &bash_call, &bare_bash },
        { &bare_chain, &bare_bash },
        { &busy_bash_call, &busy_bare_bash },
        { &python_call, &bash_call, .shows_difference = true },
        { &sustained_rate, &bubblewrap_rate },
        { &eval_episodes, &bubblewrap_episodes },
        { &rl_resets, &many_bubblewraps },
        { &idle_memory, &bubblewrap_idle },
        { &idle_disk, &bubblewrap_idle },
        { &copy_in, &plain_copy },
        { &copy_out, &plain_copy },
        { &stream_out, &plain_pipe },
        { &proxy_http, &direct_download },
        { &proxy_tunnel, &direct_download },
        { &proxy_many, &direct_many },
        { &snapshot_take, &archive_copy },
        { &snapshot_start, &cold_disk_start },
        { &snapshot_forks, &unshared_copies },
        { &cold_disk_start, &crun_start, .only_with_all = true },
        { &cold_disk_start, &runc_start, .only_with_all = true },
        { &cold_disk_start, &gvisor_start, .only_with_all = true },
        { &cold_disk_start, &docker_start, .only_with_all = true },
        { &call_in_crowd, &call_among_few, .only_with_all = true },
        { &compile_inside, &compile_outside, .only_with_all = true },
};

/* p99 is the bad end: the slow starts, the low rates. */
struct figures {
        double p50;
        double p99;
        double excess; /* over the peer: the median of the differences between neighbouring samples */
};

static int compare_doubles(const void *left, const void *right)
{
        double a = *(const double *)left, b = *(const double *)right;
        return (a > b) - (a < b);
}

static struct figures summarize(double *values, size_t count, const struct unit *unit)
{
        qsort(values, count, sizeof(*values), compare_doubles);
        size_t tail = count / 100;
        return (struct figures){
                .p50 = (values[(count - 1) / 2] + values[count / 2]) / 2,
                .p99 = values[unit->more_is_better ? tail : count - 1 - tail],
        };
}

/* The pause lets the cores fall asleep, as they do between a model's calls. */
static int take_sample(struct bench *bench, const struct measure *measure, double *value, struct error *err)
{
        int r = daemons_settle(bench, err);
        if (r == 0) {
                usleep(measure->pauses_itself ? 0 : (useconds_t)bench->pause_ms * 1000);
                r = measure->sample(bench, measure->variant, value, err);
        }
        if (r < 0)
                error_prefix(err, "%s", measure->name);
        return r;
}

/* Ours and the peer's take turns, so that both meet the same weather on a shared host. */
static int take_figures(struct bench *bench, const struct row *row, struct figures *ours, struct figures *peer,
                        struct error *err)
{
        const struct unit *unit = row->ours->unit;
        size_t count = (size_t)(unit == &milliseconds ? bench->samples : bench->repeats);
        size_t warm_up = unit == &milliseconds ? 3 : 0;
        AUTO_FREE double *our_values = calloc(warm_up + count, sizeof(double));
        AUTO_FREE double *peer_values = calloc(warm_up + count, sizeof(double));
        AUTO_FREE double *differences = calloc(warm_up + count, sizeof(double));
        if (!our_values || !peer_values || !differences)
                return error_errno(err, ENOMEM, "hold the samples");

        bool needs_sandbox = row->ours->needs_sandbox || row->peer->needs_sandbox;
        int r = needs_sandbox ? sandbox_start(bench, bench->pooled.sbx, "disk", bench->sandbox, err) : 0;
        for (size_t i = 0; r == 0 && i < warm_up + count; i++) {
                r = take_sample(bench, row->peer, &peer_values[i], err);
                if (r == 0)
                        r = take_sample(bench, row->ours, &our_values[i], err);
                differences[i] = our_values[i] - peer_values[i];
        }
        if (r == 0 && row->ours->finish)
                r = row->ours->finish(bench, err);
        if (r == 0 && needs_sandbox)
                r = sandbox_destroy(bench->pooled.sbx, bench->sandbox, err);
        *ours = summarize(our_values + warm_up, count, unit);
        ours->excess = summarize(differences + warm_up, count, unit).p50;
        *peer = summarize(peer_values + warm_up, count, unit);
        return r;
}

static int report_row(struct bench *bench, const struct row *row, struct error *err)
{
        const struct unit *unit = row->ours->unit;
        struct figures ours = { 0 }, peer = { 0 };

        if (row->peer->absent_without && !getenv(row->peer->absent_without)) {
                printf("%-38s %-26s %-18s does not run here\n", row->ours->name, "", row->peer->name);
                return 0;
        }
        if (take_figures(bench, row, &ours, &peer, err) < 0)
                return -EIO;
        printf("%-38s %-4s %9.3f %9.3f   %-18s %9.3f %9.3f %7.2fx\n", row->ours->name, unit->name, ours.p50, ours.p99,
               row->peer->name, peer.p50, peer.p99, unit->more_is_better ? ours.p50 / peer.p50 : peer.p50 / ours.p50);
        if (row->shows_difference)
                printf("%-38s %-4s %+9.3f\n", "  more than its peer, pair by pair", unit->name, ours.excess);
        return 0;
}

static int report(struct bench *bench, const char *only, bool all, struct error *err)
{
        bool found = false;

        printf("%-38s %-4s %9s %9s   %-18s %9s %9s %8s\n", "sbx", "", "p50", "p99", "peer", "p50", "p99", "better");
        for (const struct row *row = rows; row < rows + ARRAY_SIZE(rows); row++) {
                if ((row->only_with_all && !all) ||
                    !(strstr(row->ours->name, only) || strcmp(row->peer->name, only) == 0))
                        continue;
                found = true;
                if (report_row(bench, row, err) < 0)
                        return -EIO;
        }
        return found ? 0 : error_set(err, ERR_NOT_FOUND, "no row's name holds '%s'; some need --all", only);
}

/* tools/bench has checked the settings, and hands them over as variables. */
static const char *setting(const char *name)
{
        const char *value = getenv(name);
        if (!value) {
                log_error("$%s is not set; run tools/bench", name);
                exit(EXIT_FAILURE);
        }
        return value;
}

int main(int argc, char **argv)
{
        struct bench bench = {
                .pooled.socket = setting("BENCH_POOLED"),
                .cold.socket = setting("BENCH_COLD"),
                .sbxctl = setting("BENCH_SBXCTL"),
                .python_script = setting("BENCH_PYTHON_SCRIPT"),
                .checkout = setting("BENCH_CHECKOUT"),
                .image = setting("BENCH_IMAGE"),
                .scratch = setting("BENCH_SCRATCH"),
                .bubblewrap = argv + 1,
                .samples = strtoll(setting("BENCH_SAMPLES"), NULL, 10),
                .repeats = strtoll(setting("BENCH_REPEATS"), NULL, 10),
                .pause_ms = strtoll(setting("BENCH_PAUSE_MS"), NULL, 10),
                .seconds = strtoll(setting("BENCH_SECONDS"), NULL, 10),
                .sandboxes = strtoll(setting("BENCH_SANDBOXES"), NULL, 10),
                .crowd = strtoll(setting("BENCH_CROWD"), NULL, 10),
                .mebibytes = strtoll(setting("BENCH_MEBIBYTES"), NULL, 10),
        };
        struct error err;
        setlinebuf(stdout);

        bench.pooled.sbx = sbx_connect(bench.pooled.socket, &err);
        bench.cold.sbx = sbx_connect(bench.cold.socket, &err);
        int r = bench.pooled.sbx && bench.cold.sbx ? report(&bench, setting("BENCH_ONLY"), *setting("BENCH_ALL"), &err)
                                                   : -EIO;
        if (r < 0)
                log_error("%s", err.message);
        sbx_close(bench.pooled.sbx);
        sbx_close(bench.cold.sbx);
        return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
