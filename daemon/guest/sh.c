/*
 * The loop of script.c in POSIX sh, over the same files. It withstands less: what breaks it ends the shell, and the
 * next one starts from the last folder and exports. sh cannot list functions, so they end with it.
 */
#include "guest/sh.h"

#include "guest/script.h"
#include "wire/guest.h"

/* clang-format off */

#define FILE_OF(kind) "\"$__sbx_files\"" kind

/* What sbx-init sends to set a shell up is bash, and these two make do for it. */
#define SET_UP \
        "builtin() { case $1 in cd | unset) command \"$@\";; source) command . \"$2\";; esac; }; " \
        "declare() { shift; command export \"$@\"; }; " \
        "command . " FILE_OF("setup") "; unset -f builtin declare"

#define REPORT \
        "command printf '" REPORT_START "%d %s\\0' \"$__sbx_status\" \"$PWD\" >|" FILE_OF("report") " && " \
        "{ export -p; command printf '\\0'; } >|" FILE_OF("variables")

/* With builtins alone, so that it needs no free process. */
#define RECEIVE \
        "while IFS= command read -r __sbx_line <" FILE_OF("bell") " || exit; command [ \"$__sbx_line\" = s ]; " \
        "do " SET_UP "; done; __sbx_text=; " \
        "{ IFS= command read -r __sbx_status; " \
        "while IFS= command read -r __sbx_line; do __sbx_text=$__sbx_text$__sbx_line'\n'; done; " \
        "__sbx_text=$__sbx_text$__sbx_line; } <" FILE_OF("command") " || exit"

#define NOTICE \
        "command [ \"$__sbx_used\" ] || command echo 'sbx: this image has no bash, so commands run in " SH_PATH "' >&2; " \
        "__sbx_used=1"

/* `command` keeps a syntax error from ending the shell, and `for` takes a stray `break`. */
#define RUN \
        "{ " NOTICE "; for __sbx_line in 1; do __sbx_return \"$__sbx_status\"; command eval \"$__sbx_text\"; done; } " \
        "</dev/null >|" FILE_OF("out") " 2>|" FILE_OF("err")

static const char loop[] =
        "__sbx_used=; __sbx_return() { return \"$1\"; }; "
        "while __sbx_status=$?; set +aeuxv; command set +o pipefail; "
        "command [ -z \"$__sbx_used\" ] || { " REPORT "; } || exit; "
        "do " RECEIVE "; " RUN "; done\n";

/* clang-format on */

void sh_write_loop(struct buffer *out, unsigned number)
{
        buffer_printf(out, "readonly __sbx_files=" GUEST_SCRATCH "/%u.; %s", number, loop);
}
