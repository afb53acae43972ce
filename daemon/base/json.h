/* Strict parsing, and accessors that avoid cJSON's traps. Every accessor accepts a NULL object. */
#pragma once

#include <cJSON.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/json_scan.h"

/* From here on, a number is printed with an exponent. */
#define JSON_PLAIN_INTEGER_LIMIT 1e15

#define AUTO_JSON CLEANUP(cleanup_json)

static inline void cleanup_json(cJSON **json)
{
        cJSON_Delete(*json);
}

/* Refuses what json_scan() refuses, and duplicate keys. Returns NULL on error. */
cJSON *json_parse_within(struct json_scan *scan, const char *text, size_t size, struct error *err);

/* The same, within a request's limits on depth and values. */
cJSON *json_parse(const char *text, size_t size, struct error *err);

/* Reads a file that a person may have edited: a byte-order mark is fine, and errors give the file and the line. */
cJSON *json_load_at(int dir_fd, const char *path, struct error *err);

/* Replaces a file of the state folder, atomically and durably. */
int json_save_at(int dir_fd, const char *name, const cJSON *json, struct error *err);

/* A member, or NULL if it is absent or null. The others give `fallback` for a member of another type too. */
cJSON *json_get(const cJSON *object, const char *key);
const char *json_text(const cJSON *object, const char *key, const char *fallback);
double json_number(const cJSON *object, const char *key, double fallback);
int64_t json_integer(const cJSON *object, const char *key, int64_t fallback);
bool json_flag(const cJSON *object, const char *key, bool fallback);

bool json_array_has_text(const cJSON *array, const char *text);

/* Adds or replaces a member. Takes `value`, even on failure. */
cJSON *json_set(cJSON *object, const char *key, cJSON *value);
cJSON *json_set_integer(cJSON *object, const char *key, int64_t value);

/* Sets a string, repaired into valid UTF-8; NULL gives null. */
cJSON *json_set_text(cJSON *object, const char *key, const char *text);
cJSON *json_set_bytes(cJSON *object, const char *key, const char *data, size_t size);

cJSON *json_append_object(cJSON *array);

/* Appends the value on one line. */
void json_print(struct buffer *out, const cJSON *json);
