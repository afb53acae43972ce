#include "ctl/image_import.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/install.h"
#include "base/io.h"
#include "base/limit.h"
#include "base/schema.h"
#include "ctl/child.h"
#include "ctl/output.h"
#include "ctl/request.h"
#include "ctl/session.h"
#include "ctl/units.h"
#include "wire/frame.h"

int image_check_name(struct invocation *invocation, const char *name, struct error *err)
{
        if (!is_valid_name(name))
                return error_set(err, ERR_INVALID_PARAMS,
                                 "'%.100s' cannot name an image; give --name, with up to %d letters, digits and '._-:'",
                                 name, LIMIT_NAME_BYTES);
        return invocation_connect(invocation, err);
}

int image_report(const struct invocation *invocation, const char *verb, const cJSON *image)
{
        if (flag_given(invocation, "json"))
                print_json(image);
        else
                print_line("%s %s: %s, %s", verb, json_text(image, "name", ""),
                           format_size(json_number(image, "size_bytes", 0)).text, json_text(image, "digest", ""));
        return EXIT_SUCCESS;
}

int image_send(struct invocation *invocation, const char *name, int fd, cJSON *layers, int64_t expected_bytes,
               struct error *err)
{
        struct progress progress = { .label = "Importing", .expected = expected_bytes };
        const struct session_options options = { .input_fd = fd, .progress = &progress };

        cJSON *params = cJSON_CreateObject();
        json_set_text(params, "name", name);
        if (layers)
                json_set(params, "layers", layers);
        AUTO_JSON cJSON *result = session_run(invocation->sbx, "image_import", params, &options, err);
        return result ? image_report(invocation, "Imported", result) : -EIO;
}

/* See client/image/main.c. */
static int read_plan(int fd, cJSON **layers, struct error *err)
{
        struct frame_header header;
        int r = read_exactly(fd, &header, sizeof(header));
        AUTO_FREE char *data = r < 0 || header.size > LIMIT_MANIFEST_BYTES ? NULL : malloc(header.size + 1);
        if (!data || read_exactly(fd, data, header.size) < 0)
                return error_set(err, ERR_IO, "the reader of images died");

        struct fields fields = { data, header.size };
        struct field text;
        if (header.type != FRAME_RESULT)
                return frame_read_error(fields, err);
        if (fields_find(fields, "layers", FIELD_BYTES, &text) && !(*layers = json_parse(text.data, text.size, err)))
                return -EINVAL;
        return 0;
}

static int64_t count_bytes(const char *path, const cJSON *layers)
{
        struct stat status;
        const cJSON *layer;
        int64_t bytes = 0;

        cJSON_ArrayForEach(layer, layers)
                bytes += json_integer(layer, "size_bytes", 0);
        int r = strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, &status) : stat(path, &status);
        return layers || r < 0 || !S_ISREG(status.st_mode) ? bytes : status.st_size;
}

static void stop_reader(const pid_t *pid)
{
        if (*pid > 0 && kill(*pid, SIGKILL) == 0)
                waitpid(*pid, NULL, 0);
}

int image_import(struct invocation *invocation, const char *name, const char *path, struct error *err)
{
        char reader[PATH_MAX];
        const char *argv[] = { reader,
                               path,
                               temporary_folder(),
                               flag_value(invocation, "ref") ?: "",
                               flag_value(invocation, "platform") ?: "",
                               NULL };
        int ends[2];

        if (install_path(reader, INSTALL_HELPERS "/sbx-read-image", err) < 0 || invocation_connect(invocation, err) < 0)
                return -EINVAL;
        if (pipe2(ends, O_CLOEXEC) < 0)
                return error_errno(err, errno, "make a pipe");
        AUTO_CLOSE int fd = ends[0];
        fcntl(fd, F_SETPIPE_SZ, MIB);
        CLEANUP(stop_reader) pid_t pid = child_start((char *const *)argv, ends[1], STDERR_FILENO);
        close(ends[1]);
        if (pid < 0)
                return error_errno(err, pid, "start %s", reader);

        cJSON *layers = NULL;
        if (read_plan(fd, &layers, err) < 0)
                return -EINVAL;
        return image_send(invocation, name, fd, layers, count_bytes(path, layers), err);
}

static int run_image_import(struct invocation *invocation, struct error *err)
{
        return image_import(invocation, invocation->operands[0], invocation->operands[1], err);
}

static const struct flag import_flags[] = {
        { "ref", 0, "NAME", "Which of several images to take, by its tag" },
        { "platform", 0, "OS/ARCH", "Which platform to take (default: this host's)" },
        { 0 },
};

const struct command command_image_import = {
        .name = "image import",
        .operands = "NAME PATH",
        .min_operands = 2,
        .max_operands = 2,
        .rest_kind = VALUE_FILE,
        .summary = "Make an image from a tar, an OCI layout or 'docker save'",
        .description = "Make an image from a tar of a root file system, an OCI layout as a folder or an archive, or what "
                       "'docker save' writes. Archives may be compressed, and '-' reads stdin. It replaces your image of "
                       "the same name, and running sandboxes keep the old one. Root's images are shared, and others' are "
                       "private.",
        .flags = { import_flags, standalone_flags },
        .examples = {
                { "sbxctl image import alpine alpine-minirootfs.tar.gz" },
                { "docker save app:1.2 | sbxctl image import app -" },
                { "sudo sbxctl image import tools ./layout --ref stable", "For every user" },
        },
        .run = run_image_import,
};
