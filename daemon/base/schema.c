#include "base/schema.h"

#include <ctype.h>
#include <string.h>

#include "base/io.h"
#include "base/limit.h"

/* Its path is spelt out only for a message. */
struct place {
        const char *noun;
        const struct place *parent; /* NULL at the top */
        const char *key;            /* NULL for an item of an array */
        size_t index;
};

struct path {
        char text[256];
};

static int check_value(const struct schema *shape, const cJSON *value, const struct place *place, struct error *err);

bool is_valid_name(const char *text)
{
        size_t size = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-:");
        return isalnum((unsigned char)text[0]) && text[size] == '\0' && size <= LIMIT_NAME_BYTES;
}

const struct schema *schema_find(const struct schema *table, const char *key)
{
        for (; table->key; table++)
                if (strcmp(table->key, key) == 0)
                        return table;
        return NULL;
}

static struct path path_of(const struct place *place)
{
        struct path path = { "" };
        if (!place->parent)
                return path;
        struct path above = path_of(place->parent);
        if (place->key)
                FORMAT(path.text, "%s%s%.100s", above.text, above.text[0] ? "." : "", place->key);
        else
                FORMAT(path.text, "%s[%zu]", above.text, place->index);
        return path;
}

static int must_be(const struct place *place, const char *what, struct error *err)
{
        if (!place->parent)
                return error_set(err, ERR_INVALID_PARAMS, "expected %s", what);
        return error_set(err, ERR_INVALID_PARAMS, "%s '%s' must be %s", place->noun, path_of(place).text, what);
}

static int check_count(const struct schema *shape, size_t count, const char *unit, const struct place *place,
                       struct error *err)
{
        if (count == 0 && shape->min > 0)
                return error_set(err, ERR_INVALID_PARAMS, "%s '%s' must not be empty", place->noun,
                                 path_of(place).text);
        if ((double)count < shape->min)
                return error_set(err, ERR_INVALID_PARAMS, "%s '%s' must have at least %.0f %s", place->noun,
                                 path_of(place).text, shape->min, unit);
        if (shape->max > 0 && (double)count > shape->max)
                return error_set(err, ERR_INVALID_PARAMS, "%s '%s' must have at most %.0f %s", place->noun,
                                 path_of(place).text, shape->max, unit);
        return 0;
}

static int check_text(const struct schema *shape, const cJSON *value, const struct place *place, struct error *err)
{
        if (!cJSON_IsString(value))
                return must_be(place, "a string", err);
        if (shape->type == SCHEMA_NAME && !is_valid_name(value->valuestring))
                return error_set(
                        err, ERR_INVALID_PARAMS,
                        "%s '%s' must be 1 to %d letters, digits or \"._-:\" and start with a letter or digit, "
                        "unlike '%.100s'",
                        place->noun, path_of(place).text, LIMIT_NAME_BYTES, value->valuestring);
        if (!shape->choices)
                return check_count(shape, strlen(value->valuestring), "bytes", place, err);

        for (const char *const *choice = shape->choices; *choice; choice++)
                if (strcmp(*choice, value->valuestring) == 0)
                        return 0;
        AUTO_BUFFER struct buffer what = { 0 };
        for (const char *const *choice = shape->choices; *choice; choice++)
                buffer_printf(&what, "%s%s", choice == shape->choices ? "one of " : ", ", *choice);
        buffer_printf(&what, "; not '%.100s'", value->valuestring);
        return must_be(place, buffer_text(&what), err);
}

static int check_number(const struct schema *shape, const cJSON *value, const struct place *place, struct error *err)
{
        bool whole = shape->type == SCHEMA_INTEGER;
        double max = shape->max > 0 ? shape->max : (double)LIMIT_JSON_INTEGER;
        double number = value->valuedouble;
        if (cJSON_IsNumber(value) && number >= shape->min && number <= max &&
            (!whole || number == (double)(int64_t)number))
                return 0;

        char what[128];
        if (shape->max > 0 || number > max)
                FORMAT(what, "a %snumber from %.16g to %.16g", whole ? "whole " : "", shape->min, max);
        else
                FORMAT(what, "a %snumber, at least %.16g", whole ? "whole " : "", shape->min);
        return must_be(place, what, err);
}

static int refuse_unknown(const struct schema *table, const struct place *place, struct error *err)
{
        AUTO_BUFFER struct buffer known = { 0 };
        for (const struct schema *shape = table; shape->key; shape++)
                buffer_printf(&known, "%s%s", shape == table ? "" : ", ", shape->key);
        return error_set(err, ERR_INVALID_PARAMS, "unknown %s '%s'; known: %s", place->noun, path_of(place).text,
                         known.size > 0 ? known.data : "none");
}

static int check_members(const struct schema *table, const cJSON *object, const struct place *parent, struct error *err)
{
        if (!cJSON_IsObject(object))
                return must_be(parent, "an object", err);

        const cJSON *member;
        cJSON_ArrayForEach(member, object) {
                struct place place = { parent->noun, parent, member->string };
                const struct schema *shape = schema_find(table, member->string);
                if (!shape)
                        return refuse_unknown(table, &place, err);
                if (!cJSON_IsNull(member) && check_value(shape, member, &place, err) < 0)
                        return -EINVAL;
        }
        for (const struct schema *shape = table; shape->key; shape++) {
                if (!shape->required || json_get(object, shape->key))
                        continue;
                struct place place = { parent->noun, parent, shape->key };
                return error_set(err, ERR_INVALID_PARAMS, "%s '%s' is required", place.noun, path_of(&place).text);
        }
        return 0;
}

static int check_items(const struct schema *shape, const cJSON *value, const struct place *parent, struct error *err)
{
        bool is_map = shape->type == SCHEMA_MAP;
        if (is_map ? !cJSON_IsObject(value) : !cJSON_IsArray(value))
                return must_be(parent, is_map ? "an object" : "an array", err);

        size_t count = 0;
        const cJSON *item;
        cJSON_ArrayForEach(item, value) {
                struct place place = { parent->noun, parent, is_map ? item->string : NULL, count };
                if (check_value(shape->members, item, &place, err) < 0)
                        return -EINVAL;
                count++;
        }
        return check_count(shape, count, "items", parent, err);
}

static int check_value(const struct schema *shape, const cJSON *value, const struct place *place, struct error *err)
{
        switch (shape->type) {
        case SCHEMA_TEXT:
        case SCHEMA_NAME:
                return check_text(shape, value, place, err);
        case SCHEMA_INTEGER:
        case SCHEMA_NUMBER:
                return check_number(shape, value, place, err);
        case SCHEMA_FLAG:
                return cJSON_IsBool(value) ? 0 : must_be(place, "true or false", err);
        case SCHEMA_OBJECT:
                return check_members(shape->members, value, place, err);
        case SCHEMA_ARRAY:
        case SCHEMA_MAP:
                return check_items(shape, value, place, err);
        case SCHEMA_ANY:
                break;
        }
        return 0;
}

int schema_check(const struct schema *table, const cJSON *object, const char *noun, struct error *err)
{
        return check_members(table, object, &(struct place){ .noun = noun }, err);
}
