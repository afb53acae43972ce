/* What a lying sbx-init sends: the name of the method that it answers, a separator, and frames or bare fields. */
#include "fuzz.h"
#include "server/methods.h"
#include "server/translate.h"

static void check_bounds(struct fields fields)
{
        const char *end = fields.data + fields.size;
        struct field field;

        for (const char *start = fields.data; fields_next(&fields, &field); start = fields.data) {
                REQUIRE(field.name > start && field.data + field.size < fields.data);
                REQUIRE(fields.data + fields.size == end && field.data[field.size] == '\0');
                check_bounds(field_record(&field));
        }
}

/* A result has the members of its table, in their order and of their types, whatever was sent. */
static void check_shape(const struct schema *shape, const cJSON *result)
{
        const cJSON *member;
        const cJSON *record;

        cJSON_ArrayForEach(member, result) {
                REQUIRE(shape->key && strcmp(shape->key, member->string) == 0);
                if (cJSON_IsNull(member))
                        REQUIRE(!shape->required);
                else if (shape->type == SCHEMA_TEXT)
                        REQUIRE(cJSON_IsString(member));
                else if (shape->type == SCHEMA_FLAG)
                        REQUIRE(cJSON_IsBool(member));
                else if (shape->type != SCHEMA_ARRAY)
                        REQUIRE(cJSON_IsNumber(member) || cJSON_IsRaw(member));
                cJSON_ArrayForEach(record, member)
                        check_shape(shape->members, record);
                shape++;
        }
        REQUIRE(!shape || !shape->key);
}

static void check_result(const struct guest_method *method, struct fields fields)
{
        AUTO_JSON cJSON *result = translate_result(method->result, fields);

        check_shape(method->result, result);
        if (method->observe) {
                method->observe(NULL, &(struct allowance){ .memory_bytes = GIB }, result);
                REQUIRE(!strpbrk(json_text(result, "text", "\r"), "\033\a\b\r\177"));
        }
        require_strict_json(result);
}

static void check_error(struct fields fields)
{
        struct error err;

        REQUIRE(frame_read_error(fields, &err) < 0);
        REQUIRE(memchr(err.message, '\0', sizeof(err.message)));
        REQUIRE(error_kind_from_name(error_kind_name(err.kind)) == err.kind);
}

/* In a block of their exact size, so that ASan sees a read past their end. */
static void check_fields(const struct guest_method *method, struct fields given)
{
        AUTO_FREE char *copy = malloc(given.size);
        struct fields fields = { memcpy(copy, given.data, given.size), given.size };

        check_bounds(fields);
        check_error(fields);
        check_result(method, fields);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
        struct input input = { (const char *)data, size };
        AUTO_BUFFER struct buffer name = input_part(&input);
        AUTO_BUFFER struct buffer in = { 0 };
        const struct method *method = method_find(name.data);
        struct frame frame;

        if (!method || !method->guest)
                return 0;
        check_fields(method->guest, (struct fields){ input.data, input.size });
        buffer_append(&in, input.data, input.size);
        while (frame_peek(&in, KIB, &frame) > 0) {
                REQUIRE(frame_size(&frame) <= in.size && frame.fields.size <= KIB);
                check_fields(method->guest, frame.fields);
                buffer_consume(&in, frame_size(&frame));
        }
        return 0;
}
