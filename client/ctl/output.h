/* All that sbxctl says for itself. Text is escaped here, since any of it may quote a sandbox. */
#pragma once

#include "base/json.h"

enum colour {
        COLOUR_NONE = 0,
        COLOUR_BOLD = 1,
        COLOUR_RED = 31,
        COLOUR_GREEN = 32,
        COLOUR_YELLOW = 33,
};

/* A terminal that obeys escape sequences. */
bool is_capable_terminal(FILE *file);

/* Prints escaped text, in colour if the file is a terminal and NO_COLOR is not set. */
void print_coloured(FILE *file, enum colour colour, const char *text);

/* One line on stderr, after the program's name. */
void say(const char *format, ...) PRINTF_LIKE(1, 2);

/* Says the `message` of each object in the array. */
void say_messages(const cJSON *list);

/* One line on stdout. */
void print_line(const char *format, ...) PRINTF_LIKE(1, 2);

/* Indented on a terminal, else on one line. */
void print_json(const cJSON *json);
void print_json_indented(const cJSON *json);

/* Prints {"error": ...}, unless a result has been printed: stdout holds one JSON value. */
void print_json_error(const struct error *err);

/* Prints `text` from `column` on, folded at spaces, with later lines indented by `indent`. Keeps line feeds. */
void print_folded(FILE *file, size_t column, size_t indent, const char *text);
