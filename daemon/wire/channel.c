#include "wire/channel.h"

#include <math.h>
#include <string.h>

#include "base/limit.h"
#include "base/schema.h"

/* No tool takes a list of lists, so an inner one needs no items to be refused. */
static void put_value(struct buffer *out, const char *name, const cJSON *value, bool with_items)
{
        size_t mark = frame_begin_record(out, name);

        frame_put_text(out, "key", value->string);
        frame_put_text(out, "text", cJSON_GetStringValue(value));
        if (cJSON_IsNumber(value))
                frame_put_bytes(out, "number", &value->valuedouble, sizeof(value->valuedouble));
        if (cJSON_IsBool(value))
                frame_put_number(out, "flag", cJSON_IsTrue(value));
        if (cJSON_IsObject(value))
                frame_put_number(out, "object", true);
        if (cJSON_IsArray(value)) {
                size_t list = frame_begin_record(out, "list");
                for (const cJSON *item = with_items ? value->child : NULL; item; item = item->next)
                        put_value(out, "item", item, false);
                frame_end_record(out, list);
        }
        frame_end_record(out, mark);
}

void channel_write_call(struct buffer *out, uint32_t call, const char *name, const char *arguments)
{
        bool is_blank = !arguments[strspn(arguments, " \t\r\n")];
        struct error err;
        AUTO_JSON cJSON *parsed = is_blank ? cJSON_CreateNull() : json_parse(arguments, strlen(arguments), &err);
        size_t mark = frame_begin(out, CHANNEL_CALL, call, 0);

        frame_put_text(out, "name", name);
        if (cJSON_IsObject(parsed))
                for (const cJSON *argument = parsed->child; argument; argument = argument->next)
                        put_value(out, "argument", argument, true);
        else if (!cJSON_IsNull(parsed))
                frame_put_text(out, "fault", parsed || is_blank ? "" : err.message);
        frame_end(out, mark);
}

static cJSON *read_value(struct fields fields, bool with_items)
{
        struct field field;
        double number;

        if (fields_find(fields, "text", FIELD_BYTES, &field)) {
                AUTO_JSON cJSON *holder = cJSON_CreateObject();
                return cJSON_DetachItemViaPointer(holder, json_set_bytes(holder, "text", field.data, field.size));
        }
        if (fields_find(fields, "number", FIELD_BYTES, &field) && field.size == sizeof(number)) {
                memcpy(&number, field.data, sizeof(number));
                return isfinite(number) ? cJSON_CreateNumber(number) : cJSON_CreateNull();
        }
        if (fields_find(fields, "flag", FIELD_NUMBER, &field))
                return cJSON_CreateBool(field_number(&field) != 0);
        if (fields_find(fields, "object", FIELD_NUMBER, &field))
                return cJSON_CreateObject();
        if (!fields_find(fields, "list", FIELD_RECORD, &field))
                return cJSON_CreateNull();

        cJSON *list = cJSON_CreateArray();
        struct fields items = field_record(&field);
        for (int i = 0; list && with_items && i < LIMIT_CHANNEL_VALUES; i++)
                if (fields_next_named(&items, "item", FIELD_RECORD, &field))
                        cJSON_AddItemToArray(list, read_value(field_record(&field), false));
        return list;
}

cJSON *channel_read_call(struct fields fields)
{
        const char *fault = fields_text(fields, "fault", NULL);
        cJSON *params = cJSON_CreateObject();
        struct field field;

        json_set_text(params, "name", fields_text(fields, "name", ""));
        if (fault) {
                json_set_text(params, "arguments", fault);
                return params;
        }
        cJSON *arguments = json_set(params, "arguments", cJSON_CreateObject());
        for (int i = 0; i < LIMIT_CHANNEL_VALUES && fields_next_named(&fields, "argument", FIELD_RECORD, &field); i++) {
                const char *key = fields_text(field_record(&field), "key", "");
                if (is_valid_name(key))
                        json_set(arguments, key, read_value(field_record(&field), true));
        }
        return params;
}
