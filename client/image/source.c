#include "image/source.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <search.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/io.h"
#include "base/limit.h"

enum {
        LINKS_MAX = 8,
        HEAD_BYTES_MAX = 16 * MIB,
};

struct member {
        char *name;
        char *target; /* of a link */
        struct blob blob;
};

struct scan {
        struct source *source;
        struct archive *archive;
        off_t start; /* negative if the input cannot seek */
        bool keeps_head;
        int64_t spooled;
        char block[256 * KIB];
};

static la_ssize_t read_block(struct archive *archive, void *context, const void **block)
{
        struct scan *scan = context;
        struct buffer *head = &scan->source->head;
        ssize_t size = head->size > HEAD_BYTES_MAX ? 0 : read(scan->source->fd, scan->block, sizeof(scan->block));
        if (size < 0)
                archive_set_error(archive, errno, "%s", strerror(errno));
        else if (scan->keeps_head)
                buffer_append(head, scan->block, size);
        *block = scan->block;
        return size;
}

static la_int64_t skip(struct archive *archive, void *context, la_int64_t size)
{
        const struct scan *scan = context;
        return scan->start < 0 || lseek(scan->source->fd, size, SEEK_CUR) < 0 ? 0 : size;
}

/* Joins the two, and resolves "." and "..". The result has no slash at either end. */
static char *join(const char *folder, size_t folder_size, const char *name)
{
        AUTO_BUFFER struct buffer whole = { 0 };
        AUTO_BUFFER struct buffer out = { 0 };

        buffer_printf(&whole, "%.*s/%s", (int)folder_size, folder, name);
        for (char *rest = whole.data, *part; (part = strsep(&rest, "/"));) {
                const char *slash = strrchr(buffer_text(&out), '/');
                if (strcmp(part, "..") == 0)
                        buffer_truncate(&out, slash ? (size_t)(slash - out.data) : 0);
                else if (part[0] && strcmp(part, ".") != 0)
                        buffer_printf(&out, "%s%s", out.size > 0 ? "/" : "", part);
        }
        return whole.failed || out.failed ? NULL : strdup(buffer_text(&out));
}

static bool starts_an_image(const char *name)
{
        static const char *const tops[] = { "blobs", "index.json", "manifest.json", "oci-layout", "repositories" };
        size_t size = strcspn(name, "/");
        for (size_t i = 0; i < ARRAY_SIZE(tops); i++)
                if (size == strlen(tops[i]) && strncmp(name, tops[i], size) == 0)
                        return true;
        return strspn(name, "0123456789abcdef") == 64;
}

static int compare_members(const void *left, const void *right)
{
        return strcmp(((const struct member *)left)->name, ((const struct member *)right)->name);
}

static int refuse(const struct scan *scan, struct error *err)
{
        return error_set(err, ERR_INVALID_PARAMS, "cannot read the archive: %s",
                         archive_error_string(scan->archive) ?: "it is damaged");
}

static int spool(struct scan *scan, struct blob *blob, struct error *err)
{
        static char data[256 * KIB];
        *blob = (struct blob){ scan->source->spool_fd, scan->spooled };
        for (la_ssize_t size; (size = archive_read_data(scan->archive, data, sizeof(data))) != 0;) {
                if (size < 0)
                        return refuse(scan, err);
                blob->size += size;
                scan->spooled += size;
                int r = scan->spooled > LIMIT_IMAGE_BYTES ? -EFBIG
                        : blob->fd < 0                    ? blob->fd
                                                          : write_all(blob->fd, data, size);
                if (r < 0)
                        return error_errno(err, r, "keep the archive's layers in $TMPDIR or /var/tmp");
        }
        return 0;
}

static void member_free(struct member **member)
{
        if (!*member)
                return;
        free((*member)->name);
        free((*member)->target);
        free(*member);
}

static int add_member(struct scan *scan, struct archive_entry *entry, const char *name, struct error *err)
{
        const char *slash = strrchr(name, '/');
        CLEANUP(member_free) struct member *member = calloc(1, sizeof(*member));
        if (!member || !(member->name = strdup(name)))
                return error_errno(err, ENOMEM, "list the archive");

        if (archive_entry_hardlink(entry))
                member->target = join("", 0, archive_entry_hardlink(entry));
        else if (archive_entry_symlink(entry))
                member->target = join(name, slash ? slash - name : 0, archive_entry_symlink(entry));
        else if (archive_entry_filetype(entry) != AE_IFREG)
                return 0;
        else if (scan->start >= 0 && archive_filter_count(scan->archive) == 1 && archive_entry_sparse_count(entry) == 0)
                member->blob = (struct blob){ scan->source->fd, scan->start + archive_filter_bytes(scan->archive, 0),
                                              archive_entry_size(entry) };
        else if (spool(scan, &member->blob, err) < 0)
                return -EIO;

        /* As when a tar is unpacked, the later of two members wins. */
        struct member **found = tsearch(member, &scan->source->members, compare_members);
        if (!found)
                return error_errno(err, ENOMEM, "list the archive");
        member = *found == member ? NULL : TAKE_VALUE(*found, member);
        return 0;
}

/* Returns as source_scan() does. The first name decides, and what is no tar at all is for the daemon to refuse. */
static int scan_members(struct scan *scan, struct error *err)
{
        bool is_image = false;
        struct archive_entry *entry;
        int r = archive_read_open2(scan->archive, scan, NULL, read_block, skip, NULL);

        for (int count = 0; r >= ARCHIVE_WARN; count++) {
                r = archive_read_next_header(scan->archive, &entry);
                if (r == ARCHIVE_EOF || r < ARCHIVE_WARN)
                        break;
                AUTO_FREE char *name = join("", 0, archive_entry_pathname(entry) ?: "");
                if (!name || strlen(name) > LIMIT_PATH_BYTES || count == LIMIT_IMAGE_MEMBERS)
                        return error_set(err, ERR_LIMIT_EXCEEDED,
                                         "the archive has more than %d members, or too long a name",
                                         LIMIT_IMAGE_MEMBERS);
                if (!name[0])
                        continue;
                if (!is_image && !starts_an_image(name))
                        return 0;
                is_image = true;
                scan->keeps_head = false;
                buffer_free(&scan->source->head);
                if (add_member(scan, entry, name, err) < 0)
                        return -EIO;
        }
        return is_image && r != ARCHIVE_EOF ? refuse(scan, err) : is_image;
}

static bool has_manifest(const struct source *source)
{
        return source_has(source, "index.json") || source_has(source, "manifest.json") ||
               source_has(source, "repositories");
}

int source_scan(struct source *source, struct error *err)
{
        static struct scan scan;
        struct stat status;

        if (source->is_folder)
                return has_manifest(source);
        scan.source = source;
        scan.start = fstat(source->fd, &status) == 0 && S_ISREG(status.st_mode) ? lseek(source->fd, 0, SEEK_CUR) : -1;
        scan.keeps_head = scan.start < 0;
        scan.archive = archive_read_new();
        if (!scan.archive)
                return error_errno(err, ENOMEM, "read the archive");
        archive_read_support_format_tar(scan.archive);
        archive_read_support_filter_gzip(scan.archive);
        archive_read_support_filter_bzip2(scan.archive);
        archive_read_support_filter_xz(scan.archive);
        archive_read_support_filter_zstd(scan.archive);

        int r = scan_members(&scan, err);
        if (r < 0 || (r > 0 && (scan.start < 0 || has_manifest(source))))
                return r;
        if (source->head.failed || (scan.start >= 0 && lseek(source->fd, scan.start, SEEK_SET) < 0))
                return error_errno(err, source->head.failed ? ENOMEM : errno, "read the archive");
        return 0;
}

static int find_in_folder(const struct source *source, const char *name, struct blob *blob)
{
        struct stat status;
        AUTO_CLOSE int fd = open_in_root(source->fd, name, O_RDONLY | O_NONBLOCK | O_NOCTTY);
        if (fd < 0 || fstat(fd, &status) < 0)
                return fd < 0 ? fd : -errno;
        if (!S_ISREG(status.st_mode))
                return -ENOENT;
        *blob = (struct blob){ TAKE_FD(fd), 0, status.st_size };
        return 0;
}

static int find_in_archive(const struct source *source, const char *name, struct blob *blob)
{
        AUTO_FREE char *plain = join("", 0, name);
        struct member key = { .name = plain };

        for (int i = 0; key.name && i < LINKS_MAX; i++) {
                struct member **found = tfind(&key, &source->members, compare_members);
                if (!found)
                        return -ENOENT;
                *blob = (*found)->blob;
                key.name = (*found)->target;
                if (!key.name)
                        return 0;
        }
        return -ELOOP;
}

static int find(const struct source *source, const char *name, struct blob *blob)
{
        return (source->is_folder ? find_in_folder : find_in_archive)(source, name, blob);
}

bool source_has(const struct source *source, const char *name)
{
        struct blob blob;
        return find(source, name, &blob) != -ENOENT;
}

int source_find(const struct source *source, const char *name, struct blob *blob, struct error *err)
{
        int r = find(source, name, blob);
        if (r == -ENOENT)
                return error_set(err, ERR_INVALID_PARAMS, "the image lacks its file %.200s", name);
        return r < 0 ? error_errno(err, r, "open %.200s in the image", name) : 0;
}
