#include "fuzz.h"

#include <fcntl.h>
#include <sanitizer/common_interface_defs.h>

#include "base/fs.h"
#include "base/io.h"

#define SEPARATOR "\n%%\n"

static char scratch_folder[] = "/dev/shm/sbx-fuzz-XXXXXX";

/* Through the sanitizer, whose reports are seen even when the target's stderr is closed. */
void invariant_broken(const char *file, int line, const char *condition)
{
        char message[1024];
        FORMAT(message, "SUMMARY: %s:%d requires %s", file, line, condition);
        __sanitizer_report_error_summary(message);
        abort();
}

static void skip(struct input *input, size_t size)
{
        size = MIN(size, input->size);
        *input = (struct input){ input->data + size, input->size - size };
}

uint8_t input_byte(struct input *input)
{
        uint8_t byte = input->size > 0 ? input->data[0] : 0;
        skip(input, 1);
        return byte;
}

struct buffer input_part(struct input *input)
{
        const char *end = memmem(input->data, input->size, SEPARATOR, strlen(SEPARATOR));
        struct buffer part = { 0 };

        buffer_append(&part, input->data, end ? (size_t)(end - input->data) : input->size);
        REQUIRE(buffer_reserve(&part, 0));
        skip(input, part.size + strlen(SEPARATOR));
        return part;
}

bool same_bytes(const struct buffer *one, const struct buffer *other)
{
        return one->size == other->size && memcmp(buffer_text(one), buffer_text(other), one->size) == 0;
}

void require_strict_json(const cJSON *json)
{
        struct json_scan scan = { .max_depth = CJSON_NESTING_LIMIT, .max_values = SIZE_MAX };
        AUTO_BUFFER struct buffer text = { 0 };
        struct error err;

        json_print(&text, json);
        AUTO_JSON cJSON *again = json_parse_within(&scan, buffer_text(&text), text.size, &err);
        REQUIRE(again);
        REQUIRE(!strchr(text.data, '\n'));
}

static void remove_scratch_folder(void)
{
        remove_tree_at(AT_FDCWD, scratch_folder);
}

const char *make_scratch_folder(void)
{
        REQUIRE(mkdtemp(scratch_folder));
        atexit(remove_scratch_folder);
        return scratch_folder;
}
