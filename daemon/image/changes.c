#include "image/changes.h"

#include <string.h>

#include "base/limit.h"
#include "base/mask.h"
#include "base/utf8.h"
#include "image/confine.h"
#include "image/patch.h"

/*
 * The first reads the private files of any of a sandbox's users, and only the second reaches the attributes of
 * overlayfs. The filter leaves them no other use: it must never admit open_by_handle_at, which ignores a chroot.
 */
static const cap_value_t kept[] = { CAP_DAC_READ_SEARCH, CAP_SYS_ADMIN };

static const char *const calls[] = {
        "brk",   "clock_gettime", "close",  "exit_group", "fcntl",      "fgetxattr", "fstat",   "getdents64",
        "lseek", "madvise",       "mremap", "munmap",     "newfstatat", "openat",    "openat2", "poll",
        "ppoll", "pread64",       "read",   "readlinkat", "sysinfo",    "write",     NULL,
};

struct description {
        struct changes_request *request;
        struct buffer *reply;
        size_t listed;
        size_t left_out;
        struct buffer patch;
};

static const char *change_name(const struct change *change)
{
        if (change->from)
                return "renamed";
        if (!change->old.status.st_mode)
                return "added";
        if (!change->new.status.st_mode)
                return "deleted";
        return change->contents_differ ? "modified" : "attributes";
}

static const char *type_name(mode_t mode)
{
        return S_ISREG(mode) ? "file" : S_ISDIR(mode) ? "folder" : S_ISLNK(mode) ? "symlink" : "other";
}

static void put_status(struct buffer *out, const struct stat *status, const char *const names[4])
{
        int64_t values[] = { S_ISDIR(status->st_mode) ? 0 : status->st_size, status->st_mode & ALLPERMS, status->st_uid,
                             status->st_gid };
        for (size_t i = 0; status->st_mode && i < ARRAY_SIZE(values); i++)
                frame_put_number(out, names[i], values[i]);
}

static int list_change(void *context, const struct change *change)
{
        struct description *description = context;
        struct buffer *out = description->reply;

        if (description->listed++ == LIMIT_LISTED_ENTRIES || out->size > LIMIT_DIFF_LIST_BYTES)
                return COMPARE_STOP;
        size_t mark = frame_begin_record(out, "changes");
        frame_put_text(out, "path", change->path);
        frame_put_text(out, "change", change_name(change));
        frame_put_text(out, "type", type_name(change->new.status.st_mode ?: change->old.status.st_mode));
        frame_put_text(out, "old_path", change->from);
        put_status(out, &change->new.status, (const char *const[]){ "size", "mode", "uid", "gid" });
        put_status(out, &change->old.status, (const char *const[]){ "old_size", "old_mode", "old_uid", "old_gid" });
        frame_end_record(out, mark);
        return change->new.status.st_mode ? COMPARE_GO_ON : COMPARE_SKIP_FOLDER;
}

static int leave_out(struct description *description, const struct change *change, const char *reason)
{
        struct buffer *out = description->reply;
        if (description->left_out++ >= LIMIT_DIFF_LEFT_OUT ||
            out->size > LIMIT_DIFF_LIST_BYTES + LIMIT_LISTED_NAME_BYTES) {
                description->request->comparison.truncated = true;
                return COMPARE_SKIP_FOLDER;
        }
        size_t mark = frame_begin_record(out, "left_out");
        frame_put_text(out, "path", change->path);
        frame_put_text(out, "reason", reason);
        frame_end_record(out, mark);
        return COMPARE_SKIP_FOLDER;
}

static void mask(const struct buffer *secrets, struct buffer *text)
{
        if (secrets->size == 0)
                return;
        AUTO_BUFFER struct buffer plain = TAKE_VALUE(*text, (struct buffer){ .failed = text->failed });
        mask_feed(&(struct mask){ 0 }, secrets, buffer_text(&plain), plain.size, true, text);
}

/* Secrets are masked first, since a patch would break up one of several lines, and escape one in a name. */
static int append_part(struct description *description, const struct change *change, const char *name)
{
        const struct changes_request *request = description->request;
        bool with_text = change->contents_differ || !change->old.status.st_mode || !change->new.status.st_mode;
        AUTO_BUFFER struct buffer old = { 0 };
        AUTO_BUFFER struct buffer new = { 0 };
        AUTO_BUFFER struct buffer path = { 0 };

        int r = !with_text ? 0 : version_read(&change->old, LIMIT_PATCHED_FILE_BYTES, &old) ?: version_read(&change->new, LIMIT_PATCHED_FILE_BYTES, &new);
        if (r < 0)
                return r == -EFBIG ? leave_out(description, change, "size") : r;
        if (!utf8_is_text(buffer_text(&old), old.size) || !utf8_is_text(buffer_text(&new), new.size))
                return leave_out(description, change, "binary");
        buffer_append_text(&path, name);
        mask(&request->secrets, &old);
        mask(&request->secrets, &new);
        mask(&request->secrets, &path);

        size_t start = description->patch.size;
        patch_append(&description->patch, buffer_text(&path),
                     (struct patch_side){ change->old.status.st_mode, buffer_text(&old) },
                     (struct patch_side){ change->new.status.st_mode, buffer_text(&new) });
        if (old.failed || new.failed || path.failed || description->patch.failed)
                return -ENOMEM;
        if (description->patch.size <= request->patch_bytes)
                return COMPARE_GO_ON;
        buffer_truncate(&description->patch, start);
        return leave_out(description, change, "size");
}

/* git refuses a patch that reaches into a repository's own folder, where a hook could be planted. */
static bool is_in_git_folder(const char *name)
{
        for (const char *part = name;; part++) {
                if (strncasecmp(part, ".git", strlen(".git")) == 0 && strchr("/", part[strlen(".git")]))
                        return true;
                part = strchr(part, '/');
                if (!part)
                        return false;
        }
}

static int patch_change(void *context, const struct change *change)
{
        struct description *description = context;
        const char *top = description->request->comparison.top;
        const char *name = strcmp(change->path, top) == 0 ? strrchr(top, '/') : change->path + strlen(top);
        mode_t mode = change->new.status.st_mode ?: change->old.status.st_mode;
        off_t growth = labs(change->new.status.st_size - change->old.status.st_size);

        name += name[0] == '/';
        if (is_in_git_folder(name))
                return leave_out(description, change, "git");
        if (S_ISDIR(mode))
                return COMPARE_GO_ON;
        if (!S_ISREG(mode) && !S_ISLNK(mode))
                return leave_out(description, change, "binary");
        if (description->patch.size + growth > description->request->patch_bytes)
                return leave_out(description, change, "size");
        return append_part(description, change, name);
}

int changes_describe(struct changes_request *request, struct buffer *reply, struct error *err)
{
        struct comparison *comparison = &request->comparison;
        struct description description = { request, reply };

        int r = or_errno(fchdir(comparison->base_fd))
                        ?: confine(&(struct confinement){ kept, ARRAY_SIZE(kept), calls });
        if (r < 0)
                return error_errno(err, r, "confine the copier");
        r = compare_trees(comparison, true, list_change, &description, err);
        if (r == 0 && request->patch_bytes > 0) {
                r = compare_trees(comparison, false, patch_change, &description, err);
                frame_put_bytes(reply, "patch", buffer_text(&description.patch), description.patch.size);
        }
        frame_put_number(reply, "truncated", comparison->truncated);
        buffer_free(&description.patch);
        return r;
}
