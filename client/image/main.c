/*
 * sbx-read-image PATH TEMPORARY_FOLDER REF PLATFORM: turns whatever `sbxctl image import` is given into what the method
 * image_import takes. It writes one frame, with `layers` as JSON unless the input is a root file system, and then the
 * bytes to send. It is a program of its own so that it can be confined, since root may be its user, and so that sbxctl
 * need not load its libraries.
 */
#include <fcntl.h>
#include <sys/stat.h>

#include "base/digest.h"
#include "base/io.h"
#include "base/sha256.h"
#include "image/confine.h"
#include "image/manifest.h"
#include "image/settings.h"
#include "wire/frame.h"

static const cap_value_t kept[] = { CAP_DAC_READ_SEARCH };

/* The first is only for a folder. */
static const char *const calls[] = { "openat2",   "brk",   "close",   "exit_group", "fstat",  "futex",
                                     "getrandom", "lseek", "madvise", "mremap",     "munmap", "newfstatat",
                                     "pread64",   "read",  "write",   NULL };

/* Static, and never freed: the process ends with this one image. */
static struct source source;
static struct plan plan;
static struct buffer settings;

static int open_source(const char *path, const char *temporary_folder, struct error *err)
{
        struct stat status;
        source.fd = strcmp(path, "-") == 0 ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
        if (source.fd < 0 || fstat(source.fd, &status) < 0)
                return error_errno(err, errno, "open '%s'", path);
        if (isatty(source.fd))
                return error_set(err, ERR_INVALID_PARAMS, "the input is a terminal; pipe a tar in, or name a file");
        source.is_folder = S_ISDIR(status.st_mode);
        source.spool_fd = or_errno(open(temporary_folder, O_RDWR | O_TMPFILE | O_CLOEXEC, 0600));

        bool enters = source.is_folder && geteuid() == 0;
        int r = enters ? or_errno(fchdir(source.fd)) : 0;
        if (r == 0)
                r = confine(&(struct confinement){ kept, enters, calls + !source.is_folder, .keeps_root = !enters,
                                                   .memory_bytes = LIMIT_IMAGE_MEMORY_BYTES });
        return r < 0 ? error_errno(err, r, "confine the reader of images") : 0;
}

static int make_plan(struct choice choice, struct error *err)
{
        char digest[sizeof(DIGEST_PREFIX) + DIGEST_SIZE] = DIGEST_PREFIX;

        int r = source_scan(&source, err);
        if (r == 0 && source.is_folder)
                return error_set(err, ERR_INVALID_PARAMS,
                                 "that is a folder, but no OCI layout; for a root file system use "
                                 "'tar -C FOLDER -c . | sbxctl image import NAME -'");
        if (r == 0 && (choice.ref || choice.platform))
                return error_set(err, ERR_INVALID_PARAMS,
                                 "--ref and --platform are for OCI and Docker images, and this is none");
        if (r <= 0)
                return r;
        if (plan_read(&plan, &source, choice, err) < 0 || settings_make_layer(plan.config, &settings, err) < 0)
                return -EINVAL;
        if (settings.size > 0) {
                cJSON *layer = json_append_object(plan.layers);
                sha256_hex(settings.data, settings.size, digest + strlen(DIGEST_PREFIX));
                json_set_integer(layer, "size_bytes", (int64_t)settings.size);
                json_set_text(layer, "diff_id", digest);
        }
        return 0;
}

/* A negative offset stands for the descriptor's own, and for all that is left. */
static int send_blob(struct blob blob)
{
        static char block[256 * KIB];
        for (int64_t done = 0; blob.offset < 0 || done < blob.size;) {
                ssize_t size = blob.offset < 0 ? read(blob.fd, block, sizeof(block))
                                               : pread(blob.fd, block, MIN(blob.size - done, (int64_t)sizeof(block)),
                                                       blob.offset + done);
                if (size <= 0)
                        return size < 0 ? -errno : blob.offset < 0 ? 0 : -ENODATA;
                int r = write_all(STDOUT_FILENO, block, size);
                if (r < 0)
                        return r;
                done += size;
        }
        return 0;
}

static int send_data(void)
{
        if (!plan.layers)
                return write_all(STDOUT_FILENO, source.head.data, source.head.size)
                               ?: send_blob((struct blob){ source.fd, -1 });
        int r = 0;
        for (int i = 0; r == 0 && i < cJSON_GetArraySize(plan.layers) - (settings.size > 0); i++)
                r = send_blob(plan.blobs[i]);
        return r ?: write_all(STDOUT_FILENO, settings.data, settings.size);
}

static int run(char **argv)
{
        AUTO_BUFFER struct buffer out = { 0 };
        AUTO_BUFFER struct buffer layers = { 0 };
        struct error err;

        if (open_source(argv[1], argv[2], &err) < 0 ||
            make_plan((struct choice){ argv[3][0] ? argv[3] : NULL, argv[4][0] ? argv[4] : NULL }, &err) < 0) {
                frame_write_error(&out, 0, &err);
                return write_all(STDOUT_FILENO, out.data, out.size);
        }
        size_t mark = frame_begin(&out, FRAME_RESULT, 0, 0);
        if (plan.layers) {
                json_print(&layers, plan.layers);
                frame_put_text(&out, "layers", buffer_text(&layers));
        }
        frame_end(&out, mark);
        return out.failed || layers.failed ? -ENOMEM : write_all(STDOUT_FILENO, out.data, out.size) ?: send_data();
}

int main(int argc, char **argv)
{
        if (argc != 5) {
                fputs("sbx-read-image is started by sbxctl\n", stderr);
                return EXIT_FAILURE;
        }
        int r = run(argv);
        if (r < 0 && r != -EPIPE)
                fprintf(stderr, "sbxctl: cannot read the image: %s\n", strerror(-r));
        /* Exit handlers would need system calls that are no longer allowed. */
        _exit(r < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}
