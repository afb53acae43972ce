/* What the libFuzzer targets share. docs/development.md says how to run them. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/json.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

_Noreturn void invariant_broken(const char *file, int line, const char *condition);
#define REQUIRE(condition) ((condition) ? (void)0 : invariant_broken(__FILE__, __LINE__, #condition))

/* What is left of an input. */
struct input {
        const char *data;
        size_t size;
};

/* 0 once the input has ended. */
uint8_t input_byte(struct input *input);

/* A copy of all up to the next line that is just "%%", or to the end. Its data is never NULL. */
struct buffer input_part(struct input *input);

bool same_bytes(const struct buffer *one, const struct buffer *other);

/* Requires that a strict reader takes the value as it is printed. */
void require_strict_json(const cJSON *json);

/* Makes a folder in memory, which lasts until the process exits, and returns its path. */
const char *make_scratch_folder(void);
