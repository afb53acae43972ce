#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/random.h"
#include "ctl/output.h"
#include "ctl/request.h"
#include "ctl/session.h"

static cJSON *name_params(const struct invocation *invocation)
{
        cJSON *params = cJSON_CreateObject();
        json_set_text(params, "name", invocation->operands[0]);
        return params;
}

static int report(const struct invocation *invocation, const cJSON *result)
{
        if (flag_given(invocation, "json"))
                print_json(result);
        else
                print_line("%s", json_text(result, "content_digest", ""));
        return EXIT_SUCCESS;
}

static cJSON *export_to(struct invocation *invocation, int fd, struct error *err)
{
        const struct session_options options = { .input_fd = -1, .output_fd = fd };
        if (invocation_connect(invocation, err) < 0)
                return NULL;
        return session_run(invocation->sbx, "image_export", name_params(invocation), &options, err);
}

static int export_to_stdout(struct invocation *invocation, struct error *err)
{
        if (isatty(STDOUT_FILENO) || flag_given(invocation, "json"))
                return error_set(err, ERR_INVALID_PARAMS, "the tar cannot share stdout with %s; name a file",
                                 isatty(STDOUT_FILENO) ? "a terminal" : "--json");
        AUTO_JSON cJSON *result = export_to(invocation, STDOUT_FILENO, err);
        return result ? EXIT_SUCCESS : -EIO;
}

/* The draft has no name while it is written, so that an interrupt leaves nothing. Some file systems cannot do that. */
static int export_to_file(struct invocation *invocation, const char *path, struct error *err)
{
        char folder[PATH_MAX], draft[PATH_MAX], id[RANDOM_ID_SIZE], by_number[64];

        random_id(id);
        FORMAT(folder, "%s", path);
        const char *parent = dirname(folder);
        FORMAT(draft, "%s/.sbx-%s", parent, id);
        AUTO_CLOSE int fd = open(parent, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
        bool is_named = fd < 0 && errno == EOPNOTSUPP;
        if (is_named)
                fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (fd < 0)
                return error_errno(err, errno, "write '%s'", path);

        FORMAT(by_number, "/proc/self/fd/%d", fd);
        AUTO_JSON cJSON *result = export_to(invocation, fd, err);
        int r = result ? 0 : -EIO;
        if (result && ((!is_named && linkat(AT_FDCWD, by_number, AT_FDCWD, draft, AT_SYMLINK_FOLLOW) < 0) ||
                       rename(draft, path) < 0))
                r = error_errno(err, errno, "write '%s'", path);
        unlink(draft);
        return r < 0 ? r : report(invocation, result);
}

static int run_image_export(struct invocation *invocation, struct error *err)
{
        const char *path = invocation->operands[1];
        struct stat status;

        if (!path || strcmp(path, "-") == 0)
                return export_to_stdout(invocation, err);
        if (stat(path, &status) < 0 || S_ISREG(status.st_mode)) {
                AUTO_FREE char *real = realpath(path, NULL);
                return export_to_file(invocation, real ?: path, err);
        }
        AUTO_CLOSE int fd = open(path, O_WRONLY | O_NOCTTY | O_CLOEXEC);
        if (fd < 0)
                return error_errno(err, errno, "write '%s'", path);
        AUTO_JSON cJSON *result = export_to(invocation, fd, err);
        return result ? EXIT_SUCCESS : -EIO;
}

const struct command command_image_export = {
        .name = "image export",
        .operands = "IMAGE [TAR]",
        .min_operands = 1,
        .max_operands = 2,
        .first_kind = VALUE_IMAGE,
        .rest_kind = VALUE_FILE,
        .summary = "Write an image as one tar",
        .description = "Write an image's files and settings as one tar, to stdout or to TAR. With TAR, print its SHA-256: "
                       "the image's content digest, and the digest of any image that is imported from the tar.",
        .flags = { standalone_flags },
        .examples = {
                { "sbxctl image export tools tools.tar" },
                { "sbxctl image export tools | ssh other sbxctl image import tools -" },
        },
        .run = run_image_export,
};

static int run_image_digest(struct invocation *invocation, struct error *err)
{
        AUTO_JSON cJSON *result = invocation_call(invocation, "image_export", name_params(invocation), err);
        return result ? report(invocation, result) : -EIO;
}

const struct command command_image_digest = {
        .name = "image digest",
        .operands = "IMAGE",
        .min_operands = 1,
        .max_operands = 1,
        .first_kind = VALUE_IMAGE,
        .summary = "Print the digest of an image's contents",
        .description =
                "Read the whole image, and print the SHA-256 of what 'image export' would write. Images with the "
                "same files and settings give the same on every host, however they were made.",
        .flags = { standalone_flags },
        .examples = { { "sbxctl image digest tools" } },
        .run = run_image_digest,
};
