#include "image/patch.h"

#include <ctype.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>

#include "base/line_diff.h"

/* UTF-8 never has this byte. It ends a last line that has no line feed, and so sets it apart from one that has. */
#define UNENDED "\xff"

/* The start of git's id for no contents, by which patch knows that a file without hunks comes or goes. */
#define EMPTY_BLOB "e69de29"
#define NO_BLOB "0000000"

enum {
        CONTEXT_LINES = 3
};

/* In the output of diff_lines(), with the count of each side's lines before it. */
struct position {
        const char *line;
        size_t old;
        size_t new;
};

static unsigned git_mode(mode_t mode)
{
        return S_ISLNK(mode) ? S_IFLNK : S_IFREG | (mode & S_IXUSR ? 0755 : 0644);
}

static bool is_plain(unsigned char byte)
{
        return isgraph(byte) && byte != '"' && byte != '\\';
}

static void append_name(struct buffer *out, const char *before, char side, const char *path)
{
        const char *quote = "";
        for (const char *at = path; *at; at++)
                if (!is_plain(*at))
                        quote = "\"";
        buffer_printf(out, "%s%s%c/", before, quote, side);
        for (const char *at = path; *at; at++)
                buffer_printf(out, is_plain(*at) || *at == ' ' ? "%c" : "\\%03o", (unsigned char)*at);
        buffer_append_text(out, quote);
}

static void advance(struct position *position)
{
        position->old += position->line[0] != '+';
        position->new += position->line[0] != '-';
        position->line = strchr(position->line, '\n') + 1;
}

/* Moves past common lines, but no more than `most`, and returns how many. */
static size_t pass_common(struct position *position, size_t most)
{
        size_t count = 0;
        for (; count < most && position->line[0] == ' '; count++)
                advance(position);
        return count;
}

static struct position end_of_hunk(struct position position)
{
        pass_common(&position, CONTEXT_LINES);
        for (;;) {
                while (position.line[0] == '+' || position.line[0] == '-')
                        advance(&position);
                struct position ahead = position;
                pass_common(&ahead, CONTEXT_LINES + CONTEXT_LINES);
                if (ahead.line[0] != '+' && ahead.line[0] != '-')
                        break;
                position = ahead;
        }
        pass_common(&position, CONTEXT_LINES);
        return position;
}

static void append_hunk(struct buffer *out, struct position start, struct position end)
{
        size_t old = end.old - start.old;
        size_t new = end.new - start.new;

        buffer_printf(out, "@@ -%zu,%zu +%zu,%zu @@\n", start.old + (old > 0), old, start.new + (new > 0), new);
        for (const char *at = start.line; at < end.line;) {
                const char *mark = memchr(at, UNENDED[0], end.line - at);
                buffer_append(out, at, (mark ?: end.line) - at);
                if (mark)
                        buffer_append_text(out, "\n\\ No newline at end of file");
                at = mark ? mark + 1 : end.line;
        }
}

static void mark_end(struct buffer *out, const char *text)
{
        buffer_append_text(out, text);
        if (out->size > 0 && out->data[out->size - 1] != '\n')
                buffer_append_text(out, UNENDED);
}

static void append_hunks(struct buffer *out, const char *before, const char *after)
{
        AUTO_BUFFER struct buffer old = { 0 };
        AUTO_BUFFER struct buffer new = { 0 };
        AUTO_BUFFER struct buffer lines = { 0 };

        mark_end(&old, before);
        mark_end(&new, after);
        diff_lines(&lines, buffer_text(&old), buffer_text(&new));
        out->failed |= old.failed || new.failed || lines.failed;
        for (struct position start = { buffer_text(&lines) }; !out->failed;) {
                struct position change = start;
                size_t common = pass_common(&change, SIZE_MAX);
                if (!change.line[0])
                        return;
                pass_common(&start, common - MIN(common, (size_t)CONTEXT_LINES));
                struct position end = end_of_hunk(start);
                append_hunk(out, start, end);
                start = end;
        }
}

static void append_modes(struct buffer *out, mode_t old, mode_t new, bool has_hunks)
{
        if (!old)
                buffer_printf(out, "new file mode %o\n%s", git_mode(new),
                              has_hunks ? "" : "index " NO_BLOB ".." EMPTY_BLOB "\n");
        else if (!new)
                buffer_printf(out, "deleted file mode %o\n%s", git_mode(old),
                              has_hunks ? "" : "index " EMPTY_BLOB ".." NO_BLOB "\n");
        else if (git_mode(old) != git_mode(new))
                buffer_printf(out, "old mode %o\nnew mode %o\n", git_mode(old), git_mode(new));
}

static void append_side(struct buffer *out, const char *before, char side, const char *path, mode_t mode)
{
        if (mode)
                append_name(out, before, side, path);
        else
                buffer_printf(out, "%s/dev/null", before);
        buffer_append_text(out, "\n");
}

static void append_part(struct buffer *out, const char *path, struct patch_side old, struct patch_side new)
{
        bool has_hunks = strcmp(old.text, new.text) != 0;

        append_name(out, "diff --git ", 'a', path);
        append_name(out, " ", 'b', path);
        buffer_append_text(out, "\n");
        append_modes(out, old.mode, new.mode, has_hunks);
        if (!has_hunks)
                return;
        append_side(out, "--- ", 'a', path, old.mode);
        append_side(out, "+++ ", 'b', path, new.mode);
        append_hunks(out, old.text, new.text);
}

void patch_append(struct buffer *out, const char *path, struct patch_side old, struct patch_side new)
{
        const struct patch_side nothing = { 0, "" };

        if (old.mode && new.mode && git_mode(old.mode) == git_mode(new.mode) && strcmp(old.text, new.text) == 0)
                return;
        /* Only the lines that add and delete a file can say that it is a symlink. */
        if (S_ISLNK(old.mode) && S_ISLNK(new.mode))
                append_part(out, path, TAKE_VALUE(old, nothing), nothing);
        append_part(out, path, old, new);
}
