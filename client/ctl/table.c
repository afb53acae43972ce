#include "ctl/table.h"

#include <locale.h>
#include <pwd.h>
#include <string.h>
#include <time.h>
#include <wchar.h>

#include "base/io.h"
#include "base/utf8.h"
#include "ctl/output.h"
#include "ctl/units.h"

enum {
        COLUMN_GAP = 3,
        CELL_COLUMNS_MAX = 72,
        FIELD_NAME_COLUMNS = 22,
};

static bool ends_with(const char *text, const char *end)
{
        size_t size = strlen(text);
        return size >= strlen(end) && strcmp(text + size - strlen(end), end) == 0;
}

static void append_age(struct buffer *out, double date)
{
        int64_t age = MAX(time(NULL) - (int64_t)date, 0);
        const int64_t minute = 60;
        const int64_t hour = 60 * minute;
        const int64_t day = 24 * hour;
        int64_t unit = age >= day ? day : age >= hour ? hour : age >= minute ? minute : 1;

        buffer_printf(out, "%s ago", age == 0 ? "0s" : format_duration((double)(age - age % unit)).text);
}

static void append_number(struct buffer *out, const char *key, double value)
{
        const struct passwd *user = strcmp(key, "owner") == 0 ? getpwuid((uid_t)value) : NULL;

        if (user)
                buffer_append_text(out, user->pw_name);
        else if (ends_with(key, "_bytes"))
                buffer_append_text(out, format_size(value).text);
        else if (ends_with(key, "_s") && value > 0)
                buffer_append_text(out, format_duration(value).text);
        else if (strcmp(key, "created") == 0 || strcmp(key, "used") == 0)
                append_age(out, value);
        else
                buffer_printf(out, "%.15g", value);
}

/* Appends the value, escaped. */
static void append_value(struct buffer *out, const char *key, const cJSON *value)
{
        if (value && cJSON_IsNumber(value))
                append_number(out, key, value->valuedouble);
        else if (value && cJSON_IsString(value))
                utf8_append_escaped(out, value->valuestring, strlen(value->valuestring), false);
        else if (cJSON_IsBool(value))
                buffer_append_text(out, cJSON_IsTrue(value) ? "yes" : "no");
        else
                buffer_append_text(out, "-");
}

/* Cuts a cell that would push the others off the screen, and returns the columns that it fills. */
static size_t fit_cell(struct buffer *cell)
{
        size_t columns = 0;

        for (size_t at = 0; at < cell->size;) {
                uint32_t code = 0;
                if (columns >= CELL_COLUMNS_MAX) {
                        buffer_truncate(cell, at);
                        buffer_append_text(cell, "...");
                        return columns + strlen("...");
                }
                size_t length = utf8_decode(cell->data + at, cell->size - at, &code);
                int width = wcwidth((wchar_t)code);
                at += MAX(length, 1);
                columns += width < 0 ? 1 : width;
        }
        return columns;
}

/* Fills `cell`, with the heading if `row` is NULL, and returns its width. */
static size_t render_cell(struct buffer *cell, const struct column *column, const cJSON *row)
{
        const size_t short_digest = strlen("sha256:") + 12;

        if (!row)
                buffer_append_text(cell, column->heading);
        else
                append_value(cell, column->key,
                             json_get(column->within ? json_get(row, column->within) : row, column->key));
        if (strcmp(column->key, "digest") == 0)
                buffer_truncate(cell, short_digest);
        return fit_cell(cell);
}

static enum colour cell_colour(const struct column *column, const cJSON *row, const char *text)
{
        if (!row)
                return COLOUR_BOLD;
        if (strcmp(column->key, "state") != 0)
                return COLOUR_NONE;
        return strcmp(text, "running") == 0 ? COLOUR_GREEN : COLOUR_YELLOW;
}

static void measure_row(const struct column *columns, const cJSON *row, size_t *widths)
{
        for (size_t i = 0; columns[i].heading; i++) {
                AUTO_BUFFER struct buffer cell = { 0 };
                size_t width = render_cell(&cell, &columns[i], row);
                widths[i] = MAX(widths[i], width);
        }
}

static void print_row(const struct column *columns, const cJSON *row, const size_t *widths)
{
        for (size_t i = 0; columns[i].heading; i++) {
                AUTO_BUFFER struct buffer cell = { 0 };
                size_t width = render_cell(&cell, &columns[i], row);
                print_coloured(stdout, cell_colour(&columns[i], row, buffer_text(&cell)), buffer_text(&cell));
                if (columns[i + 1].heading)
                        printf("%*s", (int)(MAX(widths[i], width) - width + COLUMN_GAP), "");
        }
        putchar('\n');
}

void table_print(const struct column *columns, const cJSON *rows)
{
        size_t widths[COLUMNS_MAX] = { 0 };
        const cJSON *row;

        /* For wcwidth(). The text is UTF-8 whatever the user's locale is. */
        setlocale(LC_CTYPE, "C.UTF-8");
        measure_row(columns, NULL, widths);
        cJSON_ArrayForEach(row, rows)
                measure_row(columns, row, widths);
        print_row(columns, NULL, widths);
        cJSON_ArrayForEach(row, rows)
                print_row(columns, row, widths);
}

void table_print_column(const struct column *column, const cJSON *rows)
{
        const cJSON *row;
        cJSON_ArrayForEach(row, rows) {
                AUTO_BUFFER struct buffer cell = { 0 };
                append_value(&cell, column->key, json_get(row, column->key));
                puts(buffer_text(&cell));
        }
}

static void print_field(const char *path, const cJSON *value)
{
        const cJSON *member;
        int index = 0;

        if (!value->child) {
                AUTO_BUFFER struct buffer text = { 0 };
                append_value(&text, value->string ? value->string : "", value);
                print_coloured(stdout, COLOUR_BOLD, path);
                printf("%*s %s\n", MAX(FIELD_NAME_COLUMNS - (int)strlen(path), 0), "", buffer_text(&text));
        }
        cJSON_ArrayForEach(member, value) {
                AUTO_BUFFER struct buffer longer = { 0 };
                if (member->string)
                        buffer_printf(&longer, "%s%s%s", path, *path ? "." : "", member->string);
                else
                        buffer_printf(&longer, "%s[%d]", path, index++);
                print_field(buffer_text(&longer), member);
        }
}

void table_print_fields(const cJSON *object)
{
        print_field("", object);
}
