/*
 * A file's bytes, and after a separator a run of commands. Each is a letter, a byte for a line's number, a text, a
 * separator, a second text and a separator. The file is checked after each, against a naive reading of docs/tools.md.
 */
#include <fcntl.h>

#include "base/io.h"
#include "base/limit.h"
#include "fuzz.h"
#include "guest/editor.h"
#include "guest/history.h"
#include "guest/worker.h"

enum {
        COMMANDS = 8
};

struct step {
        int line;
        struct buffer text;
        struct buffer new_text;
        struct buffer before;
        struct buffer after;
        bool ok;
        const char *shown;
};

static char path[PATH_MAX];
static struct buffer reply;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
        FORMAT(path, "%s/file", make_scratch_folder());
        return history_init();
}

void request_run(struct request *request, call_task *task)
{
        struct error err;
        buffer_truncate(&reply, 0);
        REQUIRE(task(request, &reply, &err) == 0);
}

int worker_start_or_run(struct request *request, call_task *task, struct error *err)
{
        request_run(request, task);
        return 0;
}

static void run(const char *command, struct step *step)
{
        AUTO_BUFFER struct buffer fields = { 0 };
        struct error err;

        frame_put_text(&fields, "command", command);
        frame_put_text(&fields, "path", path);
        frame_put_text(&fields, "file_text", step->text.data);
        frame_put_text(&fields, "old_str", step->text.data);
        frame_put_text(&fields, "new_str", step->new_text.data);
        frame_put_number(&fields, "insert_line", step->line);
        frame_put_number(&fields, "view_range", step->line);
        frame_put_number(&fields, "view_range", -1);

        REQUIRE(read_file_at(AT_FDCWD, path, MIB, &step->before) == 0);
        REQUIRE(editor_run(&(struct request){ .fields = { fields.data, fields.size } }, &err) == 0);
        REQUIRE(read_file_at(AT_FDCWD, path, MIB, &step->after) == 0);
        step->ok = fields_number((struct fields){ reply.data, reply.size }, "ok", 0);
        step->shown = fields_text((struct fields){ reply.data, reply.size }, "text", "");
        REQUIRE(strlen(step->shown) <= LIMIT_VIEW_BYTES);
        REQUIRE(step->ok || (same_bytes(&step->before, &step->after) && strncmp(step->shown, "Error: ", 7) == 0));
}

/* Requires that only `size` bytes at `offset` have changed, into `text` with some line endings. */
static void check_change(const struct step *step, size_t offset, size_t size, const char *text)
{
        const struct buffer *before = &step->before;
        const struct buffer *after = &step->after;
        size_t tail = before->size - offset - size;

        REQUIRE(after->size >= offset + tail && memcmp(after->data, before->data, offset) == 0);
        REQUIRE(memcmp(after->data + after->size - tail, before->data + offset + size, tail) == 0);
        bool had_return = memchr(before->data, '\r', before->size);
        for (const char *at = after->data + offset; at < after->data + after->size - tail; at++) {
                at += had_return && *text == '\n' && *at == '\r';
                REQUIRE(*text && *at == *text++);
        }
        REQUIRE(!*text);
}

static size_t width_at(const char *at, bool folding)
{
        return folding && at[0] == '\r' && at[1] == '\n' ? 2 : 1;
}

static size_t find_all(const struct buffer *content, const char *wanted, bool folding, size_t *offset, size_t *size)
{
        size_t count = 0;
        for (const char *start = content->data; start < content->data + content->size;
             start += width_at(start, folding)) {
                const char *at = start;
                const char *rest = wanted;
                while (*rest && at[width_at(at, folding) - 1] == rest[width_at(rest, folding) - 1]) {
                        at += width_at(at, folding);
                        rest += width_at(rest, folding);
                }
                if (*rest)
                        continue;
                *offset = start - content->data;
                *size = at - start;
                count++;
        }
        return count;
}

static void check_str_replace(const struct step *step)
{
        const char *old = step->text.data;
        size_t offset = 0;
        size_t size = 0;
        size_t count = strchr(old, '\r') ? find_all(&step->before, old, false, &offset, &size) : 0;

        count = count ?: find_all(&step->before, old, true, &offset, &size);
        REQUIRE(step->ok == (*old && count == 1));
        if (step->ok)
                check_change(step, offset, size, step->new_text.data);
}

/* Where the line after number `line` starts, or -1 if there is no such line. */
static ssize_t offset_after(const struct buffer *content, int line)
{
        size_t offset = strncmp(content->data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
        for (; line > 0 && offset < content->size; line--)
                while (offset < content->size && content->data[offset++] != '\n')
                        continue;
        return line == 0 ? (ssize_t)offset : -1;
}

static void check_insert(const struct step *step)
{
        AUTO_BUFFER struct buffer lines = { 0 };
        const char *text = step->new_text.data;
        ssize_t offset = offset_after(&step->before, step->line);

        REQUIRE(step->ok == (offset >= 0));
        if (!step->ok)
                return;
        buffer_printf(&lines, "%s%s%s", step->line > 0 && step->before.data[offset - 1] != '\n' ? "\n" : "", text,
                      *text && text[strlen(text) - 1] == '\n' ? "" : "\n");
        check_change(step, offset, 0, lines.data);
}

static void check_view(const struct step *step)
{
        AUTO_BUFFER struct buffer expected = { 0 };
        const struct buffer *content = &step->before;

        REQUIRE(same_bytes(content, &step->after));
        if (strlen(content->data) < content->size || strstr(step->shown, "clipped"))
                return;
        REQUIRE(step->ok == (step->line > 0 && offset_after(content, step->line) >= 0));
        if (!step->ok)
                return;
        const char *at = content->data + offset_after(content, step->line - 1);
        for (int line = step->line; *at; line++) {
                int size = (int)strcspn(at, "\n");
                buffer_printf(&expected, "%6d\t%.*s\n", line, size - (size > 0 && at[size] && at[size - 1] == '\r'),
                              at);
                at += size + (at[size] != '\0');
        }
        REQUIRE(strcmp(step->shown, expected.data) == 0);
}

static void check_create(const struct step *step)
{
        REQUIRE(step->ok && step->after.size == strlen(step->text.data));
        REQUIRE(strcmp(step->after.data, step->text.data) == 0);
}

static void step_free(struct step *step)
{
        buffer_free(&step->text);
        buffer_free(&step->new_text);
        buffer_free(&step->before);
        buffer_free(&step->after);
}

static void undo(struct buffer *versions, size_t *count)
{
        CLEANUP(step_free) struct step step = { 0 };

        run("undo_edit", &step);
        REQUIRE(step.ok == (*count > 0));
        if (!step.ok)
                return;
        REQUIRE(same_bytes(&step.after, &versions[--*count]));
        buffer_free(&versions[*count]);
}

static const struct command {
        char letter;
        const char *name;
        void (*check)(const struct step *step);
        bool writes;
} commands[] = {
        { 'v', "view", check_view },
        { 'c', "create", check_create, true },
        { 'r', "str_replace", check_str_replace, true },
        { 'i', "insert", check_insert, true },
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
        struct input input = { (const char *)data, size };
        AUTO_BUFFER struct buffer content = input_part(&input);
        AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
        struct buffer versions[COMMANDS];
        size_t count = 0;

        REQUIRE(write_all(fd, content.data, content.size) == 0);
        for (size_t i = 0; i < COMMANDS && input.size > 0; i++) {
                CLEANUP(step_free) struct step step = { 0 };
                char letter = (char)input_byte(&input);
                step.line = (int8_t)input_byte(&input);
                step.text = input_part(&input);
                step.new_text = input_part(&input);
                if (letter == 'u')
                        undo(versions, &count);
                for (const struct command *command = commands; command < commands + ARRAY_SIZE(commands); command++) {
                        if (command->letter != letter)
                                continue;
                        run(command->name, &step);
                        command->check(&step);
                        if (step.ok && command->writes)
                                versions[count++] = TAKE_VALUE(step.before, (struct buffer){ 0 });
                }
        }
        while (count > 0)
                undo(versions, &count);
        return 0;
}
