#include "server/host_folders.h"

#include <limits.h>
#include <string.h>

#include "base/fs.h"
#include "base/io.h"

static bool is_within_any(const char *path, const cJSON *folders)
{
        const cJSON *folder;
        cJSON_ArrayForEach(folder, folders)
                if (is_within(path, folder->valuestring))
                        return true;
        return false;
}

static int check_target(const char *target, struct error *err)
{
        if (target[0] != '/')
                return error_set(err, ERR_INVALID_PARAMS, "a mount's target must be an absolute path, unlike '%s'",
                                 target);
        if (is_within(target, "/dev") || is_within(target, "/proc") || is_within(target, "/sys"))
                return error_set(err, ERR_INVALID_PARAMS,
                                 "cannot mount on %s: /dev, /proc and /sys are the sandbox's own", target);
        return 0;
}

/* The kernel's own word on where the descriptor points, which involves no lookup and so cannot block. */
static int find_source(int fd, char source[PATH_MAX], struct error *err)
{
        char link[32];
        if (fd < 0)
                return error_set(err, ERR_INVALID_PARAMS, "a mount's descriptor is not a folder's");
        FORMAT(link, "/proc/self/fd/%d", fd);
        ssize_t size = readlink(link, source, PATH_MAX - 1);
        if (size < 0)
                return error_errno(err, errno, "find the folder to mount");
        source[size] = '\0';
        return 0;
}

int host_folders_check(const cJSON *mounts, const int *fds, const struct profile *profile, struct sandbox_spec *spec,
                       cJSON **described, struct error *err)
{
        const cJSON *mount;
        cJSON_ArrayForEach(mount, mounts) {
                const char *target = json_text(mount, "target", "");
                const char *mode = json_text(mount, "mode", "read_only");
                char source[PATH_MAX];

                if (check_target(target, err) < 0 || find_source(fds[spec->folder_count], source, err) < 0)
                        return -EINVAL;
                if (!is_within_any(source, json_get(json_get(profile->json, "mounts"), mode)))
                        return error_set(
                                err, ERR_DENIED,
                                "profile '%s' does not list %s under mounts.%s; choose one that does, such as the "
                                "shipped 'ci'",
                                profile->name, source, mode);
                spec->folders[spec->folder_count++] = (struct host_folder){ target, strcmp(mode, "read_only") != 0 };

                *described = *described ? *described : cJSON_CreateArray();
                cJSON *entry = json_append_object(*described);
                json_set_text(entry, "source", source);
                json_set_text(entry, "target", target);
                json_set_text(entry, "mode", mode);
        }
        return 0;
}
