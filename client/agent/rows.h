/* A batch's tasks, read and checked whole before any is begun. */
#pragma once

#include "agent/task.h"

struct row {
        cJSON *json;
        char *id; /* as text, though the row may give a number */
        size_t line;
        struct task task;
        double snapshot_s; /* how long a snapshot of the finished sandbox lasts; 0 for none */
        bool wanted;       /* selected, and without a result */
};

struct rows {
        struct row *items; /* in the file's order */
        struct row **by_id;
        size_t count;
};

#define AUTO_ROWS CLEANUP(rows_free)

/* `prompts` is NULL for a batch without sandboxes. */
int rows_load(struct rows *rows, const struct options *options, const cJSON *prompts, struct error *err);
void rows_free(struct rows *rows);

struct row *rows_find(const struct rows *rows, const char *id);

/* The member `id` as text, for free(), or NULL if it is neither text nor a whole number. */
char *row_id(const cJSON *json);
