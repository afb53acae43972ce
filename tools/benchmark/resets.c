/* What an update of sbx-rl waits for before its first token. resets.py has the environments. */
#include "bench.h"

#include <limits.h>

#include "base/io.h"

#define BUBBLEWRAP_STARTS 128

static int sample_resets(struct bench *bench, const char *variant, double *value, struct error *err)
{
        char script[PATH_MAX];

        FORMAT(script, "%s/tools/benchmark/resets.py", bench->checkout);
        return script_sample(COMMAND(script), value, err);
}

static int sample_bubblewraps(struct bench *bench, const char *variant, double *value, struct error *err)
{
        double start = seconds_now();
        int r = 0;
        for (int i = 0; r == 0 && i < BUBBLEWRAP_STARTS; i++)
                r = process_run(bench->bubblewrap, COMMAND("bash", "-c", "true"), err);
        *value = seconds_now() - start;
        return r;
}

const struct measure many_bubblewraps = { "128 bubblewraps", &seconds, sample_bubblewraps };
const struct measure rl_resets = { "64 sbx-rl resets, 1 MB each", &seconds, sample_resets };
