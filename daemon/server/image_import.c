/*
 * The client sends every layer, and the unpacker hashes every one, so that a digest alone gets nobody a layer. It skips
 * only the writing, and only for layers that the caller has already: the time taken says nothing of others' images.
 */
#include <string.h>

#include "base/io.h"
#include "base/log.h"
#include "image/chain.h"
#include "server/images.h"
#include "server/layers.h"
#include "server/stream_job.h"

enum {
        BACKSTOP_S = 10
};

struct import {
        struct stream_job job;
        char draft[RANDOM_ID_SIZE];
        struct chain claimed;
        struct image image;  /* until it is unpacked, only the layers that the caller has already */
        struct layer *known; /* keeps those in the store */
};

static int read_digest(const cJSON *layer, const char *key, const char **hex, struct error *err)
{
        const char *text = json_text(layer, key, NULL);
        *hex = text ? digest_hex(text) : NULL;
        if (text && !*hex)
                return error_set(err, ERR_INVALID_PARAMS,
                                 "a layer's '%s' must be \"" DIGEST_PREFIX "\" and 64 hex digits; not '%.100s'", key,
                                 text);
        return 0;
}

static int read_claims(struct import *import, const cJSON *layers, struct buffer *fields, struct error *err)
{
        const cJSON *layer;
        bool unbroken = true;

        cJSON_ArrayForEach(layer, layers) {
                const char *digest, *diff_id;
                if (read_digest(layer, "digest", &digest, err) < 0 || read_digest(layer, "diff_id", &diff_id, err) < 0)
                        return -EINVAL;
                size_t mark = frame_begin_record(fields, "layers");
                frame_put_number(fields, "size_bytes", json_integer(layer, "size_bytes", 0));
                frame_put_text(fields, "digest", digest);
                frame_put_text(fields, "diff_id", diff_id);
                frame_end_record(fields, mark);

                if (unbroken && diff_id)
                        chain_add(&import->claimed, diff_id);
                else if (TAKE_VALUE(unbroken, false))
                        import->claimed.count = chain_next_place(&import->claimed);
        }
        return 0;
}

static void compare_with(void *context, const struct image *other)
{
        struct import *import = context;
        struct image *image = &import->image;

        if (other->owner != 0 && other->owner != image->owner)
                return;
        for (size_t i = 0; i < MIN(other->layer_count, import->claimed.count); i++) {
                if (strcmp(other->layers[i], import->claimed.names[i]) != 0)
                        return;
                if (i == image->layer_count || other->charges[i] == NO_CHARGE)
                        image->charges[i] = other->charges[i];
                FORMAT(image->layers[i], "%s", other->layers[i]);
                image->layer_count = MAX(image->layer_count, i + 1);
        }
}

static int hold_known(struct import *import, struct server *server, struct buffer *fields, struct error *err)
{
        const struct image *image = &import->image;
        if (import->claimed.count > 0 && store_visit(&server->store, compare_with, import, err) < 0)
                return -EIO;
        for (size_t i = 0; i < image->layer_count; i++) {
                char path[PATH_MAX];
                if (store_layer_path(&server->store, image->layers[i], path, err) < 0)
                        return -EINVAL;
                frame_put_text(fields, "known", path);
        }
        import->known = layers_of_image(server, image, err);
        return import->known || image->layer_count == 0 ? 0 : -ENOMEM;
}

static int publish(struct import *import, struct fields unpacked, struct error *err)
{
        struct server *server = import->job.call->server;
        struct image *image = &import->image;
        size_t known_count = TAKE_VALUE(image->layer_count, 0);
        struct field layer;

        FIELDS_FOREACH(layer, unpacked, "layers", FIELD_RECORD) {
                size_t i = image->layer_count++;
                FORMAT(image->layers[i], "%s", fields_text(field_record(&layer), "name", ""));
                FORMAT(image->digest, "%s", image->layers[i]);
                if (i >= known_count)
                        image->charges[i] = image->owner ? fields_number(field_record(&layer), "charge", 0) : NO_CHARGE;
        }
        image->size_bytes = fields_number(unpacked, "size_bytes", 0);
        if (store_add_layers(&server->store, import->draft, image, known_count, err) == 0 &&
            images_publish(server, image, err) == 0)
                return 0;
        images_collect(server);
        return -EIO;
}

static void import_free(struct import **import)
{
        if (*import)
                layer_release(&(*import)->known);
        free(*import);
}

static void on_unpacked(struct stream_job *job, struct fields unpacked, const struct error *failure)
{
        CLEANUP(import_free) struct import *import = CONTAINER_OF(job, struct import, job);
        struct server *server = job->call->server;
        struct error err;

        if (failure || publish(import, unpacked, &err) < 0) {
                call_fail(job->call, failure ?: &err);
        } else {
                cJSON *result = image_to_json(&import->image);
                json_set_integer(result, "skipped", fields_number(unpacked, "skipped", 0));
                log_info("imported image %s for uid %u", import->image.name, import->image.owner);
                call_reply(job->call, result);
        }
        images_discard(server, import->draft);
}

int method_image_import(struct call *call, struct error *err)
{
        struct server *server = call->server;
        const struct user *user = call->user;
        const char *name = json_text(call->params, "name", "");
        AUTO_BUFFER struct buffer fields = { 0 };
        char path[PATH_MAX];

        if (images_check_room(user, name, err) < 0)
                return -EDQUOT;
        CLEANUP(import_free) struct import *import = calloc(1, sizeof(*import));
        if (!import)
                return error_errno(err, ENOMEM, "import an image");
        import->image.owner = user->uid;
        FORMAT(import->image.name, "%s", name);
        random_id(import->draft);
        if (FORMAT(path, "%s/drafts/%s", server->state_path, import->draft) < 0)
                return error_errno(err, ENAMETOOLONG, "import an image");

        frame_put_text(&fields, "path", path);
        frame_put_number(&fields, "room_bytes",
                         user->uid == 0 ? INT64_MAX : user->quota->snapshot_bytes - user->snapshot_bytes);
        frame_put_number(&fields, "reserve_bytes", server->config.disk_reserve_bytes);
        frame_put_number(&fields, "limit_s", user->uid == 0 ? 0 : LIMIT_IMAGE_TRANSFER_S + BACKSTOP_S);
        if (read_claims(import, json_get(call->params, "layers"), &fields, err) < 0 ||
            hold_known(import, server, &fields, err) < 0)
                return -EINVAL;
        import->job = (struct stream_job){
                .job = { .type = JOB_UNPACK, .fields = TAKE_VALUE(fields, (struct buffer){ 0 }) },
                .call = call,
                .done = on_unpacked,
        };
        if (stream_job_start(&import->job, &server->unpackers, CHANNEL_INPUT, err) < 0)
                return -EINVAL;
        import = NULL;
        return 0;
}
