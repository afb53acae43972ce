#include "image/store.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>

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

bool is_layer_name(const char *text)
{
        size_t size = strspn(text, "0123456789abcdef");
        return size > 0 && size < DIGEST_SIZE && !text[size];
}

static bool read_layers(const cJSON *record, struct image *image)
{
        const cJSON *name;
        cJSON_ArrayForEach(name, json_get(record, "layers")) {
                if (image->layer_count == LIMIT_LAYERS || !cJSON_IsString(name) || !is_layer_name(name->valuestring))
                        return false;
                image->charges[image->layer_count] =
                        json_integer(json_get(record, "charges"), name->valuestring, NO_CHARGE);
                format_into(image->layers[image->layer_count++], DIGEST_SIZE, "%s", name->valuestring);
        }
        return image->layer_count > 0;
}

struct record_name {
        char text[NAME_MAX + 1];
};

static struct record_name record_of(uid_t owner, const char *name)
{
        struct record_name file;
        if (owner == 0)
                FORMAT(file.text, "%s.json", name);
        else
                FORMAT(file.text, "%s@%u.json", name, owner);
        return file;
}

static int refuse_record(const char *name, struct error *err)
{
        error_prefix(err, "the record of image '%s' is damaged, so import it again or remove it", name);
        err->kind = ERR_IO;
        return -EBADMSG;
}

/* -ENOENT if there is none, and -EBADMSG if it is damaged. */
static int read_record(const struct store *store, uid_t owner, const char *name, struct image *image, struct error *err)
{
        AUTO_JSON cJSON *record = json_load_at(store->images_fd, record_of(owner, name).text, err);
        if (!record)
                return err->kind == ERR_NOT_FOUND ? -ENOENT : err->retry ? -EAGAIN : refuse_record(name, err);

        const char *digest = digest_hex(json_text(record, "digest", ""));
        *image = (struct image){
                .owner = owner,
                .size_bytes = json_integer(record, "size_bytes", 0),
                .created = json_integer(record, "created", 0),
        };
        if (!digest || !read_layers(record, image)) {
                error_format(err, ERR_IO, "%s has no valid '%s'", record_of(owner, name).text,
                             digest ? "layers" : "digest");
                return refuse_record(name, err);
        }
        FORMAT(image->name, "%s", name);
        FORMAT(image->digest, "%s", digest);
        FORMAT(image->profile, "%s", json_text(record, "profile", ""));
        return 0;
}

static bool is_unchanged(const struct stat *now, const struct stat *then)
{
        return now->st_dev == then->st_dev && now->st_ino == then->st_ino && now->st_size == then->st_size &&
               now->st_ctim.tv_sec == then->st_ctim.tv_sec && now->st_ctim.tv_nsec == then->st_ctim.tv_nsec;
}

/* Every create reads a record, mostly the last one again. A young file could change without its time showing it. */
static int recall_record(const struct store *store, uid_t owner, const char *name, struct image *image,
                         struct error *err)
{
        static struct stat last_file;
        static struct image last;
        struct stat file;

        if (fstatat(store->images_fd, record_of(owner, name).text, &file, 0) < 0)
                return errno == ENOENT ? -ENOENT : read_record(store, owner, name, image, err);
        if (is_unchanged(&file, &last_file) && last.owner == owner && strcmp(last.name, name) == 0) {
                *image = last;
                return 0;
        }
        int r = read_record(store, owner, name, image, err);
        if (r == 0 && time(NULL) > file.st_ctim.tv_sec + 1) {
                last_file = file;
                last = *image;
        }
        return r;
}

int store_find(const struct store *store, uid_t user, const char *name, struct image *image, struct error *err)
{
        int r = user != 0 ? recall_record(store, user, name, image, err) : -ENOENT;
        for (; r == -ENOENT && store; store = store->lender)
                r = recall_record(store, 0, name, image, err);
        if (r != -ENOENT)
                return r;
        if (strcmp(name, "default") == 0)
                return error_set(err, ERR_NOT_FOUND, "no image 'default'; make it with 'sudo sbxctl image build'");
        return error_set(err, ERR_NOT_FOUND, "no image '%s'; see 'sbxctl image list'", name);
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
        json_set_integer(json, "owner", image->owner);
        json_set_text(json, "profile", image->profile[0] ? image->profile : NULL);
        json_set_integer(json, "size_bytes", image->size_bytes);
        json_set_integer(json, "created", image->created);
        cJSON *layers = cJSON_AddArrayToObject(json, "layers");
        for (size_t i = 0; layers && i < image->layer_count; i++)
                cJSON_AddItemToArray(layers, cJSON_CreateString(image->layers[i]));
        return json;
}

/* Returns 0 to go on. */
typedef int damage_visitor(void *context, uid_t owner, const char *name, struct error *err);

static int visit_records(const struct store *store, image_visitor *visit, damage_visitor *visit_damaged, void *context,
                         struct error *err)
{
        AUTO_DIR DIR *dir = list_folder_at(store->images_fd, ".");
        if (!dir)
                return error_errno(err, errno, "list the images");

        for (struct dirent *entry; (entry = next_entry(dir));) {
                char *dot = strrchr(entry->d_name, '.');
                if (!dot || strcmp(dot, ".json") != 0)
                        continue;
                *dot = '\0';
                char *owner = entry->d_name;
                const char *name = strsep(&owner, "@");
                bool is_borrowed = store->drafts_fd < 0;
                uid_t uid = owner ? strtoul(owner, NULL, 10) : 0;
                struct image image;
                int r = owner && is_borrowed ? -ENOENT : read_record(store, uid, name, &image, err);
                if (r == 0)
                        visit(context, &image);
                else if (r == -EBADMSG)
                        r = visit_damaged(context, uid, name, err);
                if (r < 0 && r != -ENOENT)
                        return r;
        }
        return store->lender ? visit_records(store->lender, visit, visit_damaged, context, err) : 0;
}

static int pass_over(void *context, uid_t owner, const char *name, struct error *err)
{
        return 0;
}

int store_visit(const struct store *store, image_visitor *visit, void *context, struct error *err)
{
        return visit_records(store, visit, pass_over, context, err);
}

struct listing {
        cJSON *list;
        cJSON *damaged;
        uid_t user;
        bool all;
};

static bool is_shown(const struct listing *listing, uid_t owner)
{
        return listing->all || owner == 0 || owner == listing->user;
}

static int list_damaged(void *context, uid_t owner, const char *name, struct error *err)
{
        const struct listing *listing = context;
        if (!is_shown(listing, owner))
                return 0;
        cJSON *entry = json_append_object(listing->damaged);
        json_set_text(entry, "name", name);
        json_set_integer(entry, "owner", owner);
        json_set_text(entry, "message", err->message);
        return 0;
}

static void insert_by_name(void *context, const struct image *image)
{
        const struct listing *listing = context;
        cJSON *list = listing->list;
        int index = 0;
        cJSON *other;

        if (!is_shown(listing, image->owner))
                return;
        cJSON_ArrayForEach(other, list) {
                int64_t owner = json_integer(other, "owner", 0);
                int order = strcmp(json_text(other, "name", ""), image->name);
                if (order == 0 && (!listing->all || owner == image->owner)) {
                        if (image->owner > owner)
                                cJSON_ReplaceItemViaPointer(list, other, image_to_json(image));
                        return;
                }
                index += order < 0 || (order == 0 && owner < image->owner);
        }
        /* cJSON_InsertItemInArray() refuses the middle of an array in some releases, so the rest moves to the end. */
        int rest = cJSON_GetArraySize(list) - index;
        cJSON_AddItemToArray(list, image_to_json(image));
        while (rest-- > 0)
                cJSON_AddItemToArray(list, cJSON_DetachItemFromArray(list, index));
}

cJSON *store_list(const struct store *store, uid_t user, bool all, struct error *err)
{
        AUTO_JSON cJSON *result = cJSON_CreateObject();
        struct listing listing = { .user = user, .all = all };

        listing.list = cJSON_AddArrayToObject(result, "images");
        listing.damaged = cJSON_AddArrayToObject(result, "damaged");
        if (!listing.list || !listing.damaged) {
                error_format_errno(err, ENOMEM, "list the images");
                return NULL;
        }
        return visit_records(store, insert_by_name, list_damaged, &listing, err) < 0 ? NULL : TAKE_PTR(result);
}

int store_add_layers(const struct store *store, const char *draft, const struct image *image, size_t first,
                     struct error *err)
{
        for (size_t i = first; i < image->layer_count; i++) {
                char folder[NAME_MAX];
                FORMAT(folder, "%s/%zu", draft, i);
                if (!is_digest(image->layers[i]))
                        return error_set(err, ERR_INTERNAL, "a layer of image '%s' has no digest", image->name);
                if (renameat2(store->drafts_fd, folder, store->layers_fd, image->layers[i], RENAME_NOREPLACE) < 0 &&
                    errno != EEXIST)
                        return error_errno(err, errno, "store image '%s'", image->name);
        }
        return fsync(store->layers_fd) < 0 ? error_errno(err, errno, "store image '%s'", image->name) : 0;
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
        AUTO_JSON cJSON *record = image_to_json(image);
        cJSON *charges = cJSON_AddObjectToObject(record, "charges");
        for (size_t i = 0; i < image->layer_count; i++)
                if (image->charges[i] != NO_CHARGE)
                        json_set_integer(charges, image->layers[i], image->charges[i]);
        return json_save_at(store->images_fd, record_of(image->owner, image->name).text, record, err);
}

int store_remove(const struct store *store, uid_t owner, const char *name, struct error *err)
{
        struct image shared;
        if (unlinkat(store->images_fd, record_of(owner, name).text, 0) == 0 && fsync(store->images_fd) == 0)
                return 0;
        if (errno != ENOENT)
                return error_errno(err, errno, "remove image '%s'", name);
        if (store_find(store, 0, name, &shared, err) < 0 && err->kind == ERR_NOT_FOUND)
                return error_set(err, ERR_NOT_FOUND, "no image '%s'; see 'sbxctl image list'", name);
        if (owner != 0)
                return error_set(err, ERR_DENIED, "uid %u has no image '%s', and only root removes the shared one",
                                 owner, name);
        return error_set(err, ERR_DENIED, "image '%s' belongs to the daemon of %s", name,
                         (store->lender ?: store)->path);
}

static void note_layers(void *context, const struct image *image)
{
        buffer_append(context, image->layers, image->layer_count * DIGEST_SIZE);
}

/* Any layer may be one that the record named, and that it would name again once mended. */
static int keep_all_layers(void *context, uid_t owner, const char *name, struct error *err)
{
        error_prefix(err, "unused layers are kept for now");
        return -EBADMSG;
}

static int compare_names(const void *left, const void *right)
{
        return strcmp(left, right);
}

int store_collect(const struct store *store, const struct layer_collector *collector, struct error *err)
{
        AUTO_BUFFER struct buffer named = { 0 };
        if (visit_records(store, note_layers, keep_all_layers, &named, err) < 0)
                return -EIO;
        if (named.failed)
                return error_errno(err, ENOMEM, "list the images' layers");
        size_t named_count = named.size / DIGEST_SIZE;
        if (named_count > 0)
                qsort(named.data, named_count, DIGEST_SIZE, compare_names);
        AUTO_DIR DIR *dir = list_folder_at(store->layers_fd, ".");
        if (!dir)
                return error_errno(err, errno, "list the layers");
        if (flock(dirfd(dir), LOCK_EX | LOCK_NB) < 0)
                return 0;

        int count = 0;
        for (const struct dirent *entry; (entry = next_entry(dir));) {
                if (bsearch(entry->d_name, buffer_text(&named), named_count, DIGEST_SIZE, compare_names) ||
                    collector->in_use(collector->context, entry->d_name))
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
