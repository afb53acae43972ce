#include <string.h>

#include "base/io.h"
#include "server/images.h"
#include "server/layers.h"
#include "server/stream_job.h"
#include "server/streams.h"

struct outgoing {
        struct stream_job job;
        struct layer *layers;
        char digest[DIGEST_SIZE];
};

static void on_packed(struct stream_job *job, struct fields packed, const struct error *failure)
{
        AUTO_FREE struct outgoing *outgoing = CONTAINER_OF(job, struct outgoing, job);
        AUTO_JSON cJSON *result = cJSON_CreateObject();
        struct call *call = job->call;
        struct error err;

        layer_release(&outgoing->layers);
        json_set_text(result, "name", json_text(call->params, "name", ""));
        json_set_digest(result, "digest", outgoing->digest);
        json_set_digest(result, "content_digest", fields_text(packed, "digest", ""));
        json_set_integer(result, "size_bytes", fields_number(packed, "size_bytes", 0));
        if (failure || streams_finish(call, result, &err) < 0)
                call_fail(call, failure ?: &err);
        else
                call_reply(call, TAKE_PTR(result));
}

/* An export shows every file, and can be imported under any profile. */
static int check_profiles(const struct call *call, const struct image *image, struct error *err)
{
        if (call->user->uid == 0)
                return 0;
        for (const struct profile *profile = call->server->policy.profiles; profile; profile = profile->next)
                if (profile_is_open_to(profile, ALL_TOOLS) &&
                    (image->profile[0] ? strcmp(profile->name, image->profile) == 0
                                       : profile_permits(profile, &call->connection->caller)))
                        return 0;
        if (image->profile[0])
                return error_set(
                        err, ERR_DENIED,
                        "the image was committed under profile '%s', which has rules, lacks tools or is gone, so "
                        "it cannot be exported",
                        image->profile);
        return error_set(err, ERR_DENIED, "exporting an image needs a profile that has all tools and no rules");
}

int method_image_export(struct call *call, struct error *err)
{
        struct image image;
        if (store_find(&call->server->store, call->user->uid, json_text(call->params, "name", ""), &image, err) < 0)
                return -ENOENT;
        if (check_profiles(call, &image, err) < 0)
                return -EACCES;
        AUTO_LAYER struct layer *layers = layers_of_image(call->server, &image, err);
        if (!layers)
                return -ENOMEM;
        AUTO_FREE struct outgoing *outgoing = calloc(1, sizeof(*outgoing));
        if (!outgoing)
                return error_errno(err, ENOMEM, "export an image");

        AUTO_BUFFER struct buffer fields = { 0 };
        frame_put_number(&fields, "only_digest", !json_get(call->params, "stream"));
        if (layers_write_paths(layers, &fields, err) < 0)
                return -EINVAL;
        outgoing->job = (struct stream_job){
                .job = { .type = JOB_PACK, .fields = TAKE_VALUE(fields, (struct buffer){ 0 }) },
                .call = call,
                .done = on_packed,
        };
        FORMAT(outgoing->digest, "%s", image.digest);
        if (stream_job_start(&outgoing->job, &call->server->packers, CHANNEL_OUTPUT, err) < 0)
                return -EINVAL;
        TAKE_PTR(outgoing)->layers = TAKE_PTR(layers);
        return 0;
}
