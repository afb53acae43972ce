#include "agent/rows.h"

#include <inttypes.h>
#include <libgen.h>

#include "agent/bounds.h"
#include "agent/text.h"

char *row_id(const cJSON *json)
{
        const char *text = json_text(json, "id", "");
        int64_t number = json_integer(json, "id", INT64_MAX);
        AUTO_BUFFER struct buffer id = { 0 };

        if (*text)
                return strdup(text);
        if (number > LIMIT_JSON_INTEGER || number < -LIMIT_JSON_INTEGER || (double)number != json_number(json, "id", 0))
                return NULL;
        buffer_printf(&id, "%" PRId64, number);
        return buffer_take(&id);
}

/* Data sets fill a column that a row does not use with null or with empty text. */
static const char *optional_text(const cJSON *json, const char *key, const char *fallback)
{
        const char *text = json_text(json, key, "");
        return *text ? text : fallback;
}

static int check_types(const cJSON *json, struct error *err)
{
        static const char *const texts[] = { "problem_statement", "image", "profile", "input_dir", "setup" };

        for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
                if (json_get(json, texts[i]) && !cJSON_IsString(json_get(json, texts[i])))
                        return error_set(err, ERR_INVALID_PARAMS, "%s must be text", texts[i]);
        if (!*skip_space(json_text(json, "problem_statement", "")))
                return error_set(err, ERR_INVALID_PARAMS, "the row has no problem_statement");
        return 0;
}

static int read_snapshot_lifetime(struct row *row, bool sandboxed, struct error *err)
{
        if (!json_get(row->json, "snapshot_s"))
                return 0;
        if (!sandboxed)
                return error_set(err, ERR_INVALID_PARAMS, "--mode llm has no sandbox for snapshot_s to save");
        row->snapshot_s = json_number(row->json, "snapshot_s", 0);
        if (row->snapshot_s < 1 || row->snapshot_s > LIMIT_TIMEOUT_S)
                return error_set(err, ERR_INVALID_PARAMS, "snapshot_s must be a number from 1 to %" PRId64,
                                 LIMIT_TIMEOUT_S);
        return 0;
}

/* They may come as JSON inside a string, as a table's column must hold them. */
static int decode_input_files(cJSON *json, struct error *err)
{
        const char *text = json_text(json, "input_files", NULL);
        if (!text)
                return 0;
        cJSON *files = *skip_space(text) ? reply_parse(text, strlen(text), err) : cJSON_CreateNull();
        if (!files) {
                error_prefix(err, "input_files");
                return -EINVAL;
        }
        json_set(json, "input_files", files);
        return 0;
}

static void resolve_input_dir(cJSON *json, const char *tasks_path)
{
        const char *folder = optional_text(json, "input_dir", NULL);
        AUTO_FREE char *copy = strdup(tasks_path);
        AUTO_BUFFER struct buffer path = { 0 };

        if (!folder || *folder == '/')
                return;
        buffer_printf(&path, "%s/%s", dirname(copy), folder);
        json_set_text(json, "input_dir", buffer_text(&path));
}

static int read_row(struct row *row, const char *line, const struct options *options, const cJSON *prompts,
                    struct error *err)
{
        if (line[0] != '{' || !*skip_space(line + 1))
                return error_set(err, ERR_PARSE,
                                 "expected JSON Lines: one whole object on each line, and nothing else");
        cJSON *json = row->json = reply_parse(line, strlen(line), err);
        if (!json || check_types(json, err) < 0 || decode_input_files(json, err) < 0 ||
            read_snapshot_lifetime(row, prompts, err) < 0)
                return -EINVAL;
        row->id = row_id(json);
        if (!row->id)
                return error_set(err, ERR_INVALID_PARAMS, "the row needs an id, as text or a whole number");
        resolve_input_dir(json, options->tasks);

        const cJSON *files = json_get(json, "input_files");
        row->task = (struct task){
                .problem = json_text(json, "problem_statement", ""),
                .image = optional_text(json, "image", options->image),
                .profile = optional_text(json, "profile", options->profile),
                .host_input_dir = optional_text(json, "input_dir", NULL),
                .input_files = files,
                .setup = optional_text(json, "setup", NULL),
                .layout = layout_from(prompts, json_last(files) ? DEFAULT_DOCUMENTS_DIR : DEFAULT_INPUT_DIR),
        };
        if (!prompts && row->task.host_input_dir)
                return error_set(err, ERR_INVALID_PARAMS,
                                 "--mode llm cannot show a model an input_dir; use input_files");
        return task_check(&row->task, options, err);
}

static int compare_rows(const void *left, const void *right)
{
        return strcmp((*(struct row *const *)left)->id, (*(struct row *const *)right)->id);
}

static int index_rows(struct rows *rows, const char *path, struct error *err)
{
        rows->by_id = calloc(rows->count, sizeof(struct row *));
        if (!rows->by_id)
                return error_errno(err, ENOMEM, "read %s", path);
        for (size_t i = 0; i < rows->count; i++)
                rows->by_id[i] = &rows->items[i];
        qsort(rows->by_id, rows->count, sizeof(struct row *), compare_rows);

        for (size_t i = 1; i < rows->count; i++) {
                const struct row *one = rows->by_id[i - 1];
                const struct row *other = rows->by_id[i];
                if (strcmp(one->id, other->id) == 0)
                        return error_set(err, ERR_INVALID_PARAMS, "%s:%zu: line %zu has the id '%s' too", path,
                                         MAX(one->line, other->line), MIN(one->line, other->line), one->id);
        }
        return 0;
}

static struct row *add_row(struct rows *rows)
{
        bool full = powerof2(rows->count);
        if (full) {
                struct row *items = reallocarray(rows->items, MAX(2 * rows->count, 1), sizeof(*items));
                if (!items)
                        return NULL;
                rows->items = items;
        }
        rows->items[rows->count] = (struct row){ 0 };
        return &rows->items[rows->count++];
}

int rows_load(struct rows *rows, const struct options *options, const cJSON *prompts, struct error *err)
{
        AUTO_BUFFER struct buffer text = { 0 };
        if (text_load(options->tasks, AGENT_DOCUMENT_BYTES, &text, err) < 0)
                return -EINVAL;

        char *rest = text.data;
        for (size_t number = 1; rest; number++) {
                const char *line = strsep(&rest, "\n");
                if (!*skip_space(line))
                        continue;
                int64_t position = (int64_t)rows->count;
                struct row *row = add_row(rows);
                if (!row)
                        return error_errno(err, ENOMEM, "read %s", options->tasks);
                row->line = number;
                row->wanted = position >= options->start_id && position < options->end_id;
                if (read_row(row, skip_space(line), options, prompts, err) < 0) {
                        error_prefix(err, "%s:%zu", options->tasks, number);
                        return -EINVAL;
                }
        }
        if (rows->count == 0)
                return error_set(err, ERR_INVALID_PARAMS, "%s holds no tasks", options->tasks);
        return index_rows(rows, options->tasks, err);
}

void rows_free(struct rows *rows)
{
        for (size_t i = 0; i < rows->count; i++) {
                cJSON_Delete(rows->items[i].json);
                free(rows->items[i].id);
        }
        free(rows->items);
        free(rows->by_id);
        *rows = (struct rows){ 0 };
}

struct row *rows_find(const struct rows *rows, const char *id)
{
        const struct row *key = &(struct row){ .id = (char *)id };
        struct row **found = bsearch(&key, rows->by_id, rows->count, sizeof(struct row *), compare_rows);
        return found ? *found : NULL;
}
