#include "image/store.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "base/fs.h"
#include "base/io.h"
#include "base/random.h"
#include "base/schema.h"

static int borrow(struct store *store, const char *path, struct error *err)
{
        struct store *lender = store->lender = malloc(sizeof(*lender));
        if (!lender)
                return error_errno(err, ENOMEM, "open the images in %s", path);
        *lender = (struct store){ .images_fd = -1, .layers_fd = -1, .drafts_fd = -1 };

        AUTO_CLOSE int fd = realpath(path, lender->path) ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
        if (fd < 0)
                return error_errno(err, errno, "open the images in %s", path);
        lender->images_fd = open_beneath(fd, "images", O_RDONLY | O_DIRECTORY);
        lender->layers_fd = open_beneath(fd, "layers", O_RDONLY | O_DIRECTORY);
        if (lender->images_fd < 0 || lender->layers_fd < 0)
                return error_errno(err, MIN(lender->images_fd, lender->layers_fd), "open the images in %s", path);

        /* The lender collects no layer while anyone holds this. */
        if (flock(lender->layers_fd, LOCK_SH) < 0)
                return error_errno(err, errno, "lock the images in %s", path);
        return 0;
}

int store_open(struct store *store, const char *path, const char *lender_path, struct error *err)
{
        AUTO_CLOSE int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
        *store = (struct store){
                .images_fd = open_folder_at(fd, "images", 0700),
                .layers_fd = open_folder_at(fd, "layers", 0700),
                .drafts_fd = open_folder_at(fd, "drafts", 0700),
        };
        int r = MIN(MIN(store->images_fd, store->layers_fd), MIN(store->drafts_fd, FORMAT(store->path, "%s", path)));
        if (r < 0)
                return error_errno(err, r, "open the image store in %s", path);
        return lender_path ? borrow(store, lender_path, err) : 0;
}

void store_close(struct store *store)
{
        if (store->lender)
                store_close(store->lender);
        free(TAKE_PTR(store->lender));
        close_and_reset(&store->images_fd);
        close_and_reset(&store->layers_fd);
        close_and_reset(&store->drafts_fd);
}

static bool is_digest(const char *text)
{
        return strlen(text) == DIGEST_SIZE - 1 && strspn(text, "0123456789abcdef") == DIGEST_SIZE - 1;
}

bool is_layer_name(const char *text)
{
        size_t size = strspn(text, "0123456789abcdef");
        return size > 0 && size < DIGEST_SIZE && !text[size];
}

static bool read_layers(const cJSON *names, struct image *image)
{
        const cJSON *name;
        cJSON_ArrayForEach(name, names) {
                if (image->layer_count == LIMIT_LAYERS || !cJSON_IsString(name) || !is_layer_name(name->valuestring))
                        return false;
                format_into(image->layers[image->layer_count++], DIGEST_SIZE, "%s", name->valuestring);
        }
        return image->layer_count > 0;
}

int store_find(const struct store *store, const char *name, struct image *image, struct error *err)
{
        char file[NAME_MAX + 1];
        FORMAT(file, "%s.json", name);
        AUTO_JSON cJSON *record = json_load_at(store->images_fd, file, err);
        if (!record && err->kind != ERR_NOT_FOUND)
                return -EIO;
        if (!record && store->lender)
                return store_find(store->lender, name, image, err);
        if (!record && strcmp(name, "default") == 0)
                return error_set(err, ERR_NOT_FOUND, "no image 'default'; make it with 'sudo sbxctl image build'");
        if (!record)
                return error_set(err, ERR_NOT_FOUND, "no image '%s'; see 'sbxctl image list'", name);

        const char *digest = json_text(record, "digest", "");
        *image = (struct image){
                .size_bytes = json_integer(record, "size_bytes", 0),
                .created = json_integer(record, "created", 0),
        };
        if (strncmp(digest, DIGEST_PREFIX, strlen(DIGEST_PREFIX)) != 0 || !is_digest(digest + strlen(DIGEST_PREFIX)) ||
            !read_layers(json_get(record, "layers"), image))
                return error_set(err, ERR_IO, "the record of image '%s' is damaged; import it again", name);
        FORMAT(image->name, "%s", name);
        FORMAT(image->digest, "%s", digest + strlen(DIGEST_PREFIX));
        return 0;
}

int store_layer_path(const struct store *store, const char *name, char path[PATH_MAX], struct error *err)
{
        while (store->lender && faccessat(store->layers_fd, name, F_OK, 0) < 0)
                store = store->lender;
        int r = format_into(path, PATH_MAX, "%s/layers/%s", store->path, name);
        return r < 0 ? error_errno(err, r, "name layer %s", name) : 0;
}

void json_set_digest(cJSON *object, const char *key, const char *hex)
{
        char digest[sizeof(DIGEST_PREFIX) + DIGEST_SIZE];
        FORMAT(digest, DIGEST_PREFIX "%s", hex);
        json_set_text(object, key, digest);
}

cJSON *image_to_json(const struct image *image)
{
        cJSON *json = cJSON_CreateObject();
        json_set_text(json, "name", image->name);
        json_set_digest(json, "digest", image->digest);
        json_set_integer(json, "size_bytes", image->size_bytes);
        json_set_integer(json, "created", image->created);
        cJSON *layers = cJSON_AddArrayToObject(json, "layers");
        for (size_t i = 0; layers && i < image->layer_count; i++)
                cJSON_AddItemToArray(layers, cJSON_CreateString(image->layers[i]));
        return json;
}

static void insert_by_name(cJSON *list, const struct image *image)
{
        int index = 0;
        const cJSON *other;
        cJSON_ArrayForEach(other, list) {
                int order = strcmp(json_text(other, "name", ""), image->name);
                if (order == 0)
                        return;
                index += order < 0;
        }
        /* cJSON_InsertItemInArray() refuses the middle of an array in some releases, so the rest moves to the end. */
        int rest = cJSON_GetArraySize(list) - index;
        cJSON_AddItemToArray(list, image_to_json(image));
        while (rest-- > 0)
                cJSON_AddItemToArray(list, cJSON_DetachItemFromArray(list, index));
}

static int list_into(const struct store *store, cJSON *list, struct error *err)
{
        AUTO_DIR DIR *dir = list_folder_at(store->images_fd, ".");
        if (!dir)
                return error_errno(err, errno, "list the images");

        for (struct dirent *entry; (entry = next_entry(dir));) {
                char *dot = strrchr(entry->d_name, '.');
                if (!dot || strcmp(dot, ".json") != 0)
                        continue;
                *dot = '\0';
                struct image image;
                if (store_find(store, entry->d_name, &image, err) < 0)
                        return -EIO;
                insert_by_name(list, &image);
        }
        return store->lender ? list_into(store->lender, list, err) : 0;
}

cJSON *store_list(const struct store *store, struct error *err)
{
        AUTO_JSON cJSON *list = cJSON_CreateArray();
        return list_into(store, list, err) < 0 ? NULL : TAKE_PTR(list);
}

int store_commit(const struct store *store, const char *draft, struct image *image, struct error *err)
{
        if (!is_digest(image->digest))
                return error_set(err, ERR_INTERNAL, "image '%s' has no digest", image->name);
        if (renameat2(store->drafts_fd, draft, store->layers_fd, image->digest, RENAME_NOREPLACE) < 0 &&
            errno != EEXIST)
                return error_errno(err, errno, "store image '%s'", image->name);
        if (fsync(store->layers_fd) < 0)
                return error_errno(err, errno, "store image '%s'", image->name);
        image->layer_count = 1;
        memcpy(image->layers[0], image->digest, DIGEST_SIZE);
        return store_save(store, image, err);
}

int store_add_layer(const struct store *store, const char *draft, struct error *err)
{
        char tree[NAME_MAX];
        FORMAT(tree, "%s/" DRAFT_TREE, draft);
        if (renameat2(store->drafts_fd, tree, store->layers_fd, draft, RENAME_NOREPLACE) < 0)
                return error_errno(err, errno, "store layer %s", draft);
        return 0;
}

int store_save(const struct store *store, const struct image *image, struct error *err)
{
        char file[NAME_MAX + 1];
        FORMAT(file, "%s.json", image->name);
        AUTO_JSON cJSON *record = image_to_json(image);
        return json_save_at(store->images_fd, file, record, err);
}

int store_remove(const struct store *store, const char *name, struct error *err)
{
        char file[NAME_MAX + 1];
        FORMAT(file, "%s.json", name);
        if (unlinkat(store->images_fd, file, 0) == 0 && fsync(store->images_fd) == 0)
                return 0;
        if (errno != ENOENT)
                return error_errno(err, errno, "remove image '%s'", name);
        if (store->lender && faccessat(store->lender->images_fd, file, F_OK, 0) == 0)
                return error_set(err, ERR_DENIED, "image '%s' belongs to the daemon of %s", name, store->lender->path);
        return error_set(err, ERR_NOT_FOUND, "no image '%s'; see 'sbxctl image list'", name);
}

static bool is_named(const cJSON *images, const char *layer)
{
        const cJSON *image;
        cJSON_ArrayForEach(image, images)
                if (json_array_has_text(json_get(image, "layers"), layer))
                        return true;
        return false;
}

int store_collect(const struct store *store, const struct layer_collector *collector, struct error *err)
{
        AUTO_JSON cJSON *images = store_list(store, err);
        if (!images)
                return -EIO;
        AUTO_DIR DIR *dir = list_folder_at(store->layers_fd, ".");
        if (!dir)
                return error_errno(err, errno, "list the layers");
        if (flock(dirfd(dir), LOCK_EX | LOCK_NB) < 0)
                return 0;

        int count = 0;
        for (const struct dirent *entry; (entry = next_entry(dir));) {
                if (is_named(images, entry->d_name) || collector->in_use(collector->context, entry->d_name))
                        continue;
                char draft[RANDOM_ID_SIZE];
                random_id(draft);
                if (renameat(store->layers_fd, entry->d_name, store->drafts_fd, draft) < 0)
                        return error_errno(err, errno, "remove layer %s", entry->d_name);
                collector->discard(collector->context, draft);
                count++;
        }
        return count;
}
