/*
 * A command describes itself once. The parser, --help, the man page and shell completion all read that description, so
 * they cannot disagree. To add a command, define `command_NAME` in a file and add its row to COMMANDS.
 */
#pragma once

#include <limits.h>

#include "base/error.h"

/* In the order of --help. */
#define COMMANDS(ROW) \
        ROW(run) \
        ROW(create) \
        ROW(exec) \
        ROW(shell) \
        ROW(bash) \
        ROW(cp) \
        ROW(forward) \
        ROW(list) \
        ROW(inspect) \
        ROW(stats) \
        ROW(destroy) \
        ROW(prune) \
        ROW(pause) \
        ROW(resume) \
        ROW(fork) \
        ROW(rollback) \
        ROW(diff) \
        ROW(commit) \
        ROW(snapshot_create) \
        ROW(snapshot_list) \
        ROW(snapshot_remove) \
        ROW(cache_list) \
        ROW(cache_remove) \
        ROW(job_list) \
        ROW(job_stop) \
        ROW(logs) \
        ROW(mcp) \
        ROW(image_build) \
        ROW(image_pull) \
        ROW(image_import) \
        ROW(image_export) \
        ROW(image_digest) \
        ROW(image_list) \
        ROW(image_remove) \
        ROW(policy_list) \
        ROW(policy_show) \
        ROW(policy_check) \
        ROW(policy_suggest) \
        ROW(approvals) \
        ROW(approve) \
        ROW(deny) \
        ROW(audit) \
        ROW(doctor) \
        ROW(df) \
        ROW(drain) \
        ROW(info) \
        ROW(metrics) \
        ROW(version) \
        ROW(help) \
        ROW(manual) \
        ROW(complete)

enum exit_status {
        EXIT_USAGE = 2,
        EXIT_TIMED_OUT = 124,
        EXIT_OWN_FAULT = 125,
        EXIT_NO_SUCH_PROGRAM = 127,
        EXIT_SIGNAL_BASE = 128,
};

/* What shell completion offers for a value. */
enum value_kind {
        VALUE_FREE,
        VALUE_FILE,
        VALUE_SANDBOX,
        VALUE_IMAGE,
        VALUE_SNAPSHOT,
        VALUE_PROFILE,
        VALUE_RECIPE,
        VALUE_STORAGE,
        VALUE_COMMAND,
};

struct flag {
        const char *name; /* NULL ends a table */
        char letter;
        const char *value; /* its placeholder, or NULL if the flag takes none */
        const char *help;  /* NULL for a habit from Docker that is accepted and changes nothing */
        enum value_kind kind;
};

struct example {
        const char *line;
        const char *comment;
};

enum {
        ANY_NUMBER = INT_MAX,
        FLAG_TABLES_MAX = 6,
        FLAGS_MAX = 64,
        EXAMPLES_MAX = 6,
};

struct invocation;

struct command {
        const char *name;    /* one word, or a group's word and a verb */
        const char *aliases; /* separated by commas */
        const char *operands;
        int min_operands;
        int max_operands;
        enum value_kind first_kind;
        enum value_kind rest_kind;
        int program_at;      /* the operand, counted from 1, at which a program's own words start and options end */
        bool passes_status;  /* exits as the sandbox's command did, and so with 125 for a fault of its own */
        const char *summary; /* NULL hides the command */
        const char *description;
        const struct flag *flags[FLAG_TABLES_MAX];
        struct example examples[EXAMPLES_MAX];

        /* Returns the exit status, or a negative errno with `err` set. */
        int (*run)(struct invocation *invocation, struct error *err);
};

#define COMMAND_DECLARE(name) extern const struct command command_##name;
COMMANDS(COMMAND_DECLARE)

/* Ended by NULL. */
extern const struct command *const commands[];

/* Taken by every command, before or after its name. */
extern const struct flag common_flags[];

/* Finds the command that `words` start with, by name or alias, and counts the words of that name. NULL if none. */
const struct command *command_find(char *const *words, int *used);

/* Whether the command is `group` followed by a verb. */
bool command_is_in_group(const struct command *command, const char *group);
bool command_group_exists(const char *group);

/* Lists its own flags, then the common ones, and returns their number. `command` may be NULL. */
size_t command_flags(const struct command *command, const struct flag *flags[FLAGS_MAX]);
