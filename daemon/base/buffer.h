/*
 * Growable bytes, consumed from the front. A zeroed struct is an empty buffer. After a failed allocation, appends do
 * nothing and `failed` stays set, so that a run of appends needs one check.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/cleanup.h"

struct buffer {
        char *data; /* the first byte not yet consumed; data[size] is NUL; NULL until something is added */
        size_t size;
        size_t consumed;
        size_t capacity;
        bool failed;
};

#define AUTO_BUFFER CLEANUP(buffer_free)

void buffer_free(struct buffer *buffer);

/* Returns room for `size` more bytes, or NULL. buffer_commit() then adds those that were written. */
char *buffer_reserve(struct buffer *buffer, size_t size);
void buffer_commit(struct buffer *buffer, size_t size);

void buffer_append(struct buffer *buffer, const void *data, size_t size);
void buffer_append_text(struct buffer *buffer, const char *text);
void buffer_append_integer(struct buffer *buffer, int64_t value);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);

void buffer_consume(struct buffer *buffer, size_t size);
void buffer_truncate(struct buffer *buffer, size_t size);

/* The contents as a string, never NULL. */
const char *buffer_text(const struct buffer *buffer);

/* Empties the buffer and returns its contents for free(), or NULL if an allocation has failed. */
char *buffer_take(struct buffer *buffer);
