#include <fcntl.h>
#include <pwd.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/install.h"
#include "base/io.h"
#include "ctl/child.h"
#include "ctl/derivation.h"
#include "ctl/image_import.h"
#include "ctl/output.h"
#include "ctl/recipe.h"
#include "ctl/request.h"

/* Returns the tar, in a file without a name: only a whole one may reach the daemon. */
static int build_tar(char *recipe, struct error *err)
{
        char builder[PATH_MAX];
        char draft[PATH_MAX];

        int r = install_path(builder, INSTALL_HELPERS "/build-image", err);
        if (r < 0)
                return r;
        FORMAT(draft, "%s/sbxctl-XXXXXX", temporary_folder());
        AUTO_CLOSE int fd = mkostemp(draft, O_CLOEXEC);
        if (fd < 0 || unlink(draft) < 0)
                return error_errno(err, errno, "make a file in %s", temporary_folder());

        r = child_run((char *[]){ builder, recipe, NULL }, fd, STDERR_FILENO, err);
        if (r < 0)
                return r;
        if (r > 0)
                return error_set(err, ERR_IO, "the build of %s failed, and no image was changed", recipe);
        return lseek(fd, 0, SEEK_SET) < 0 ? error_errno(err, errno, "read the built tar") : TAKE_FD(fd);
}

/* A recipe that came through a pipe cannot be read again, so the builder inherits a copy. */
static int build_on_host(struct invocation *invocation, const struct derivation *read, const char *name,
                         struct error *err)
{
        char recipe[PATH_MAX];
        struct stat status;

        bool is_file = stat(read->path, &status) == 0 && S_ISREG(status.st_mode);
        AUTO_CLOSE int copy_fd = is_file ? -1 : memfd_create("recipe", 0);
        if (!is_file && write_all(copy_fd, read->text.data, read->text.size) < 0)
                return error_errno(err, errno, "copy the recipe");
        if (is_file)
                FORMAT(recipe, "%s", read->path);
        else
                FORMAT(recipe, "/dev/fd/%d", copy_fd);
        AUTO_CLOSE int tar_fd = build_tar(recipe, err);
        if (tar_fd < 0)
                return tar_fd;
        return image_send(invocation, name, tar_fd, NULL, fstat(tar_fd, &status) == 0 ? status.st_size : 0, err);
}

static int check_host_build(const struct invocation *invocation, struct error *err)
{
        if (geteuid() != 0)
                return error_set(err, ERR_DENIED,
                                 "only root builds images from nothing; use sudo, or add 'from: IMAGE' to the recipe");
        if (flag_given(invocation, "profile") || flag_given(invocation, "secret"))
                return error_set(err, ERR_INVALID_PARAMS,
                                 "--profile and --secret are for a recipe with a 'from:' line");
        return 0;
}

static int run_image_build(struct invocation *invocation, struct error *err)
{
        AUTO_DERIVATION struct derivation derivation = { 0 };
        char own_name[NAME_MAX + 1];
        char recipe[PATH_MAX];

        if (recipe_find(invocation->operands[0] ? invocation->operands[0] : "default", recipe, err) < 0 ||
            derivation_read(&derivation, recipe, err) < 0)
                return -EINVAL;
        recipe_name(recipe, own_name);
        const char *name = flag_value(invocation, "name") ?: own_name;
        if ((!derivation.from && check_host_build(invocation, err) < 0) || image_check_name(invocation, name, err) < 0)
                return -EINVAL;

        say("building the image '%s' from %s", name, recipe);
        return derivation.from ? derivation_build(invocation, &derivation, name, err)
                               : build_on_host(invocation, &derivation, name, err);
}

static const struct flag build_flags[] = {
        { "name", 't', "NAME", "The image's name (default: the recipe's)" },
        { "profile", 0, "NAME", "The profile of the sandbox that builds it (default: packages)", VALUE_PROFILE },
        { "secret", 0, "NAME", "Give the build this variable of yours, and keep it out of the image" },
        { 0 },
};

const struct command command_image_build = {
        .name = "image build",
        .aliases = "build",
        .operands = "[RECIPE]",
        .max_operands = 1,
        .first_kind = VALUE_RECIPE,
        .summary = "Build an image from a recipe",
        .description = "Build an image from this host's package mirrors. RECIPE is a file, or the name of an installed one "
                       "(default: default). One with a 'from:' line adds to that image, inside a sandbox; any other needs "
                       "root. A failed build changes nothing.",
        .flags = { build_flags, standalone_flags },
        .examples = {
                { "sudo sbxctl image build", "Build the default image" },
                { "sudo sbxctl image build minimal" },
                { "sbxctl image build ./tools.recipe --name tools" },
        },
        .run = run_image_build,
};

static int run_image_list(struct invocation *invocation, struct error *err)
{
        static const struct column columns[] = {
                { "NAME", "name" },       { "DIGEST", "digest" }, { "SIZE", "size_bytes" },
                { "CREATED", "created" }, { "OWNER", "owner" },   { 0 },
        };
        cJSON *params = cJSON_CreateObject();
        if (flag_given(invocation, "all"))
                cJSON_AddTrueToObject(params, "all");
        AUTO_JSON cJSON *result = invocation_call(invocation, "image_list", params, err);
        if (!result)
                return -EIO;
        invocation_print_list(invocation, result, "images", columns);
        say_messages(json_get(result, "damaged"));
        return EXIT_SUCCESS;
}

static const struct flag list_flags[] = {
        { "all", 'a', NULL, "Include every user's private images; for root" },
        { "quiet", 'q', NULL, "Print only the names" },
        { 0 },
};

const struct command command_image_list = {
        .name = "image list",
        .aliases = "image ls, images",
        .summary = "List images",
        .description = "List the images that you can use: root's, which are shared, and your own.",
        .flags = { list_flags, standalone_flags },
        .examples = { { "sbxctl image list" } },
        .run = run_image_list,
};

static int remove_owned(struct invocation *invocation, const char *name, const void *context, struct error *err)
{
        cJSON *params = cJSON_CreateObject();
        json_set_text(params, "name", name);
        json_set_integer(params, "owner", *(const int64_t *)context);
        AUTO_JSON cJSON *result = sbx_call(invocation->sbx, "image_remove", params, err);
        return result ? 0 : -EIO;
}

static int run_image_remove(struct invocation *invocation, struct error *err)
{
        const char *owner = flag_value(invocation, "owner");
        if (!owner)
                return invocation_call_each(invocation, "image_remove", "name", "removed", err);

        const struct passwd *account = getpwnam(owner);
        if (!account && (!owner[0] || owner[strspn(owner, "0123456789")]))
                return error_set(err, ERR_NOT_FOUND, "there is no user '%.100s'", owner);
        int64_t uid = account ? account->pw_uid : strtoll(owner, NULL, 10);
        if (invocation_connect(invocation, err) < 0)
                return -ENOTCONN;
        return invocation_for_each(invocation, remove_owned, &uid, "removed");
}

static const struct flag remove_flags[] = {
        { "force", 'f', NULL, "Take a missing image as removed" },
        { "owner", 0, "USER", "Remove that user's private images; for root" },
        { 0 },
};

const struct command command_image_remove = {
        .name = "image remove",
        .aliases = "image rm, rmi",
        .operands = "IMAGE...",
        .min_operands = 1,
        .max_operands = ANY_NUMBER,
        .first_kind = VALUE_IMAGE,
        .rest_kind = VALUE_IMAGE,
        .summary = "Remove images",
        .description = "Remove your images. Running sandboxes and snapshots keep theirs.",
        .flags = { remove_flags, standalone_flags },
        .examples = { { "sbxctl image remove tools" } },
        .run = run_image_remove,
};
