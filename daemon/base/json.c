#include "base/json.h"

#include <inttypes.h>
#include <string.h>

#include "base/io.h"
#include "base/limit.h"
#include "base/utf8.h"

static int compare_keys(const void *left, const void *right)
{
        return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static int check_keys_differ(const cJSON *json, struct error *err)
{
        const cJSON *child;
        size_t count = 0;

        cJSON_ArrayForEach(child, json) {
                if (check_keys_differ(child, err) < 0)
                        return -EINVAL;
                count++;
        }
        if (!cJSON_IsObject(json) || count < 2)
                return 0;

        AUTO_FREE const char **keys = calloc(count, sizeof(*keys));
        if (!keys)
                return error_errno(err, ENOMEM, "parse JSON");
        count = 0;
        cJSON_ArrayForEach(child, json)
                keys[count++] = child->string;
        qsort(keys, count, sizeof(*keys), compare_keys);
        for (size_t i = 1; i < count; i++)
                if (strcmp(keys[i - 1], keys[i]) == 0)
                        return error_set(err, ERR_PARSE, "invalid JSON: duplicate key '%.100s'", keys[i]);
        return 0;
}

cJSON *json_parse_within(struct json_scan *scan, const char *text, size_t size, struct error *err)
{
        if (json_scan(scan, text, size, err) < 0)
                return NULL;
        AUTO_JSON cJSON *json = cJSON_ParseWithLength(text, size);
        if (!json) {
                error_format_errno(err, ENOMEM, "parse JSON");
                return NULL;
        }
        return check_keys_differ(json, err) < 0 ? NULL : TAKE_PTR(json);
}

cJSON *json_parse(const char *text, size_t size, struct error *err)
{
        struct json_scan scan = { .max_depth = LIMIT_JSON_DEPTH, .max_values = LIMIT_JSON_VALUES };
        return json_parse_within(&scan, text, size, err);
}

cJSON *json_load_at(int dir_fd, const char *path, struct error *err)
{
        AUTO_BUFFER struct buffer file = { 0 };
        int r = read_file_at(dir_fd, path, LIMIT_CONFIG_FILE_BYTES, &file);
        if (r < 0) {
                error_format_errno(err, -r, "read %s", path);
                return NULL;
        }

        const char *text = utf8_skip_bom(file.data);
        struct json_scan scan = { .max_depth = LIMIT_JSON_DEPTH, .max_values = LIMIT_JSON_VALUES };
        cJSON *json = json_parse_within(&scan, text, file.size - (text - file.data), err);
        if (json)
                return json;

        if (strncmp(text, "\xff\xfe", 2) == 0 || strncmp(text, "\xfe\xff", 2) == 0)
                error_format(err, ERR_PARSE, "the file is UTF-16; save it as UTF-8");
        size_t line = 1;
        for (size_t i = 0; i < scan.fault_offset; i++)
                line += text[i] == '\n';
        if (scan.fault_offset > 0)
                error_prefix(err, "%s:%zu", path, line);
        else
                error_prefix(err, "%s", path);
        return NULL;
}

int json_save_at(int dir_fd, const char *name, const cJSON *json, struct error *err)
{
        AUTO_BUFFER struct buffer text = { 0 };
        json_print(&text, json);
        buffer_append_text(&text, "\n");
        int r = text.failed ? -ENOMEM : replace_file_at(dir_fd, name, text.data, text.size, 0600);
        return r < 0 ? error_errno(err, r, "write %s", name) : 0;
}

cJSON *json_get(const cJSON *object, const char *key)
{
        cJSON *member = cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, key) : NULL;
        return cJSON_IsNull(member) ? NULL : member;
}

const char *json_text(const cJSON *object, const char *key, const char *fallback)
{
        const char *text = cJSON_GetStringValue(json_get(object, key));
        return text ? text : fallback;
}

double json_number(const cJSON *object, const char *key, double fallback)
{
        const cJSON *member = json_get(object, key);
        return member && cJSON_IsNumber(member) ? member->valuedouble : fallback;
}

int64_t json_integer(const cJSON *object, const char *key, int64_t fallback)
{
        double value = json_number(object, key, 0x1p63);
        return value > -0x1p63 && value < 0x1p63 ? (int64_t)value : fallback;
}

bool json_flag(const cJSON *object, const char *key, bool fallback)
{
        const cJSON *member = json_get(object, key);
        return cJSON_IsBool(member) ? cJSON_IsTrue(member) : fallback;
}

bool json_array_has_text(const cJSON *array, const char *text)
{
        const cJSON *item;
        cJSON_ArrayForEach(item, array)
                if (cJSON_IsString(item) && strcmp(item->valuestring, text) == 0)
                        return true;
        return false;
}

cJSON *json_set(cJSON *object, const char *key, cJSON *value)
{
        bool placed = cJSON_GetObjectItemCaseSensitive(object, key)
                              ? cJSON_ReplaceItemInObjectCaseSensitive(object, key, value)
                              : cJSON_AddItemToObject(object, key, value);
        if (placed)
                return value;
        cJSON_Delete(value);
        return NULL;
}

cJSON *json_set_integer(cJSON *object, const char *key, int64_t value)
{
        if ((double)value > -JSON_PLAIN_INTEGER_LIMIT && (double)value < JSON_PLAIN_INTEGER_LIMIT)
                return json_set(object, key, cJSON_CreateNumber((double)value));

        char digits[24];
        FORMAT(digits, "%" PRId64, value);
        return json_set(object, key, cJSON_CreateRaw(digits));
}

cJSON *json_set_text(cJSON *object, const char *key, const char *text)
{
        if (text && !utf8_is_text(text, strlen(text)))
                return json_set_bytes(object, key, text, strlen(text));
        return json_set(object, key, text ? cJSON_CreateString(text) : cJSON_CreateNull());
}

cJSON *json_set_bytes(cJSON *object, const char *key, const char *data, size_t size)
{
        AUTO_BUFFER struct buffer text = { 0 };
        utf8_append_repaired(&text, data, size);
        return text.failed ? NULL : json_set(object, key, cJSON_CreateString(buffer_text(&text)));
}

cJSON *json_append_object(cJSON *array)
{
        AUTO_JSON cJSON *object = cJSON_CreateObject();
        return cJSON_AddItemToArray(array, object) ? TAKE_PTR(object) : NULL;
}
