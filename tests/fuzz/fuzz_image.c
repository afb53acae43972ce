/*
 * An OCI or Docker image, from its manifests to the settings that sbx-init applies: a ref, a platform, and files, each
 * a line with its name and then its bytes. A file without a name is a blob, and "@2" stands for the digest of the third
 * file, since no mutation would find that. The whole input is also read as a file of settings.
 */
#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/digest.h"
#include "base/sha256.h"
#include "fuzz.h"
#include "image/manifest.h"
#include "image/settings.h"

#define BLOBS "blobs/sha256/"

enum {
        FILES_MAX = 10
};

static struct buffer variables; /* each with its NUL */

static void note_variable(const char *name, const char *value)
{
        buffer_printf(&variables, "%s=%s%c", name, value, '\0');
}

/* For apply_all(), which image_load_settings() reaches only with a file at the root. */
#define setenv(name, value, overwrite) note_variable(name, value)
#include "guest/image.c"

static struct file {
        char name[PATH_MAX];
        char hex[SHA256_HEX_SIZE];
        struct blob blob;
} files[FILES_MAX];

static size_t file_count;
static const struct file *opened[2 * LIMIT_IMAGE_TARS];
static size_t opened_count;

static const struct file *find_file(const char *name)
{
        for (size_t i = 0; i < file_count; i++)
                if (strcmp(files[i].name, name) == 0)
                        return &files[i];
        return NULL;
}

/* These two stand in for image/source.c, which frees nothing, since its process reads one image. */
bool source_has(const struct source *source, const char *name)
{
        return find_file(name);
}

int source_find(const struct source *source, const char *name, struct blob *blob, struct error *err)
{
        const struct file *file = find_file(name);
        if (!file)
                return error_set(err, ERR_INVALID_PARAMS, "no such file");
        REQUIRE(opened_count < ARRAY_SIZE(opened));
        opened[opened_count++] = file;
        *blob = file->blob;
        return 0;
}

static void add_file(struct input *input, int fd)
{
        AUTO_BUFFER struct buffer part = input_part(input);
        AUTO_BUFFER struct buffer text = { 0 };
        struct file *file = &files[file_count];

        for (size_t i = 0; i < part.size; i++) {
                bool is_reference = part.data[i] == '@' && (size_t)(part.data[i + 1] - '0') < file_count;
                if (is_reference)
                        buffer_append_text(&text, files[part.data[++i] - '0'].hex);
                else
                        buffer_append(&text, &part.data[i], 1);
        }
        size_t name_size = strcspn(buffer_text(&text), "\n");
        size_t start = MIN(name_size + 1, text.size);
        file->blob = (struct blob){ fd, lseek(fd, 0, SEEK_END), text.size - start };
        REQUIRE(write_all(fd, buffer_text(&text) + start, file->blob.size) == 0);
        sha256_hex(buffer_text(&text) + start, file->blob.size, file->hex);
        if (name_size > 0)
                FORMAT(file->name, "%.*s", (int)name_size, text.data);
        else
                FORMAT(file->name, BLOBS "%s", file->hex);
        file_count++;
}

/* The hex digits that a file's name claims, or NULL. */
static const char *claim_of(const struct file *file)
{
        bool is_blob = strncmp(file->name, BLOBS, strlen(BLOBS)) == 0 && is_digest(file->name + strlen(BLOBS));
        return is_blob ? file->name + strlen(BLOBS) : NULL;
}

/* The layers are opened last. The daemon checks those, by what is said of them here; all else is checked already. */
static void check_plan(const struct plan *plan)
{
        const cJSON *diff_ids = json_get(json_get(plan->config, "rootfs"), "diff_ids");
        int count = cJSON_GetArraySize(plan->layers);

        REQUIRE(count > 0 && count < LIMIT_IMAGE_TARS && count == cJSON_GetArraySize(diff_ids));
        REQUIRE(opened_count >= (size_t)count + 2);
        for (size_t i = 0; i < opened_count - count; i++)
                REQUIRE(!claim_of(opened[i]) || strcmp(claim_of(opened[i]), opened[i]->hex) == 0);
        for (int i = 0; i < count; i++) {
                const struct file *file = opened[opened_count - count + i];
                const cJSON *layer = cJSON_GetArrayItem(plan->layers, i);
                const char *diff_id = json_text(layer, "diff_id", "");
                const char *digest = json_text(layer, "digest", NULL);

                REQUIRE(plan->blobs[i].offset == file->blob.offset && plan->blobs[i].size == file->blob.size);
                REQUIRE(json_integer(layer, "size_bytes", -1) == file->blob.size);
                REQUIRE(digest_hex(diff_id) && strcmp(diff_id, cJSON_GetArrayItem(diff_ids, i)->valuestring) == 0);
                REQUIRE(!digest == !claim_of(file));
                REQUIRE(!digest || (digest_hex(digest) && strcmp(digest_hex(digest), claim_of(file)) == 0));
        }
        require_strict_json(plan->layers);
}

static void read_settings(char *text)
{
        free(TAKE_PTR(folder));
        free(TAKE_PTR(user));
        buffer_free(&variables);
        apply_all(text);
        REQUIRE((!folder || folder[0] == '/') && (!user || user[0]));
}

static struct buffer unpack_settings(const struct buffer *tar)
{
        struct archive *reader = archive_read_new();
        struct archive_entry *entry;
        struct buffer text = { 0 };

        archive_read_support_format_tar(reader);
        REQUIRE(archive_read_open_memory(reader, tar->data, tar->size) == ARCHIVE_OK);
        REQUIRE(archive_read_next_header(reader, &entry) == ARCHIVE_OK);
        REQUIRE(strcmp(archive_entry_pathname(entry), "." IMAGE_SETTINGS) == 0);
        la_int64_t size = archive_entry_size(entry);
        REQUIRE(size <= LIMIT_IMAGE_SETTINGS_BYTES &&
                archive_read_data(reader, buffer_reserve(&text, size), size) == size);
        buffer_commit(&text, size);
        REQUIRE(archive_read_next_header(reader, &entry) == ARCHIVE_EOF);
        archive_read_free(reader);
        return text;
}

/* sbx-init gets exactly what the configuration says: no value can end its line and pose as another setting. */
static void check_settings(const cJSON *config)
{
        const cJSON *given = json_get(config, "config");
        const char *given_folder = json_text(given, "WorkingDir", "");
        AUTO_BUFFER struct buffer tar = { 0 };
        AUTO_BUFFER struct buffer expected = { 0 };
        struct error err = { 0 };
        const cJSON *variable;

        if (settings_make_layer(config, &tar, &err) < 0) {
                REQUIRE(err.message[0] && tar.size == 0);
                return;
        }
        AUTO_BUFFER struct buffer text = tar.size > 0 ? unpack_settings(&tar) : (struct buffer){ 0 };
        read_settings(text.data);
        cJSON_ArrayForEach(variable, json_get(given, "Env"))
                buffer_append(&expected, variable->valuestring, strlen(variable->valuestring) + 1);
        REQUIRE(same_bytes(&variables, &expected));
        REQUIRE(strcmp(user ?: "", json_text(given, "User", "")) == 0);
        REQUIRE(folder ? strcmp(folder + (given_folder[0] != '/'), given_folder) == 0 : !given_folder[0]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
        struct input input = { (const char *)data, size };
        AUTO_FREE char *whole = strndup(input.data, size);
        AUTO_BUFFER struct buffer ref = input_part(&input);
        AUTO_BUFFER struct buffer platform = input_part(&input);
        AUTO_CLOSE int fd = memfd_create("image", 0);
        struct choice choice = { ref.data[0] ? ref.data : NULL, platform.data[0] ? platform.data : NULL };
        struct plan plan = { 0 };
        struct error err = { 0 };

        read_settings(whole);
        for (file_count = opened_count = 0; input.size > 0 && file_count < FILES_MAX;)
                add_file(&input, fd);
        if (plan_read(&plan, NULL, choice, &err) < 0)
                REQUIRE(err.message[0]);
        else
                check_plan(&plan);
        check_settings(plan.config);
        cJSON_Delete(plan.layers);
        cJSON_Delete(plan.config);
        return 0;
}
