#include "image/attributes.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/cleanup.h"

enum {
        HIGHEST_ID = 65535,
        NOBODY = 65534
};

uint32_t attributes_shift_id(uint32_t id, uid_t first_id)
{
        return id - first_id <= HIGHEST_ID ? id - first_id : NOBODY;
}

static void shift_acl(char *value, size_t size, uid_t first_id)
{
        struct posix_acl_xattr_entry entry;
        for (size_t at = sizeof(struct posix_acl_xattr_header); at + sizeof(entry) <= size; at += sizeof(entry)) {
                memcpy(&entry, value + at, sizeof(entry));
                if (entry.e_tag == ACL_USER || entry.e_tag == ACL_GROUP)
                        entry.e_id = attributes_shift_id(entry.e_id, first_id);
                memcpy(value + at, &entry, sizeof(entry));
        }
}

/* A capability that was set in a user namespace names that namespace's root. */
static void shift_capability(char *value, size_t size, uid_t first_id)
{
        struct vfs_ns_cap_data data;
        if (size != sizeof(data))
                return;
        memcpy(&data, value, size);
        data.rootid = attributes_shift_id(data.rootid, first_id);
        memcpy(value, &data, size);
}

/* The other attributes of overlayfs describe one mount's inodes, and mean nothing in a lower layer. */
static const struct kept_attribute {
        const char *prefix;
        void (*shift)(char *value, size_t size, uid_t first_id);
} kept_attributes[] = {
        { "user." },
        { "system.posix_acl_", shift_acl },
        { "security.capability", shift_capability },
        { "trusted.overlay.opaque" },
        { "trusted.overlay.redirect" },
};

static const struct kept_attribute *find_kept(const char *name)
{
        for (size_t i = 0; i < ARRAY_SIZE(kept_attributes); i++)
                if (strncmp(name, kept_attributes[i].prefix, strlen(kept_attributes[i].prefix)) == 0)
                        return &kept_attributes[i];
        return NULL;
}

static int copy_extended(int from_fd, int to_fd, uid_t first_id, int64_t *bytes)
{
        static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
        ssize_t names_size = flistxattr(from_fd, names, sizeof(names));
        if (names_size < 0)
                return errno == EOPNOTSUPP ? 0 : -errno;

        for (const char *name = names; name < names + names_size; name += strlen(name) + 1) {
                const struct kept_attribute *kept = find_kept(name);
                if (!kept)
                        continue;
                /* Linux 6.1 maps an ACL's ids only if the buffer holds a whole number of entries. */
                ssize_t size = fgetxattr(from_fd, name, NULL, 0);
                if (size > 0)
                        size = fgetxattr(from_fd, name, value, MIN((size_t)size, sizeof(value)));
                if (size < 0)
                        return -errno;
                if (kept->shift)
                        kept->shift(value, size, first_id);
                if (fsetxattr(to_fd, name, value, size, 0) < 0)
                        return -errno;
                *bytes += size;
        }
        return 0;
}

/* The owner goes first, since changing it clears setuid bits and capabilities. */
int attributes_copy(int from_fd, int to_fd, const struct stat *status, uid_t first_id, int64_t *extended_bytes)
{
        if (fchown(to_fd, attributes_shift_id(status->st_uid, first_id),
                   attributes_shift_id(status->st_gid, first_id)) < 0 ||
            fchmod(to_fd, status->st_mode & ALLPERMS) < 0)
                return -errno;
        int r = copy_extended(from_fd, to_fd, first_id, extended_bytes);
        return r < 0 ? r : or_errno(futimens(to_fd, (struct timespec[]){ status->st_atim, status->st_mtim }));
}

int attributes_apply_at(int dir_fd, const char *name, const struct stat *status, uid_t first_id)
{
        struct timespec times[] = { status->st_atim, status->st_mtim };
        uid_t uid = attributes_shift_id(status->st_uid, first_id);
        if (fchownat(dir_fd, name, uid, attributes_shift_id(status->st_gid, first_id), AT_SYMLINK_NOFOLLOW) < 0 ||
            (!S_ISLNK(status->st_mode) && fchmodat(dir_fd, name, status->st_mode & ALLPERMS, 0) < 0))
                return -errno;
        return or_errno(utimensat(dir_fd, name, times, AT_SYMLINK_NOFOLLOW));
}
