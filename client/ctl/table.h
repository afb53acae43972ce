/* Results for people. A value's key says how it reads: *_bytes is a size, *_s a time, `created` or `used` a date. */
#pragma once

#include "base/json.h"

enum {
        COLUMNS_MAX = 16
};

struct column {
        const char *heading; /* NULL ends a table */
        const char *key;
        const char *within; /* the member of the row that holds `key`, or NULL for the row itself */
};

/* Prints an array of objects in aligned columns. */
void table_print(const struct column *columns, const cJSON *rows);

/* Prints one column's values whole, with no heading. */
void table_print_column(const struct column *column, const cJSON *rows);

/* Prints every value in an object beside its path. */
void table_print_fields(const cJSON *object);
