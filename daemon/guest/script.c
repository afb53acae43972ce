/*
 * The loop runs in the shell that the model types into, so it must survive whatever is done to that shell.
 *
 * - It holds no descriptor. Between commands even 0, 1 and 2 are closed, so bash saves no copies for `exec 10>f` to
 *   meet, redirections end with their call, and whatever `set -x` or a trap prints about the loop goes nowhere. Each
 *   step opens its own file, after any DEBUG trap has run.
 * - It is parsed once, before any alias exists, and is one line, so that line numbers in messages are the command's.
 * - It reports at its top, where `continue N` lands too. After `break N` it is read again. It is an `until` loop,
 *   since under `set -n` every test succeeds.
 * - It reads with mapfile, which ignores IFS and TMOUT, into an array, which `set -a` cannot pass to a child.
 * - When a step fails all the same (`set -r`, `ulimit -n 0`), the shell exits and sbx-init starts another.
 */
#include "guest/script.h"

#include <string.h>

#include "wire/guest.h"

/* The array __sbx holds a status and a command. A backquote is the start of the shell's file names. */
/* clang-format off */

/*
 * Only the first reading finds stdin open. It is copied as an output, since a copy as an input shares the script's
 * buffer, which bash 4.4 frees twice. The first `trap` costs a hundred system calls, so it is done ahead.
 */
#define START \
        "((1)) 3>&0 && __sbx[99]=1 BASH_ARGV0=bash && \\trap -p DEBUG; " \
        "\\exec <&- >&- 2>&-; \\builtin shopt -s expand_aliases"

/* Without `exit`, an unset variable is fatal too. */
#define QUIT "{ \\builtin exit \"$__sbx\"; ${__sbx[9]?}; }"

/* False in a new shell, which alone has that item. Whoever reads the status drops the 256. */
#define TAKE_STATUS "((__sbx = ${__sbx[99]-0} ? 0 : 256 + $?))"

/* These last for one call. They end before its status is sent, or a trace would reach the next call's output. */
#define RESET_OPTIONS "\\builtin set +euxvt +o pipefail"

/* `%n` sets the 1, which proves that the real printf ran. The first NUL ends whatever another has printed. */
#define SEND_STATUS \
        RESET_OPTIONS " && " \
        "\\builtin printf '\\0%n" REPORT_START "%d %s\\0' __sbx \"$__sbx\" \"${DIRSTACK-$PWD}\" >|`report && " \
        "((__sbx == 1))"

/* For when a function or `enable -n` has hidden the builtins. */
#define REPAIR "\\unset -f builtin; \\enable builtin; \\builtin enable printf set"

/* By way of descriptor 0, which a DEBUG trap does not print to. */
#define SEND_EXPORTS \
        "{ \\builtin declare -px >&0 && \\builtin declare -f >&0 && \\builtin printf '\\0' >&0; } 0>|`variables"

/* The status goes first, so that the call's result is on its way during the rest. */
#define REPORT \
        "if " TAKE_STATUS "; then " SEND_STATUS " || { " REPAIR "; " SEND_STATUS "; } && " \
        "{ \\builtin enable declare mapfile eval; " SEND_EXPORTS "; }; else " RESET_OPTIONS "; fi"

/* The command's file starts with a line that holds the status of the call before. The other lines are joined. */
#define RECEIVE \
        "while \\builtin mapfile -n 1 __sbx <`bell && [[ $__sbx == s* ]]; do \\builtin source `setup; done && " \
        "\\builtin mapfile __sbx <`command && { ((${#__sbx[@]} < 3)) || " \
        "{ \\builtin printf -v '__sbx[1]' %s \"${__sbx[@]:1}\" && __sbx=(\"$__sbx\" \"${__sbx[1]}\"); }; }"

/* Parsing anything makes bash tell of jobs that were killed since the last call, while nobody hears it. */
#define FLUSH_NOTICES "[[ ! $! ]] || \\builtin eval ' '"

#define RESTORE_STATUS \
        "((!__sbx)) || { function __sbx { \\builtin unset -f __sbx; \\builtin return $((__sbx)); }; \\__sbx && ((1)); }"

/* The second word is empty, and clears the command. `&&` keeps `set -e` and ERR traps off eval itself. */
#define EVAL "\\builtin eval -- \"${__sbx[1]}\" ${__sbx:__sbx[1]=0:0}"
#define REDIRECTED " </dev/null >|`out 2>|`err && ((1))"

/*
 * When `set -e` ends the shell, a group's redirections still hold for the EXIT trap, and a simple command's do not. But
 * a DEBUG trap would be heard on the eval inside a group. If there is one, `trap -p` fails, with nowhere to print it.
 */
#define RUN \
        "if \\builtin trap -p DEBUG; then " RESTORE_STATUS "; { " EVAL "; }" REDIRECTED "; " \
        "else " RESTORE_STATUS "; " EVAL REDIRECTED "; fi"

static const char loop[] =
        START "; "
        "until ! { " REPORT " && " RECEIVE " || " QUIT "; }; "
        "do " FLUSH_NOTICES "; " RUN "; done; "
        "\\builtin eval -- \"$(<`loop)\"\n";

/* clang-format on */

void script_write_loop(struct buffer *out, unsigned number)
{
        for (const char *rest = loop; *rest;) {
                size_t size = strcspn(rest, "`");
                buffer_append(out, rest, size);
                rest += size;
                if (*rest) {
                        buffer_printf(out, GUEST_SCRATCH "/%u.", number);
                        rest++;
                }
        }
}

static void write_quoted(struct buffer *out, const char *text)
{
        buffer_append_text(out, "'");
        for (const char *quote; (quote = strchr(text, '\'')); text = quote + 1) {
                buffer_append(out, text, quote - text);
                buffer_append_text(out, "'\\''");
        }
        buffer_append_text(out, text);
        buffer_append_text(out, "'\n");
}

/* The size of the name in "NAME=value", or 0 if it is not one that bash accepts. */
static int name_size(const char *variable)
{
        size_t size = strspn(variable, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_0123456789");
        return variable[size] == '=' && (*variable < '0' || *variable > '9') ? (int)size : 0;
}

bool script_write_environment(struct buffer *out)
{
        for (char **variable = environ; *variable; variable++) {
                if (name_size(*variable) == 0)
                        return false;
                buffer_append_text(out, "export ");
                write_quoted(out, *variable);
        }
        return true;
}

void script_write_declaration(struct buffer *out, const char *variable)
{
        int size = name_size(variable);
        if (size == 0)
                return;
        buffer_printf(out, "declare -x %.*s=", size, variable);
        write_quoted(out, variable + size + 1);
}

/* A function with an extended pattern in it can be parsed only under extglob. */
void script_write_restore(struct buffer *out, unsigned number, const char *cwd)
{
        buffer_append_text(out, "builtin cd -- ");
        write_quoted(out, cwd);
        for (char **variable = environ; *variable; variable++)
                if (name_size(*variable) > 0)
                        buffer_printf(out, "builtin unset -v %.*s\n", name_size(*variable), *variable);
        buffer_printf(out,
                      "builtin shopt -s extglob\nbuiltin source " GUEST_SCRATCH "/%u.exports\n"
                      "builtin shopt -u extglob\nbuiltin printf -v PWD %%s ",
                      number);
        write_quoted(out, cwd);
}
