/* A committed image names the sandbox's layers and one more, so it shares their disk blocks and page cache. */
#include "server/commit.h"

#include "base/io.h"
#include "base/sha256.h"
#include "server/capture.h"
#include "server/images.h"

/* The digest is that of the layers' names, each padded with NUL. */
static void name_layers(struct image *image, const struct layer *top)
{
        image->layer_count = top->depth;
        for (const struct layer *layer = top; layer; layer = layer->below) {
                format_into(image->layers[layer->depth - 1], DIGEST_SIZE, "%s", layer->name);
                image->charges[layer->depth - 1] = image->owner != 0 && layer->owner ? layer->size_bytes : NO_CHARGE;
        }
        sha256_hex(image->layers, image->layer_count * DIGEST_SIZE, image->digest);
}

static int publish(struct capture *capture, struct error *err)
{
        struct server *server = capture->call->server;
        struct image image = { .owner = capture->call->user->uid };

        FORMAT(image.name, "%s", json_text(capture->call->params, "name", ""));
        if (image.owner != 0)
                FORMAT(image.profile, "%s", capture->sandbox->blueprint.profile);
        name_layers(&image, capture->layers);
        image.size_bytes = capture->layers->size_bytes;
        if (images_publish(server, &image, err) < 0)
                return -EIO;
        return call_reply(capture_end(capture), image_to_json(&image));
}

static int sync_layers(struct capture *capture, struct error *err)
{
        return capture_submit(capture, JOB_SYNC, publish, err);
}

static int begin_commit(struct capture *capture, struct error *err)
{
        if (images_check_room(capture->call->user, json_text(capture->call->params, "name", ""), err) < 0)
                return -EDQUOT;
        return capture_files(capture, sync_layers, err);
}

int method_commit(struct call *call, struct error *err)
{
        return capture_start(call, begin_commit, err);
}
