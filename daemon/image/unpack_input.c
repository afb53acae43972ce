#include "image/unpack_input.h"

#include <inttypes.h>
#include <string.h>

static la_ssize_t read_raw(struct archive *archive, void *context, const void **block)
{
        struct input *input = context;
        const struct unpack *unpack = input->unpack;
        size_t wanted = MIN((int64_t)sizeof(input->block), unpack->is_layer ? unpack->input_bytes - input->size : GIB);

        ssize_t size = wanted > 0 ? TEMP_FAILURE_RETRY(read(unpack->input_fd, input->block, wanted)) : 0;
        if (size < 0) {
                archive_set_error(archive, errno, "%s", strerror(errno));
                return -1;
        }
        sha256_add(&input->hash, input->block, size);
        input->size += size;
        *block = input->block;
        return size;
}

static int pass_error(const struct input *input, struct archive *reader)
{
        archive_set_error(reader, archive_errno(input->decompressor), "%s",
                          archive_error_string(input->decompressor) ?: "the compressed data is damaged");
        return ARCHIVE_FATAL;
}

static la_ssize_t read_tar(struct archive *reader, void *context, const void **block)
{
        /* Some tools end a layer right after its last file's data, and the usual runtimes accept that. */
        static const char padding[3 * 512];
        struct input *input = context;
        la_int64_t offset;
        size_t size = 0;

        int r = input->tar_ended ? ARCHIVE_EOF : archive_read_data_block(input->decompressor, block, &size, &offset);
        if (r == ARCHIVE_EOF) {
                input->tar_ended = true;
                *block = padding;
                return input->unpack->is_layer && !TAKE_VALUE(input->padded, true) ? sizeof(padding) : 0;
        }
        if (r != ARCHIVE_OK)
                return pass_error(input, reader);
        if (input->unpack->is_layer)
                sha256_add(&input->tar_hash, *block, size);
        input->tar_size += (int64_t)size;
        if (input->tar_size <= 2 * LIMIT_IMAGE_BYTES)
                return (la_ssize_t)size;
        archive_set_error(reader, EFBIG, "it is longer than %d GiB", (int)(2 * LIMIT_IMAGE_BYTES / GIB));
        return ARCHIVE_FATAL;
}

int input_init(struct input *input, const struct unpack *unpack)
{
        struct archive *decompressor = input->decompressor = archive_read_new();
        if (!decompressor)
                return -ENOMEM;
        input->unpack = unpack;
        sha256_start(&input->hash);
        sha256_start(&input->tar_hash);
        archive_read_support_format_empty(decompressor);
        archive_read_support_format_raw(decompressor);
        archive_read_support_filter_gzip(decompressor);
        archive_read_support_filter_bzip2(decompressor);
        archive_read_support_filter_xz(decompressor);
        archive_read_support_filter_zstd(decompressor);
        return 0;
}

int input_open(struct input *input, struct archive *reader)
{
        struct archive_entry *only;
        int r = archive_read_open(input->decompressor, input, NULL, read_raw, NULL);
        if (r == ARCHIVE_OK)
                r = archive_read_next_header(input->decompressor, &only);
        input->tar_ended = r == ARCHIVE_EOF;
        return r < ARCHIVE_OK ? pass_error(input, reader) : archive_read_open(reader, input, NULL, read_tar, NULL);
}

int input_finish_tar(struct input *input, struct archive *reader, char diff_id[DIGEST_SIZE])
{
        const void *ignored;
        while (!input->tar_ended)
                if (read_tar(reader, input, &ignored) < 0)
                        return ARCHIVE_FATAL;
        sha256_finish(&input->tar_hash, diff_id);
        return ARCHIVE_OK;
}

int input_finish(struct input *input, char digest[DIGEST_SIZE], struct error *err)
{
        const void *ignored;
        la_ssize_t size;
        while ((size = read_raw(input->decompressor, input, &ignored)) > 0)
                continue;
        if (size < 0)
                return error_errno(err, errno, "read the archive");
        if (input->unpack->is_layer && input->size < input->unpack->input_bytes)
                return error_set(err, ERR_INVALID_PARAMS, "it is truncated: %" PRId64 " of its %" PRId64 " bytes came",
                                 input->size, input->unpack->input_bytes);
        sha256_finish(&input->hash, digest);
        return 0;
}
