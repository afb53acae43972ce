/* Whole evaluations, through sbx-eval and sbx-agent batch. episodes.py has the task and the scripted model. */
#include "bench.h"

#include <inttypes.h>
#include <limits.h>

#include "base/io.h"

#define EPISODES_FOR_EACH_SECOND 100
#define CALLS_BEFORE_SUBMIT 4

static int sample_eval(struct bench *bench, const char *variant, double *value, struct error *err)
{
        char script[PATH_MAX];
        char count[32];

        FORMAT(script, "%s/tools/benchmark/episodes.py", bench->checkout);
        FORMAT(count, "%" PRId64, bench->seconds * EPISODES_FOR_EACH_SECOND);
        return script_sample(COMMAND(script, bench->sbxctl, count), value, err);
}

/* The most that a harness could do which started a bubblewrap for each call, and cost nothing itself. */
static int sample_bubblewrap(struct bench *bench, const char *variant, double *value, struct error *err)
{
        int r = bubblewrap_rate.sample(bench, bubblewrap_rate.variant, value, err);
        *value /= CALLS_BEFORE_SUBMIT;
        return r;
}

const struct measure bubblewrap_episodes = { "4 bubblewraps each", &per_second, sample_bubblewrap };
const struct measure eval_episodes = { "sbx-eval episodes, 512 workers", &per_second, sample_eval };
