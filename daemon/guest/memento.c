#include "guest/memento.h"

#include <string.h>
#include <sys/socket.h>

#include "base/limit.h"
#include "guest/bash.h"
#include "guest/script.h"

#define DECLARATION "declare -"
#define SH_DECLARATION "export "

/* Fields named as in GUEST_CONFIGURE, that hold only each variable's name. */
static struct buffer given;

static struct fields given_fields(void)
{
        return (struct fields){ given.data, given.size };
}

static void note_names(struct fields fields, const char *kind, const char *noted_kind)
{
        struct field variable;
        FIELDS_FOREACH(variable, fields, kind, FIELD_BYTES)
                frame_put_bytes(&given, noted_kind, variable.data, strcspn(variable.data, "="));
}

void memento_note(struct fields configuration)
{
        /* The network's variables belong to this sandbox's profile, and are kept back as secrets are. */
        note_names(configuration, "env", fields_number(configuration, "of_network", false) ? "secrets" : "env");
        note_names(configuration, "secrets", "secrets");
}

/* `text` starts with a variable's name. */
static bool is_given_as(const char *kind, const char *text)
{
        size_t size = strcspn(text, "=\n");
        struct field name;
        FIELDS_FOREACH(name, given_fields(), kind, FIELD_BYTES)
                if (name.size == size && memcmp(name.data, text, size) == 0)
                        return true;
        return false;
}

/* Older versions of bash leave line feeds as they are between quotes. */
static const char *skip_declaration(const char *text)
{
        char quote = '\0';
        bool escapes = true;

        for (char previous = '\0'; *text && (quote || *text != '\n'); previous = *text++) {
                if (*text == '\\' && escapes && text[1]) {
                        text++;
                } else if (*text == quote) {
                        quote = '\0';
                        escapes = true;
                } else if (!quote && (*text == '"' || *text == '\'')) {
                        quote = *text;
                        escapes = quote == '"' || previous == '$';
                }
        }
        return *text ? text + 1 : text;
}

static bool is_declaration(const char *text)
{
        return strncmp(text, DECLARATION, strlen(DECLARATION)) == 0 ||
               strncmp(text, SH_DECLARATION, strlen(SH_DECLARATION)) == 0;
}

static const char *declared_name(const char *declaration)
{
        if (declaration[0] == SH_DECLARATION[0])
                return declaration + strlen(SH_DECLARATION);
        const char *flags = declaration + strlen(DECLARATION);
        const char *space = flags + strcspn(flags, " ");
        return *space ? space + 1 : space;
}

/* Appends the variables of a shell's report that this sandbox may pass on or take over. Returns its functions. */
static const char *select_variables(const char *report, bool without_env, struct buffer *out)
{
        for (const char *next; is_declaration(report); report = next) {
                const char *name = declared_name(report);
                next = skip_declaration(report);
                if (!is_given_as("secrets", name) && !(without_env && is_given_as("env", name)))
                        buffer_append(out, report, next - report);
        }
        return report;
}

static int describe(struct request *request, struct buffer *result, struct error *err)
{
        const struct shell *shell = bash_main_shell();
        AUTO_BUFFER struct buffer report = { 0 };
        AUTO_BUFFER struct buffer script = { 0 };

        for (char **variable = environ; *variable; variable++)
                if (is_given_as("env", *variable) && !is_given_as("secrets", *variable))
                        frame_put_text(result, "env", *variable);
        if (shell && shell->exports.known) {
                int r = exports_read(&shell->exports, &report);
                if (r < 0)
                        return error_errno(err, r, "read the shell's variables");
                const char *functions = select_variables(buffer_text(&report), false, &script);
                buffer_append_text(&script, functions);
                frame_put_text(result, "cwd", shell->cwd);
                frame_put_text(result, "script", buffer_text(&script));
        }
        if (given.failed || script.failed || result->failed)
                return error_errno(err, ENOMEM, "report the shell's state");
        if (result->size <= LIMIT_SNAPSHOT_SHELL_BYTES)
                return 0;
        return error_set(err, ERR_LIMIT_EXCEEDED, "the shell's variables and functions take more than %d MiB",
                         (int)(LIMIT_SNAPSHOT_SHELL_BYTES / MIB));
}

/* sbxd has given the channel room for the whole frame. */
int memento_save(struct request *request, struct error *err)
{
        AUTO_BUFFER struct buffer out = { 0 };
        request_answer(request, describe, &out);
        send(request->outputs[0], out.data, out.size, MSG_DONTWAIT | MSG_NOSIGNAL);
        return 0;
}

static bool is_given(const char *text)
{
        return is_given_as("env", text) || is_given_as("secrets", text);
}

static void restore_shell(struct shell *shell, const char *cwd, const char *saved)
{
        struct buffer script = { 0 };
        const char *functions = select_variables(saved, true, &script);
        for (char **variable = environ; *variable; variable++)
                if (is_given(*variable))
                        script_write_declaration(&script, *variable);
        buffer_append_text(&script, functions);
        shell_adopt(shell, cwd, &script);
}

int memento_restore(struct request *request, struct error *err)
{
        const char *saved = fields_text(request->fields, "script", NULL);
        struct shell *shell = bash_main_shell();
        struct field variable;

        /* The shell goes first, since it may have changed or unset these variables. */
        if (saved && shell)
                restore_shell(shell, fields_text(request->fields, "cwd", GUEST_WORKDIR), saved);
        FIELDS_FOREACH(variable, request->fields, "env", FIELD_BYTES) {
                size_t size = strcspn(variable.data, "=");
                AUTO_FREE char *name = strndup(variable.data, size);
                if (name && variable.data[size] && !is_given(name) && setenv(name, variable.data + size + 1, 1) == 0)
                        frame_put_text(&given, "env", name);
        }
        if (!saved)
                bash_update_environment();
        return 0;
}
