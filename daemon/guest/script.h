/* The bash code that sbx-init gives a shell. `number` names the shell's files in the scratch folder. */
#pragma once

#include "base/buffer.h"

/* What the loop reads from its bell, a byte at a time. Two bytes, since a shell that is being killed may still take
 * one. */
#define BELL_COMMAND "c\n"
#define BELL_SETUP "s\n"

/* A report is this, a status, a space, the working folder and a NUL. */
#define REPORT_START "exit "

void script_write_loop(struct buffer *out, unsigned number);

/* Exports sbx-init's environment. False if bash has no syntax for one of the names. */
bool script_write_environment(struct buffer *out);

/* Exports "NAME=value" as `declare -px` would, if bash has syntax for the name. */
void script_write_declaration(struct buffer *out, const char *variable);

/* Replaces the environment that a shell started with by the saved exports, in the folder `cwd`. */
void script_write_restore(struct buffer *out, unsigned number, const char *cwd);
