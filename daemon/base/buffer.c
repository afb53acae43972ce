#include "base/buffer.h"

#include <stdarg.h>
#include <stdint.h>
#include <string.h>

enum {
        FIRST_CAPACITY = 256
};

static char *allocation(const struct buffer *buffer)
{
        return buffer->data ? buffer->data - buffer->consumed : NULL;
}

static void move_to_front(struct buffer *buffer)
{
        if (buffer->consumed == 0)
                return;
        buffer->data = memmove(allocation(buffer), buffer->data, buffer->size + 1);
        buffer->consumed = 0;
}

void buffer_free(struct buffer *buffer)
{
        free(allocation(buffer));
        *buffer = (struct buffer){ 0 };
}

char *buffer_reserve(struct buffer *buffer, size_t size)
{
        if (size > SIZE_MAX / 4)
                buffer->failed = true;
        if (buffer->failed)
                return NULL;

        size_t needed = buffer->size + size + 1;
        if (buffer->data && buffer->consumed + needed <= buffer->capacity)
                return buffer->data + buffer->size;

        /* Moving alone pays only when it frees as much as it copies; otherwise appends would be quadratic. */
        bool moving_is_enough = buffer->data && needed <= buffer->capacity && buffer->consumed >= buffer->size;
        move_to_front(buffer);
        if (!moving_is_enough) {
                size_t capacity = MAX(MAX(needed, FIRST_CAPACITY), buffer->capacity + buffer->capacity / 2);
                char *data = realloc(buffer->data, capacity);
                if (!data) {
                        buffer->failed = true;
                        return NULL;
                }
                data[buffer->size] = '\0';
                buffer->data = data;
                buffer->capacity = capacity;
        }
        return buffer->data + buffer->size;
}

void buffer_commit(struct buffer *buffer, size_t size)
{
        buffer->size += size;
        buffer->data[buffer->size] = '\0';
}

void buffer_append(struct buffer *buffer, const void *data, size_t size)
{
        char *room = size > 0 ? buffer_reserve(buffer, size) : NULL;
        if (!room)
                return;
        memcpy(room, data, size);
        buffer_commit(buffer, size);
}

void buffer_append_text(struct buffer *buffer, const char *text)
{
        buffer_append(buffer, text, strlen(text));
}

void buffer_append_integer(struct buffer *buffer, int64_t value)
{
        char digits[24];
        char *end = digits + sizeof(digits);
        char *first = end;
        for (uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value; rest > 0 || first == end; rest /= 10)
                *--first = (char)('0' + rest % 10);
        if (value < 0)
                *--first = '-';
        buffer_append(buffer, first, end - first);
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
        char *text;
        va_list arguments;
        va_start(arguments, format);
        int size = vasprintf(&text, format, arguments);
        va_end(arguments);
        if (size < 0) {
                buffer->failed = true;
                return;
        }
        buffer_append(buffer, text, size);
        free(text);
}

void buffer_consume(struct buffer *buffer, size_t size)
{
        size = MIN(size, buffer->size);
        if (size == 0)
                return;
        buffer->data += size;
        buffer->consumed += size;
        buffer->size -= size;
        if (buffer->size == 0)
                move_to_front(buffer);
}

void buffer_truncate(struct buffer *buffer, size_t size)
{
        if (size >= buffer->size)
                return;
        buffer->size = size;
        buffer->data[size] = '\0';
}

const char *buffer_text(const struct buffer *buffer)
{
        return buffer->data ? buffer->data : "";
}

char *buffer_take(struct buffer *buffer)
{
        char *text = NULL;
        if (buffer_reserve(buffer, 0)) {
                move_to_front(buffer);
                text = TAKE_PTR(buffer->data);
        }
        buffer_free(buffer);
        return text;
}
