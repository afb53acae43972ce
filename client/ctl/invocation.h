/* One use of sbxctl: the parsed command line, and the connection that it opens when first needed. */
#pragma once

#include "ctl/command.h"
#include "ctl/standalone.h"
#include "ctl/table.h"
#include "lib/sbx.h"

struct setting {
        const struct flag *flag; /* NULL ends the list */
        const char *value;       /* "" for a flag that takes none */
};

struct invocation {
        const struct command *command; /* NULL if none was named */
        const char *group;             /* named without a verb */
        struct setting *settings;      /* in the order given */
        size_t setting_count;
        char **operands; /* ended by NULL */
        int operand_count;
        struct sbx *sbx;
        struct standalone standalone;
};

/* Call invocation_free() whether or not this succeeds. `command` is set as soon as it is known. */
int invocation_parse(struct invocation *invocation, int argc, char **argv, struct error *err);

/* Closes the connection, which ends an unnamed sandbox, and stops a private daemon. */
void invocation_free(struct invocation *invocation);

/* The last value given, or NULL. */
const char *flag_value(const struct invocation *invocation, const char *name);
bool flag_given(const struct invocation *invocation, const char *name);
bool setting_is(const struct setting *setting, const char *name);

/* Sets `invocation->sbx`, unless it is set. */
int invocation_connect(struct invocation *invocation, struct error *err);

/* sbx_call(), connecting first. */
cJSON *invocation_call(struct invocation *invocation, const char *method, cJSON *params, struct error *err);

/* Prints the result's array `key`: as a table, as JSON, or with --quiet as its first column alone. */
void invocation_print_list(const struct invocation *invocation, const cJSON *result, const char *key,
                           const struct column *columns);

/* The same, of what a call returns. */
int invocation_list(struct invocation *invocation, const char *method, cJSON *params, const char *key,
                    const struct column *columns, struct error *err);

/* Calls, and prints the result's fields. */
int invocation_show(struct invocation *invocation, const char *method, cJSON *params, struct error *err);

typedef int operand_action(struct invocation *invocation, const char *operand, const void *context, struct error *err);

/*
 * Acts on each operand, and prints those that worked, under `heading` in JSON. One failure does not stop the rest. With
 * --force, what does not exist is no failure. Returns the exit status.
 */
int invocation_for_each(struct invocation *invocation, operand_action *act, const void *context, const char *heading);

/* The same, calling `method` with the operand as its parameter `key`. */
int invocation_call_each(struct invocation *invocation, const char *method, const char *key, const char *heading,
                         struct error *err);
