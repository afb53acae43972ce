#include "image/unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <string.h>

#include "base/io.h"
#include "base/sha256.h"
#include "image/entry.h"

enum {
        LAST_ID = 65535,
        NOBODY = 65534
};

struct unpacker {
        int input_fd;
        struct sha256 hash;
        struct archive *reader;
        struct archive *writer;
        struct unpacked *result;
        char block[256 * KIB];
};

static la_ssize_t read_block(struct archive *archive, void *context, const void **block)
{
        struct unpacker *unpacker = context;
        ssize_t size = TEMP_FAILURE_RETRY(read(unpacker->input_fd, unpacker->block, sizeof(unpacker->block)));
        if (size < 0)
                archive_set_error(archive, errno, "%s", strerror(errno));
        else
                sha256_add(&unpacker->hash, unpacker->block, size);
        *block = unpacker->block;
        return size;
}

static int refuse(struct archive *archive, const char *what, struct error *err)
{
        const char *cause = archive_errno(archive) == ENOSPC ? strerror(ENOSPC) : archive_error_string(archive);
        return error_set(err, archive_errno(archive) == ENOSPC ? ERR_LIMIT_EXCEEDED : ERR_INVALID_PARAMS,
                         "cannot unpack %.500s: %s", what, cause ? cause : "the archive is damaged");
}

static int make_harmless(struct archive_entry *entry)
{
        struct archive_entry *original = archive_entry_clone(entry);
        if (!original)
                return -ENOMEM;

        const char *name;
        const void *value;
        size_t size;
        archive_entry_xattr_clear(entry);
        archive_entry_xattr_reset(original);
        while (archive_entry_xattr_next(original, &name, &value, &size) == ARCHIVE_OK)
                if (attribute_is_harmless(name))
                        archive_entry_xattr_add_entry(entry, name, value, size);
        archive_entry_free(original);

        if (archive_entry_uid(entry) > LAST_ID)
                archive_entry_set_uid(entry, NOBODY);
        if (archive_entry_gid(entry) > LAST_ID)
                archive_entry_set_gid(entry, NOBODY);
        return 0;
}

static int copy_contents(struct unpacker *unpacker, const char *path, struct error *err)
{
        for (;;) {
                const void *data;
                size_t size;
                la_int64_t offset;
                int r = archive_read_data_block(unpacker->reader, &data, &size, &offset);
                if (r == ARCHIVE_EOF)
                        return 0;
                if (r != ARCHIVE_OK)
                        return refuse(unpacker->reader, path, err);
                if (archive_write_data_block(unpacker->writer, data, size, offset) != ARCHIVE_OK)
                        return refuse(unpacker->writer, path, err);
                unpacker->result->size_bytes += (int64_t)size;
                if (unpacker->result->size_bytes > LIMIT_IMAGE_BYTES)
                        return error_set(err, ERR_LIMIT_EXCEEDED, "the image is larger than %d GiB",
                                         (int)(LIMIT_IMAGE_BYTES / GIB));
        }
}

static int unpack_entry(struct unpacker *unpacker, struct archive_entry *entry, struct error *err)
{
        const char *path = archive_entry_pathname(entry) ?: "an entry without a name";
        mode_t type = archive_entry_filetype(entry);
        if (type == AE_IFCHR || type == AE_IFBLK || type == AE_IFSOCK) {
                unpacker->result->skipped++;
                return 0;
        }
        if (make_harmless(entry) < 0)
                return error_errno(err, ENOMEM, "unpack %s", path);

        /* Warnings are about attributes that the host's file system does not keep. */
        if (archive_write_header(unpacker->writer, entry) < ARCHIVE_WARN)
                return refuse(unpacker->writer, path, err);
        if (copy_contents(unpacker, path, err) < 0)
                return -EINVAL;
        return archive_write_finish_entry(unpacker->writer) < ARCHIVE_WARN ? refuse(unpacker->writer, path, err) : 0;
}

static int unpack_entries(struct unpacker *unpacker, struct error *err)
{
        static const char whole[] = "the archive (a tar, plain or compressed with gzip, bzip2, xz or zstd)";
        struct archive *reader = unpacker->reader;
        int64_t count = 0;

        if (archive_read_open(reader, unpacker, NULL, read_block, NULL) != ARCHIVE_OK)
                return refuse(reader, whole, err);
        for (;; count++) {
                struct archive_entry *entry;
                int r = archive_read_next_header(reader, &entry);
                if (r == ARCHIVE_EOF)
                        break;
                /* The warning is about a name that is not ASCII, which is then taken byte for byte. */
                if (r != ARCHIVE_OK && r != ARCHIVE_WARN)
                        return refuse(reader, whole, err);
                if (count == LIMIT_IMAGE_ENTRIES)
                        return error_set(err, ERR_LIMIT_EXCEEDED, "the image has more than %d files",
                                         LIMIT_IMAGE_ENTRIES);
                if (unpack_entry(unpacker, entry, err) < 0)
                        return -EINVAL;
        }
        if (count == 0)
                return error_set(err, ERR_INVALID_PARAMS, "the archive is empty");
        if (archive_filter_bytes(reader, 0) == archive_read_header_position(reader))
                return error_set(err, ERR_INVALID_PARAMS, "the archive is truncated: it has no end marker");
        return archive_write_close(unpacker->writer) < ARCHIVE_WARN ? refuse(unpacker->writer, "the folders", err) : 0;
}

static int finish_digest(struct unpacker *unpacker, struct error *err)
{
        const void *padding;
        la_ssize_t size;
        while ((size = read_block(unpacker->reader, unpacker, &padding)) > 0)
                continue;

        if (size < 0)
                return error_set(err, ERR_IO, "cannot hash the archive");
        sha256_finish(&unpacker->hash, unpacker->result->digest);
        return 0;
}

int unpack_archive(int input_fd, struct unpacked *result, struct error *err)
{
        /* Static, and never freed: the process ends with this one archive. */
        static struct unpacker unpacker;
        unpacker.input_fd = input_fd;
        unpacker.result = result;
        sha256_start(&unpacker.hash);
        unpacker.reader = archive_read_new();
        unpacker.writer = archive_write_disk_new();
        if (!unpacker.reader || !unpacker.writer)
                return error_errno(err, ENOMEM, "start the unpacker");

        archive_read_support_format_tar(unpacker.reader);
        archive_read_support_filter_gzip(unpacker.reader);
        archive_read_support_filter_bzip2(unpacker.reader);
        archive_read_support_filter_xz(unpacker.reader);
        archive_read_support_filter_zstd(unpacker.reader);
        /* Symlinks and absolute names need no option: they resolve inside the chroot, as they will in a sandbox. */
        archive_write_disk_set_options(unpacker.writer, ARCHIVE_EXTRACT_OWNER | ARCHIVE_EXTRACT_PERM |
                                                                ARCHIVE_EXTRACT_TIME | ARCHIVE_EXTRACT_XATTR |
                                                                ARCHIVE_EXTRACT_ACL | ARCHIVE_EXTRACT_SECURE_NODOTDOT);

        if (unpack_confine(err) < 0 || unpack_entries(&unpacker, err) < 0)
                return -EINVAL;
        return finish_digest(&unpacker, err);
}
