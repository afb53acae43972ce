#include "image/settings.h"

#include <archive.h>
#include <archive_entry.h>

#include "base/limit.h"
#include "wire/image_settings.h"

static int write_settings(const cJSON *config, struct buffer *text, struct error *err)
{
        const char *folder = json_text(config, "WorkingDir", "");
        const char *user = json_text(config, "User", "");
        const cJSON *item;

        cJSON_ArrayForEach(item, json_get(config, "Env")) {
                const char *variable = cJSON_GetStringValue(item) ?: "";
                if (variable[0] == '=' || !strchr(variable, '=') || strlen(variable) >= LIMIT_ENV_VARIABLE_BYTES)
                        return error_set(err, ERR_INVALID_PARAMS,
                                         "the image's Env has '%.100s', which is not NAME=value within %d KiB",
                                         variable, (int)(LIMIT_ENV_VARIABLE_BYTES / KIB));
                image_setting_write(text, SETTING_ENV, variable);
        }
        if (folder[0])
                image_setting_write(text, SETTING_WORKDIR, folder);
        if (user[0])
                image_setting_write(text, SETTING_USER, user);
        if (text->size > LIMIT_IMAGE_SETTINGS_BYTES)
                return error_set(err, ERR_LIMIT_EXCEEDED, "the image's Env is larger than %d KiB",
                                 (int)(LIMIT_IMAGE_SETTINGS_BYTES / KIB));
        return text->failed ? error_errno(err, ENOMEM, "read the image's settings") : 0;
}

static la_ssize_t append(struct archive *archive, void *context, const void *data, size_t size)
{
        buffer_append(context, data, size);
        return (la_ssize_t)size;
}

static bool write_tar(struct archive *writer, struct archive_entry *entry, const struct buffer *text,
                      struct buffer *tar)
{
        archive_entry_copy_pathname(entry, "." IMAGE_SETTINGS);
        archive_entry_set_mode(entry, AE_IFREG | 0644);
        archive_entry_set_size(entry, (la_int64_t)text->size);
        return archive_write_set_format_ustar(writer) == ARCHIVE_OK &&
               archive_write_set_bytes_in_last_block(writer, 1) == ARCHIVE_OK &&
               archive_write_open(writer, tar, NULL, append, NULL) == ARCHIVE_OK &&
               archive_write_header(writer, entry) == ARCHIVE_OK &&
               archive_write_data(writer, text->data, text->size) == (la_ssize_t)text->size &&
               archive_write_close(writer) == ARCHIVE_OK && !tar->failed;
}

int settings_make_layer(const cJSON *config, struct buffer *tar, struct error *err)
{
        AUTO_BUFFER struct buffer text = { 0 };
        if (write_settings(json_get(config, "config"), &text, err) < 0)
                return -EINVAL;
        if (text.size == 0)
                return 0;

        struct archive *writer = archive_write_new();
        struct archive_entry *entry = archive_entry_new();
        bool written = writer && entry && write_tar(writer, entry, &text, tar);
        archive_entry_free(entry);
        archive_write_free(writer);
        return written ? 0 : error_errno(err, ENOMEM, "pack the image's settings");
}
