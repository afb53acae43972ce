/*
 * Names come in the order of their bytes, and so do attributes. An entry holds only what an import restores: no inode
 * number, no time but that of the last change, in whole seconds, and no map of holes, which differs between file
 * systems. So packing what was unpacked from such a tar gives the same tar again.
 */
#include "image/pack.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <poll.h>
#include <search.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/io.h"
#include "base/limit.h"
#include "image/confine.h"
#include "image/entry.h"

#define BLOCK_BYTES (256 * KIB)

static const cap_value_t kept[] = { CAP_DAC_READ_SEARCH };

static const char *const calls[] = {
        "brk",       "clock_gettime", "close",     "exit_group", "fcntl", "fstat",   "getdents64",
        "getrandom", "getxattr",      "lgetxattr", "llistxattr", "lstat", "madvise", "mremap",
        "munmap",    "newfstatat",    "open",      "openat",     "poll",  "ppoll",   "read",
        "readlink",  "readlinkat",    "stat",      "write",      NULL,
};

struct packer {
        struct pack *pack;
        struct error *err;
        struct archive *disk;
        struct archive *writer;
        struct archive_entry *entry;
        struct sha256 hash;
        void *linked; /* a search tree of the files that have more names */
        char path[PATH_MAX];
        char block[BLOCK_BYTES];
};

struct linked_file {
        dev_t device;
        ino_t inode;
        char first_name[];
};

static la_ssize_t write_block(struct archive *archive, void *context, const void *data, size_t size)
{
        struct packer *packer = context;
        struct pack *pack = packer->pack;

        int r = pack->only_digest ? 0 : write_all(pack->output_fd, data, size);
        if (r == 0 && pack->only_digest && poll(&(struct pollfd){ pack->output_fd, POLLIN }, 1, 0) > 0)
                r = -ECANCELED;
        if (r < 0) {
                archive_set_error(archive, -r, "%s", strerror(-r));
                return -1;
        }
        sha256_add(&packer->hash, data, size);
        pack->size_bytes += (int64_t)size;
        return (la_ssize_t)size;
}

static int refuse(const struct packer *packer, struct archive *archive)
{
        return error_set(packer->err, ERR_IO, "cannot export /%.500s: %s", packer->path,
                         archive_error_string(archive) ?: "it cannot be put in a tar");
}

static int refuse_errno(const struct packer *packer, int code)
{
        return error_errno(packer->err, code, "export /%.500s", packer->path);
}

static int compare_texts(const void *left, const void *right)
{
        return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static int add_attributes(const struct packer *packer)
{
        static char list[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
        static const char *names[XATTR_LIST_MAX / 2];
        size_t count = 0;

        ssize_t list_size = llistxattr(packer->path, list, sizeof(list));
        if (list_size < 0)
                return errno == EOPNOTSUPP ? 0 : -errno;
        for (const char *name = list; name < list + list_size; name += strlen(name) + 1)
                if (attribute_is_harmless(name))
                        names[count++] = name;
        qsort((void *)names, count, sizeof(*names), compare_texts);
        for (size_t i = 0; i < count; i++) {
                ssize_t size = lgetxattr(packer->path, names[i], value, sizeof(value));
                if (size < 0)
                        return -errno;
                archive_entry_xattr_add_entry(packer->entry, names[i], value, size);
        }
        return 0;
}

static int compare_files(const void *left, const void *right)
{
        const struct linked_file *one = left, *other = right;
        return (one->device > other->device) - (one->device < other->device)
                       ?: (one->inode > other->inode) - (one->inode < other->inode);
}

static int link_to_first_name(struct packer *packer, const struct stat *status)
{
        size_t size = strlen(packer->path) + 1;
        AUTO_FREE struct linked_file *file = malloc(sizeof(*file) + size);
        if (!file)
                return -ENOMEM;
        *file = (struct linked_file){ status->st_dev, status->st_ino };
        memcpy(file->first_name, packer->path, size);

        struct linked_file **found = tsearch(file, &packer->linked, compare_files);
        if (!found)
                return -ENOMEM;
        if (*found == file) {
                file = NULL;
        } else {
                archive_entry_copy_hardlink(packer->entry, (*found)->first_name);
                archive_entry_set_size(packer->entry, 0);
        }
        return 0;
}

static int describe(struct packer *packer, const struct stat *status)
{
        const struct stat essence = {
                .st_mode = status->st_mode,
                .st_uid = status->st_uid,
                .st_gid = status->st_gid,
                .st_size = S_ISREG(status->st_mode) || S_ISLNK(status->st_mode) ? status->st_size : 0,
                .st_mtime = status->st_mtime,
        };
        struct archive_entry *entry = archive_entry_clear(packer->entry);

        /* This adds a symlink's target, and ACLs. */
        archive_entry_copy_pathname(entry, packer->path);
        if (archive_read_disk_entry_from_file(packer->disk, entry, -1, &essence) < ARCHIVE_WARN)
                return refuse(packer, packer->disk);
        int r = add_attributes(packer);
        if (r == 0 && !S_ISDIR(status->st_mode) && status->st_nlink > 1)
                r = link_to_first_name(packer, status);
        return r < 0 ? refuse_errno(packer, r) : 0;
}

static int write_contents(struct packer *packer)
{
        if (archive_entry_size(packer->entry) > LIMIT_IMAGE_BYTES - packer->pack->size_bytes)
                return error_set(packer->err, ERR_LIMIT_EXCEEDED, "with /%.500s, the image is larger than %d GiB",
                                 packer->path, (int)(LIMIT_IMAGE_BYTES / GIB));
        AUTO_CLOSE int fd = open(packer->path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
        ssize_t size = fd;
        while (fd >= 0 && (size = read(fd, packer->block, sizeof(packer->block))) > 0)
                if (archive_write_data(packer->writer, packer->block, size) != size)
                        return refuse(packer, packer->writer);
        return size < 0 ? refuse_errno(packer, errno) : 0;
}

static int pack_folder(struct packer *packer);

static int pack_path(struct packer *packer)
{
        struct stat status;
        /* overlayfs lists a whiteout that hides nothing, and then does not find it. */
        if (lstat(packer->path, &status) < 0)
                return errno == ENOENT ? 0 : refuse_errno(packer, errno);
        if (type_is_left_out(status.st_mode))
                return 0;
        if (describe(packer, &status) < 0)
                return -EINVAL;
        if (archive_write_header(packer->writer, packer->entry) < ARCHIVE_WARN)
                return refuse(packer, packer->writer);
        if (S_ISDIR(status.st_mode))
                return pack_folder(packer);
        return S_ISREG(status.st_mode) && archive_entry_size(packer->entry) > 0 ? write_contents(packer) : 0;
}

static int is_child(const struct dirent *entry)
{
        return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int pack_child(struct packer *packer, const char *name)
{
        size_t end = strlen(packer->path);
        if (format_into(packer->path + end, sizeof(packer->path) - end, "%s%s", end > 0 ? "/" : "", name) < 0)
                return error_set(packer->err, ERR_LIMIT_EXCEEDED, "a path under /%.200s is longer than %d bytes",
                                 packer->path, LIMIT_PATH_BYTES);
        int r = pack_path(packer);
        packer->path[end] = '\0';
        return r;
}

/* In the C locale, alphasort compares bytes. */
static int pack_folder(struct packer *packer)
{
        AUTO_FREE struct dirent **children = NULL;
        int count = scandir(packer->path[0] ? packer->path : ".", &children, is_child, alphasort);
        int r = count < 0 ? refuse_errno(packer, errno) : 0;
        for (int i = 0; i < count; i++) {
                if (r == 0)
                        r = pack_child(packer, children[i]->d_name);
                free(children[i]);
        }
        return r;
}

int pack_tree(struct pack *pack, struct error *err)
{
        /* Static, and never freed: the process ends with this one archive. */
        static struct packer packer;
        packer.pack = pack;
        packer.err = err;
        packer.disk = archive_read_disk_new();
        packer.writer = archive_write_new();
        packer.entry = archive_entry_new();
        if (!packer.disk || !packer.writer || !packer.entry)
                return error_errno(err, ENOMEM, "start the packer");

        sha256_start(&packer.hash);
        archive_read_disk_set_behavior(packer.disk, ARCHIVE_READDISK_NO_XATTR | ARCHIVE_READDISK_NO_FFLAGS |
                                                            ARCHIVE_READDISK_NO_SPARSE);
        archive_write_set_format_pax_restricted(packer.writer);
        archive_write_set_bytes_per_block(packer.writer, BLOCK_BYTES);
        archive_write_set_bytes_in_last_block(packer.writer, 1);
        if (archive_write_set_options(packer.writer, "hdrcharset=BINARY,xattrheader=SCHILY") != ARCHIVE_OK ||
            archive_write_open(packer.writer, &packer, NULL, write_block, NULL) != ARCHIVE_OK)
                return refuse(&packer, packer.writer);

        int r = confine(
                &(struct confinement){ kept, ARRAY_SIZE(kept), calls, .memory_bytes = LIMIT_IMAGE_MEMORY_BYTES });
        if (r < 0)
                return error_errno(err, r, "confine the packer");
        /* Without its end marker, a tar that has failed cannot pass for a whole one. */
        if (pack_folder(&packer) < 0)
                return -EINVAL;
        if (archive_write_close(packer.writer) != ARCHIVE_OK)
                return refuse(&packer, packer.writer);
        sha256_finish(&packer.hash, pack->digest);
        return 0;
}
