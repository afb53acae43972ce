#include "server/layers.h"

#include <search.h>
#include <string.h>

#include "base/io.h"
#include "server/images.h"

static int compare_names(const void *left, const void *right)
{
        return strcmp(((const struct layer *)left)->name, ((const struct layer *)right)->name);
}

static int compare_pointers(const void *one, const void *other)
{
        return ((uintptr_t)one > (uintptr_t)other) - ((uintptr_t)one < (uintptr_t)other);
}

/* Images may have the same layer on top of different ones, and each member who has brought a layer pays for it. */
static int compare_places(const void *left, const void *right)
{
        const struct layer *one = left, *other = right;
        return compare_names(one, other)
                       ?: compare_pointers(one->below, other->below) ?: compare_pointers(one->owner, other->owner);
}

struct layer *layer_hold(struct layer *layer)
{
        if (layer)
                layer->references++;
        return layer;
}

static void collect(struct timer *timer)
{
        images_collect(CONTAINER_OF(timer, struct server, collection));
}

void layer_release(struct layer **reference)
{
        for (struct layer *layer = TAKE_PTR(*reference); layer && --layer->references == 0;) {
                struct server *server = layer->server;
                tdelete(layer, &server->layers, compare_places);
                if (layer->owner)
                        layer->owner->snapshot_bytes -= layer->size_bytes;
                if (layer->unnamed)
                        timer_start(&server->collection, 0, collect);
                free(TAKE_VALUE(layer, layer->below));
        }
}

struct layer *layer_stack(struct server *server, struct layer *below, const char *name, struct user *owner,
                          int64_t size_bytes)
{
        AUTO_FREE struct layer *fresh = malloc(sizeof(*fresh));
        if (!fresh)
                return NULL;
        *fresh = (struct layer){
                .below = below, .server = server, .owner = owner, .depth = below ? below->depth + 1 : 1
        };
        FORMAT(fresh->name, "%s", name);
        struct layer **found = tsearch(fresh, &server->layers, compare_places);
        if (!found)
                return NULL;

        struct layer *layer = *found;
        if (layer != fresh)
                return layer_hold(layer);
        layer_hold(TAKE_PTR(fresh)->below);
        if (owner) {
                layer->size_bytes = size_bytes;
                layer->unnamed = true;
                owner->snapshot_bytes += size_bytes;
        }
        return layer_hold(layer);
}

static int push(struct server *server, struct layer **top, const char *name, struct user *owner, int64_t size_bytes,
                struct error *err)
{
        AUTO_LAYER struct layer *below = *top;
        *top = layer_stack(server, below, name, owner, size_bytes);
        return *top ? 0 : error_errno(err, ENOMEM, "note layer %s", name);
}

struct layer *layers_of_image(struct server *server, const struct image *image, struct error *err)
{
        struct layer *top = NULL;
        struct user *owner = user_get(&server->users, &server->config, image->owner);
        for (size_t i = 0; i < image->layer_count; i++)
                if (push(server, &top, image->layers[i], image->charges[i] == NO_CHARGE ? NULL : owner,
                         image->charges[i], err) < 0)
                        break;
        return top;
}

cJSON *layers_to_json(const struct layer *top)
{
        if (!top)
                return cJSON_CreateArray();
        cJSON *list = layers_to_json(top->below);
        cJSON *entry = json_append_object(list);
        json_set_text(entry, "layer", top->name);
        if (top->owner) {
                json_set_integer(entry, "owner", top->owner->uid);
                json_set_integer(entry, "size_bytes", top->size_bytes);
        }
        return list;
}

struct layer *layers_from_json(struct server *server, const cJSON *list, struct error *err)
{
        AUTO_LAYER struct layer *top = NULL;
        const cJSON *entry;

        error_format(err, ERR_IO, "its list of layers is damaged");
        if (cJSON_GetArraySize(list) > LIMIT_LAYERS)
                return NULL;
        cJSON_ArrayForEach(entry, list) {
                const char *name = json_text(entry, "layer", "");
                int64_t uid = json_integer(entry, "owner", -1);
                struct user *owner = uid < 0 ? NULL : user_get(&server->users, &server->config, uid);
                if (!is_layer_name(name) ||
                    push(server, &top, name, owner, json_integer(entry, "size_bytes", 0), err) < 0)
                        return NULL;
        }
        return TAKE_PTR(top);
}

int layers_write_paths(const struct layer *top, struct buffer *out, struct error *err)
{
        for (const struct layer *layer = top; layer; layer = layer->below) {
                char path[PATH_MAX];
                if (store_layer_path(&layer->server->store, layer->name, path, err) < 0)
                        return -EINVAL;
                frame_put_text(out, "layers", path);
        }
        return 0;
}

bool layer_is_in_use(void *context, const char *name)
{
        const struct server *server = context;
        struct layer key;
        FORMAT(key.name, "%s", name);
        struct layer **found = tfind(&key, &server->layers, compare_names);
        if (found)
                (*found)->unnamed = true;
        return found;
}
