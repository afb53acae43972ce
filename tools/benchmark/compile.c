/* Real work: building this project, on the host and in a default sandbox of the image `build`. */
#include "bench.h"

#include "base/io.h"

/* Arguments: the source and a new folder. CC keeps meson from using a compiler cache. */
static const char script[] = "export CC=gcc PATH=/usr/bin:/bin; meson setup \"$2\" \"$1\" >/dev/null && "
                             "ninja -C \"$2\" -j \"$(nproc)\" >/dev/null";

static int sample_compile(struct bench *bench, const char *inside, double *value, struct error *err)
{
        static int runs;
        char mount[PATH_MAX], folder[PATH_MAX];
        FORMAT(mount, "%s:/src", bench->checkout);
        FORMAT(folder, "%s/build-%d", bench->scratch, ++runs);

        double start = seconds_now();
        int r = process_run(NULL,
                            inside ? COMMAND(bench->sbxctl, "run", "--socket", bench->pooled.socket, "--image", "build",
                                             "--profile", "ci", "--mount", mount, "--", "sh", "-c", script, "sh",
                                             "/src", "/tmp/build")
                                   : COMMAND("sh", "-c", script, "sh", bench->checkout, folder),
                            err);
        *value = seconds_now() - start;
        return r;
}

const struct measure compile_outside = { "outside", &seconds, sample_compile };
const struct measure compile_inside = { "compile this project", &seconds, sample_compile, "inside" };
