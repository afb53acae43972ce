/* Manifests and the configuration are checked against their digests here. Layers are checked by the daemon. */
#include "image/manifest.h"

#include <limits.h>
#include <string.h>

#include "base/digest.h"
#include "base/fs.h"
#include "base/io.h"
#include "base/sha256.h"

#ifdef __aarch64__
#define HOST_PLATFORM "linux/arm64"
#else
#define HOST_PLATFORM "linux/amd64"
#endif

#define BLOBS "blobs/sha256/"

enum {
        INDEX_DEPTH_MAX = 4
};

/* `hex` may be NULL. */
static cJSON *load(const struct source *source, const char *name, const char *hex, struct error *err)
{
        char found[SHA256_HEX_SIZE];
        struct blob blob;

        if (source_find(source, name, &blob, err) < 0)
                return NULL;
        AUTO_FREE char *text = blob.size > LIMIT_MANIFEST_BYTES ? NULL : malloc(blob.size + 1);
        if (!text || pread(blob.fd, text, blob.size, blob.offset) != blob.size) {
                error_format(err, ERR_INVALID_PARAMS, "%.200s is truncated, or larger than %d MiB", name,
                             (int)(LIMIT_MANIFEST_BYTES / MIB));
                return NULL;
        }
        sha256_hex(text, blob.size, found);
        if (hex && strncmp(hex, found, strlen(found)) != 0) {
                error_format(err, ERR_INVALID_PARAMS, "%.200s has the digest " DIGEST_PREFIX "%s; the image is damaged",
                             name, found);
                return NULL;
        }
        cJSON *json = json_parse(text, blob.size, err);
        if (!json)
                error_prefix(err, "%.200s", name);
        return json;
}

static int name_blob(const cJSON *descriptor, char name[PATH_MAX], struct error *err)
{
        const char *digest = json_text(descriptor, "digest", "");
        if (!digest_hex(digest))
                return error_set(err, ERR_INVALID_PARAMS, "the manifest has '%.200s' in place of a SHA-256 digest",
                                 digest);
        return format_into(name, PATH_MAX, BLOBS "%s", digest_hex(digest));
}

static cJSON *load_blob(const struct source *source, const cJSON *descriptor, struct error *err)
{
        char name[PATH_MAX];
        return name_blob(descriptor, name, err) < 0 ? NULL : load(source, name, name + strlen(BLOBS), err);
}

static int add_layer(struct plan *plan, const struct source *source, const char *name, struct error *err)
{
        int index = cJSON_GetArraySize(plan->layers);
        const cJSON *diff_id = cJSON_GetArrayItem(json_get(json_get(plan->config, "rootfs"), "diff_ids"), index);
        char digest[PATH_MAX];

        /* The last place is for the settings. */
        if (index == LIMIT_IMAGE_TARS - 1)
                return error_set(err, ERR_LIMIT_EXCEEDED, "the image has more than %d layers", index);
        if (!cJSON_IsString(diff_id) || !digest_hex(diff_id->valuestring))
                return error_set(err, ERR_INVALID_PARAMS, "the image's configuration has no digest for layer %d",
                                 index + 1);
        if (source_find(source, name, &plan->blobs[index], err) < 0)
                return -ENOENT;

        cJSON *layer = json_append_object(plan->layers);
        json_set_integer(layer, "size_bytes", plan->blobs[index].size);
        json_set_text(layer, "diff_id", diff_id->valuestring);
        if (strncmp(name, BLOBS, strlen(BLOBS)) == 0 && is_digest(name + strlen(BLOBS)) &&
            FORMAT(digest, DIGEST_PREFIX "%s", name + strlen(BLOBS)) == 0)
                json_set_text(layer, "digest", digest);
        return 0;
}

struct platform {
        char text[128];
};

static struct platform platform_of(const cJSON *json)
{
        const char *variant = json_text(json, "variant", "");
        struct platform platform;
        FORMAT(platform.text, "%.40s/%.40s%s%.40s", json_text(json, "os", "linux"), json_text(json, "architecture", ""),
               variant[0] ? "/" : "", variant);
        return platform;
}

enum fit {
        FIT_NONE,
        FIT_VARIANT, /* of the architecture, which may need a newer processor */
        FIT_EXACT,
};

static enum fit fit_of(const cJSON *json, const char *wanted)
{
        struct platform platform = platform_of(json);
        if (!json_text(json, "architecture", "")[0] || strcmp(platform.text, wanted) == 0)
                return FIT_EXACT;
        return is_within(platform.text, wanted) || is_within(wanted, platform.text) ? FIT_VARIANT : FIT_NONE;
}

static void list_once(struct buffer *list, const char *text)
{
        char item[128];
        FORMAT(item, " '%.100s'", text);
        if (text[0] && !strstr(buffer_text(list), item))
                buffer_append_text(list, item);
}

static int refuse_choice(struct choice choice, bool any, const struct buffer *names, struct error *err)
{
        if (any)
                return error_set(err, ERR_INVALID_PARAMS, "it holds several images; choose with --ref from:%s",
                                 buffer_text(names));
        if (!choice.ref)
                return error_set(err, ERR_INVALID_PARAMS, "it holds no image");
        return error_set(err, ERR_NOT_FOUND, "it holds no image '%.100s'; its names are:%s", choice.ref,
                         buffer_text(names));
}

/* "app:1" also finds "HOST/library/app:1". */
static bool is_called(const char *name, const char *ref)
{
        size_t extra = strlen(name) - strlen(ref);
        return strcmp(name, ref) == 0 ||
               (strlen(name) > strlen(ref) && name[extra - 1] == '/' && strcmp(name + extra, ref) == 0);
}

static const char *ref_of(const cJSON *descriptor)
{
        const cJSON *annotations = json_get(descriptor, "annotations");
        return json_text(annotations, "io.containerd.image.name",
                         json_text(annotations, "org.opencontainers.image.ref.name", ""));
}

static int choose_descriptor(const cJSON *index, struct choice choice, const cJSON **chosen, struct error *err)
{
        AUTO_BUFFER struct buffer names = { 0 };
        AUTO_BUFFER struct buffer platforms = { 0 };
        enum fit best = FIT_NONE;
        bool ambiguous = false;
        const cJSON *each;

        cJSON_ArrayForEach(each, json_get(index, "manifests")) {
                const char *tag = json_text(json_get(each, "annotations"), "org.opencontainers.image.ref.name", "");
                list_once(&names, ref_of(each));
                if (choice.ref && !is_called(ref_of(each), choice.ref) && strcmp(tag, choice.ref) != 0)
                        continue;
                enum fit fit = fit_of(json_get(each, "platform"), choice.platform);
                list_once(&platforms, platform_of(json_get(each, "platform")).text);
                ambiguous |= fit && best && strcmp(ref_of(each), ref_of(*chosen)) != 0 &&
                             strcmp(json_text(each, "digest", ""), json_text(*chosen, "digest", "")) != 0;
                if (fit > best) {
                        best = fit;
                        *chosen = each;
                }
        }
        if (!best && platforms.size > 0)
                return error_set(err, ERR_UNSUPPORTED, "it holds no image for %.100s, only for:%s", choice.platform,
                                 buffer_text(&platforms));
        return !best || ambiguous ? refuse_choice(choice, ambiguous, &names, err) : 0;
}

static int read_oci_layers(struct plan *plan, const struct source *source, const cJSON *manifest, struct error *err)
{
        const cJSON *layer;
        cJSON_ArrayForEach(layer, json_get(manifest, "layers")) {
                const char *type = json_text(layer, "mediaType", ".tar");
                char name[PATH_MAX];
                if (!strstr(type, ".tar") || strstr(type, "+encrypted"))
                        return error_set(err, ERR_UNSUPPORTED, "cannot use a layer of type '%.200s'", type);
                if (name_blob(layer, name, err) < 0 || add_layer(plan, source, name, err) < 0)
                        return -EINVAL;
        }
        return 0;
}

static int read_oci(struct plan *plan, const struct source *source, struct choice choice, struct error *err)
{
        AUTO_JSON cJSON *node = load(source, "index.json", NULL, err);
        for (int depth = 0; node && (depth == 0 || json_get(node, "manifests")); depth++) {
                const cJSON *chosen = NULL;
                if (depth == INDEX_DEPTH_MAX)
                        return error_set(err, ERR_LIMIT_EXCEEDED, "its indexes are nested more than %d deep", depth);
                if (choose_descriptor(node, choice, &chosen, err) < 0)
                        return -EINVAL;
                cJSON_Delete(TAKE_VALUE(node, load_blob(source, chosen, err)));
                choice.ref = NULL;
        }
        plan->config = node ? load_blob(source, json_get(node, "config"), err) : NULL;
        return plan->config ? read_oci_layers(plan, source, node, err) : -EINVAL;
}

static int choose_saved(const cJSON *list, struct choice choice, const cJSON **chosen, struct error *err)
{
        AUTO_BUFFER struct buffer names = { 0 };
        const cJSON *each, *tag;
        int count = 0;

        cJSON_ArrayForEach(each, list) {
                bool matches = !choice.ref;
                cJSON_ArrayForEach(tag, json_get(each, "RepoTags")) {
                        const char *name = cJSON_GetStringValue(tag) ?: "";
                        list_once(&names, name);
                        matches = matches || is_called(name, choice.ref);
                }
                count += matches;
                *chosen = matches ? each : *chosen;
        }
        return count == 1 ? 0 : refuse_choice(choice, count > 1, &names, err);
}

static int read_saved(struct plan *plan, const struct source *source, struct choice choice, struct error *err)
{
        AUTO_JSON cJSON *list = load(source, "manifest.json", NULL, err);
        const cJSON *chosen = NULL, *layer;

        if (list && !cJSON_IsArray(list))
                return error_set(err, ERR_INVALID_PARAMS, "its manifest.json is not one that 'docker save' writes");
        if (!list || choose_saved(list, choice, &chosen, err) < 0)
                return -EINVAL;
        /* The file is named after its digest. */
        const char *name = json_text(chosen, "Config", "");
        const char *hex = strrchr(name, ':') ? strrchr(name, ':') + 1 : basename(name);
        plan->config = load(source, name, strspn(hex, "0123456789abcdef") == DIGEST_SIZE - 1 ? hex : NULL, err);
        if (!plan->config)
                return -EINVAL;
        cJSON_ArrayForEach(layer, json_get(chosen, "Layers"))
                if (add_layer(plan, source, cJSON_GetStringValue(layer) ?: "", err) < 0)
                        return -EINVAL;
        return 0;
}

int plan_read(struct plan *plan, const struct source *source, struct choice choice, struct error *err)
{
        bool has_index = source_has(source, "index.json");
        bool has_list = source_has(source, "manifest.json");
        if (!has_index && !has_list)
                return error_set(err, ERR_INVALID_PARAMS, "the archive has neither index.json nor manifest.json");

        /* Docker writes both since version 25. Only its list is always filled in, and only its index has platforms. */
        bool is_oci = has_index && (choice.platform || !has_list);
        choice.platform = choice.platform ?: HOST_PLATFORM;
        plan->layers = cJSON_CreateArray();
        if ((is_oci ? read_oci : read_saved)(plan, source, choice, err) < 0)
                return -EINVAL;

        if (!fit_of(plan->config, choice.platform))
                return error_set(err, ERR_UNSUPPORTED,
                                 "the image is for %s, not %.100s; give --platform to take it anyway",
                                 platform_of(plan->config).text, choice.platform);
        int count = cJSON_GetArraySize(plan->layers);
        int expected = cJSON_GetArraySize(json_get(json_get(plan->config, "rootfs"), "diff_ids"));
        if (count == 0 || count != expected)
                return error_set(err, ERR_INVALID_PARAMS,
                                 "the image's manifest lists %d layers, and its configuration %d", count, expected);
        return 0;
}
