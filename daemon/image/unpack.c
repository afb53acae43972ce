#include "image/unpack.h"

#include <archive_entry.h>
#include <inttypes.h>
#include <string.h>
#include <sys/statfs.h>

#include "base/io.h"
#include "image/entry.h"
#include "image/unpack_changes.h"
#include "image/unpack_input.h"

#define WHOLE "the archive (a tar, plain or compressed with gzip, bzip2, xz or zstd)"
#define CHECK_EVERY_BYTES MIB

enum {
        LAST_ID = 65535,
        NOBODY = 65534
};

struct unpacker {
        const struct unpack *unpack;
        struct unpacked *result;
        struct input input;
        struct changes changes;
        struct archive *reader;
        struct archive *writer;
        int64_t needed_bytes; /* of the tar, for all that its headers have announced */
        int64_t charged_bytes;
        int64_t checked_bytes;
};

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

        if ((uint64_t)archive_entry_uid(entry) > LAST_ID)
                archive_entry_set_uid(entry, NOBODY);
        if ((uint64_t)archive_entry_gid(entry) > LAST_ID)
                archive_entry_set_gid(entry, NOBODY);
        return 0;
}

/* Comes before each write. */
static int charge(struct unpacker *unpacker, int64_t bytes, struct error *err)
{
        const struct unpack *unpack = unpacker->unpack;
        struct statfs disk;

        unpacker->charged_bytes += bytes;
        if (unpacker->charged_bytes > unpack->room_bytes)
                return error_set(
                        err, ERR_LIMIT_EXCEEDED,
                        "it needs more than the %" PRId64
                        " bytes that are left of its owner's quota of snapshot_bytes; remove images or snapshots",
                        MAX(unpack->room_bytes, 0));
        if (unpacker->charged_bytes < unpacker->checked_bytes)
                return 0;
        unpacker->checked_bytes = unpacker->charged_bytes + CHECK_EVERY_BYTES;
        if (statfs("/", &disk) < 0 || (int64_t)(disk.f_bavail * disk.f_bsize) - bytes >= unpack->reserve_bytes)
                return 0;
        return error_set(err, ERR_UNAVAILABLE,
                         "the image would leave the host's disk less than its reserve of %" PRId64 " MiB free",
                         unpack->reserve_bytes / MIB);
}

/* Besides itself, an entry brings its attributes and the folders that it lacks. */
static int64_t cost_of(struct archive_entry *entry, const char *path)
{
        AUTO_FREE char *folder = strdup(path);
        int64_t bytes = LAYER_ENTRY_BYTES * (1 + (int64_t)(archive_entry_xattr_reset(entry) > 0));
        struct stat status;
        const char *name;
        const void *value;
        size_t size;

        while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK)
                bytes += (int64_t)(strlen(name) + size);
        for (char *slash; folder && (slash = strrchr(folder, '/')); bytes += LAYER_ENTRY_BYTES) {
                *slash = '\0';
                if (!folder[0] || lstat(folder, &status) == 0)
                        break;
        }
        return bytes;
}

/* A hard link brings its file up from a lower layer, and does so again for each name that the file has there. */
static int charge_link(struct unpacker *unpacker, const char *path, const char *target, struct error *err)
{
        struct stat status;
        if (!target || !unpacker->unpack->is_layer)
                return 0;
        if (lstat(target, &status) < 0)
                return error_set(err, ERR_INVALID_PARAMS, "cannot unpack %.200s: it is a link to %.200s: %s", path,
                                 target, strerror(errno));
        return changes_have_file(&unpacker->changes, &status) ? 0 : charge(unpacker, status.st_blocks * S_BLKSIZE, err);
}

/* Data on either side of a hole takes whole blocks. */
static int64_t slack_between(int64_t end, int64_t offset)
{
        return offset == end ? 0 : (-end & (LAYER_ENTRY_BYTES - 1)) + (offset & (LAYER_ENTRY_BYTES - 1));
}

static int copy_contents(struct unpacker *unpacker, const char *path, struct error *err)
{
        for (int64_t end = 0;;) {
                const void *data;
                size_t size;
                la_int64_t offset;
                int r = archive_read_data_block(unpacker->reader, &data, &size, &offset);
                if (r == ARCHIVE_EOF)
                        return 0;
                if (r != ARCHIVE_OK)
                        return refuse(unpacker->reader, path, err);
                unpacker->result->size_bytes += (int64_t)size;
                if (unpacker->result->size_bytes > LIMIT_IMAGE_BYTES)
                        return error_set(err, ERR_LIMIT_EXCEEDED, "the image is larger than %d GiB",
                                         (int)(LIMIT_IMAGE_BYTES / GIB));
                if (unpacker->unpack->only_check)
                        continue;
                if (charge(unpacker, (int64_t)size + slack_between(end, offset), err) < 0)
                        return -EDQUOT;
                if (archive_write_data_block(unpacker->writer, data, size, offset) != ARCHIVE_OK)
                        return refuse(unpacker->writer, path, err);
                end = offset + (int64_t)size;
        }
}

/* Other warnings are about attributes that the host's file system does not keep. */
static int check_write(const struct unpacker *unpacker, int status, const char *what, struct error *err)
{
        int code = archive_errno(unpacker->writer);
        bool is_full = status == ARCHIVE_WARN && (code == ENOSPC || code == ENOMEM);
        return status < ARCHIVE_WARN || is_full ? refuse(unpacker->writer, what, err) : 0;
}

static int unpack_entry(struct unpacker *unpacker, struct archive_entry *entry, struct error *err)
{
        const char *path = archive_entry_pathname(entry) ?: "an entry without a name";
        mode_t type = archive_entry_filetype(entry);

        if (unpacker->unpack->is_layer && !unpacker->unpack->only_check) {
                int r = changes_apply(&unpacker->changes, path, type == AE_IFDIR, err);
                if (r != 0)
                        return r < 0 ? r : charge(unpacker, LAYER_ENTRY_BYTES, err);
        }
        if (type_is_left_out(type)) {
                unpacker->result->skipped++;
                return 0;
        }
        if (unpacker->unpack->only_check)
                return copy_contents(unpacker, path, err);
        if (make_harmless(entry) < 0)
                return error_errno(err, ENOMEM, "unpack %s", path);
        if (charge(unpacker, cost_of(entry, path), err) < 0 ||
            charge_link(unpacker, path, archive_entry_hardlink(entry), err) < 0 ||
            check_write(unpacker, archive_write_header(unpacker->writer, entry), path, err) < 0 ||
            copy_contents(unpacker, path, err) < 0 ||
            check_write(unpacker, archive_write_finish_entry(unpacker->writer), path, err) < 0)
                return -EINVAL;
        return unpacker->unpack->is_layer && type != AE_IFDIR ? changes_add_file(&unpacker->changes, path, err) : 0;
}

static int unpack_entries(struct unpacker *unpacker, struct error *err)
{
        struct archive *reader = unpacker->reader;

        if (input_open(&unpacker->input, reader) != ARCHIVE_OK)
                return refuse(reader, WHOLE, err);
        for (;;) {
                struct archive_entry *entry;
                int r = archive_read_next_header(reader, &entry);
                if (r == ARCHIVE_EOF)
                        return check_write(unpacker, archive_write_close(unpacker->writer), "the folders", err);
                /* The warning is about a name that is not ASCII, which is then taken byte for byte. */
                if (r != ARCHIVE_OK && r != ARCHIVE_WARN)
                        return refuse(reader, WHOLE, err);
                if (unpacker->result->entries++ == LIMIT_IMAGE_ENTRIES)
                        return error_set(err, ERR_LIMIT_EXCEEDED, "the image has more than %d files",
                                         LIMIT_IMAGE_ENTRIES);
                int64_t size = archive_entry_sparse_count(entry) > 0 ? 0 : archive_entry_size(entry);
                unpacker->needed_bytes = archive_filter_bytes(reader, 0) + MIN(size, 2 * LIMIT_IMAGE_BYTES);
                if (unpack_entry(unpacker, entry, err) < 0)
                        return -EINVAL;
        }
}

static int finish_layer(struct unpacker *unpacker, struct error *err)
{
        if (input_finish_tar(&unpacker->input, unpacker->reader, unpacker->result->diff_id) != ARCHIVE_OK)
                return refuse(unpacker->reader, WHOLE, err);
        if (unpacker->needed_bytes > unpacker->input.tar_size)
                return error_set(err, ERR_INVALID_PARAMS, "the archive is truncated");
        return 0;
}

static bool exists(const char *path)
{
        struct stat status;
        return lstat(path, &status) == 0;
}

static int finish_root(const struct unpacker *unpacker, struct error *err)
{
        if (unpacker->result->entries == 0)
                return error_set(err, ERR_INVALID_PARAMS, "the archive is empty");
        if (archive_filter_bytes(unpacker->reader, 0) == archive_read_header_position(unpacker->reader))
                return error_set(err, ERR_INVALID_PARAMS, "the archive is truncated: it has no end marker");
        if ((exists("oci-layout") && exists("index.json")) || (exists("manifest.json") && exists("repositories")))
                return error_set(err, ERR_INVALID_PARAMS,
                                 "this is an OCI or Docker archive, not a root file system; "
                                 "give it to 'sbxctl image import', which sends its layers");
        return 0;
}

int unpack_archive(const struct unpack *unpack, struct unpacked *result, struct error *err)
{
        /* Static, and never freed: the process ends with this one archive. */
        static struct unpacker unpacker;
        unpacker.unpack = unpack;
        unpacker.result = result;
        unpacker.reader = archive_read_new();
        unpacker.writer = archive_write_disk_new();
        if (!unpacker.reader || !unpacker.writer || input_init(&unpacker.input, unpack) < 0)
                return error_errno(err, ENOMEM, "start the unpacker");

        archive_read_support_format_tar(unpacker.reader);
        /* Symlinks and absolute names need no option: they resolve inside the chroot, as they will in a sandbox. */
        archive_write_disk_set_options(unpacker.writer, ARCHIVE_EXTRACT_OWNER | ARCHIVE_EXTRACT_PERM |
                                                                ARCHIVE_EXTRACT_TIME | ARCHIVE_EXTRACT_XATTR |
                                                                ARCHIVE_EXTRACT_ACL | ARCHIVE_EXTRACT_SECURE_NODOTDOT);
        if (unpack_confine(err) < 0)
                return -EINVAL;

        int r = unpack_entries(&unpacker, err);
        if (r == 0)
                r = unpack->is_layer ? finish_layer(&unpacker, err) : finish_root(&unpacker, err);
        if (r < 0 && (!unpack->is_layer || err->kind != ERR_INVALID_PARAMS))
                return r;
        return input_finish(&unpacker.input, result->digest, err) ?: r;
}
