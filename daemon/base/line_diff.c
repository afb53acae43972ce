#include "base/line_diff.h"

#include <stdint.h>
#include <string.h>

/* Longer texts are compared a window at a time, which may miss common lines that have moved further than this. */
#define WINDOW_LINES ((size_t)2000)

struct lines {
        const char **starts; /* one more than `count`, for the end */
        uint32_t *hashes;
        size_t count;
        size_t done;
};

static void lines_free(struct lines *lines)
{
        free(lines->starts);
        free(lines->hashes);
}

static const char *next_line(const char *line)
{
        const char *end = strchrnul(line, '\n');
        return *end ? end + 1 : end;
}

static uint32_t hash_line(const char *line)
{
        uint32_t hash = 0;
        for (; *line && *line != '\n'; line++)
                hash = hash * 31 + (unsigned char)*line;
        return hash;
}

static struct lines split(const char *text)
{
        struct lines lines = { 0 };
        for (const char *at = text; *at; at = next_line(at))
                lines.count++;
        lines.starts = calloc(lines.count + 1, sizeof(*lines.starts));
        lines.hashes = calloc(lines.count + 1, sizeof(*lines.hashes));
        for (size_t i = 0; lines.starts && lines.hashes && i <= lines.count; i++, text = next_line(text)) {
                lines.starts[i] = text;
                lines.hashes[i] = hash_line(text);
        }
        return lines;
}

static bool has_more(const struct lines *lines)
{
        return lines->done < lines->count;
}

static bool next_is_same(const struct lines *old, const struct lines *new)
{
        const char *left = old->starts[old->done];
        const char *right = new->starts[new->done];
        size_t size = strcspn(left, "\n");
        return size == strcspn(right, "\n") && memcmp(left, right, size) == 0;
}

/* Entry (i, j) is the length of the longest common subsequence from i and from j on. Hashes only guide the choice. */
static uint16_t *measure(const uint32_t *old, size_t height, const uint32_t *new, size_t width)
{
        uint16_t *common = calloc((height + 1) * (width + 1), sizeof(*common));
        for (size_t i = height; common && i-- > 0;) {
                uint16_t *row = common + i * (width + 1);
                const uint16_t *below = row + width + 1;
                for (size_t j = width; j-- > 0;)
                        row[j] = old[i] == new[j] ? below[j + 1] + 1 : MAX(below[j], row[j + 1]);
        }
        return common;
}

static void take_line(struct buffer *out, char sign, struct lines *lines)
{
        const char *line = lines->starts[lines->done++];
        buffer_append(out, &sign, 1);
        buffer_append(out, line, strcspn(line, "\n"));
        buffer_append(out, "\n", 1);
}

static void take_common_line(struct buffer *out, struct lines *old, struct lines *new)
{
        take_line(out, ' ', old);
        new->done++;
}

/* Only the first half of a window that is cut short is used, since what follows the cut could change the rest. */
static void take_window(struct buffer *out, struct lines *old, struct lines *new)
{
        size_t height = MIN(old->count - old->done, WINDOW_LINES);
        size_t width = MIN(new->count - new->done, WINDOW_LINES);
        size_t rows = height < WINDOW_LINES ? height : height / 2;
        size_t columns = width < WINDOW_LINES ? width : width / 2;
        AUTO_FREE uint16_t *common = measure(old->hashes + old->done, height, new->hashes + new->done, width);

        out->failed |= !common;
        for (size_t i = 0, j = 0; common && i < rows && j < columns;) {
                if (next_is_same(old, new)) {
                        take_common_line(out, old, new);
                        i++;
                        j++;
                } else if (common[(i + 1) * (width + 1) + j] >= common[i * (width + 1) + j + 1]) {
                        take_line(out, '-', old);
                        i++;
                } else {
                        take_line(out, '+', new);
                        j++;
                }
        }
}

void diff_lines(struct buffer *out, const char *before, const char *after)
{
        CLEANUP(lines_free) struct lines old = split(before);
        CLEANUP(lines_free) struct lines new = split(after);
        if (!old.starts || !old.hashes || !new.starts || !new.hashes) {
                out->failed = true;
                return;
        }

        while (!out->failed && has_more(&old) && has_more(&new)) {
                if (next_is_same(&old, &new))
                        take_common_line(out, &old, &new);
                else
                        take_window(out, &old, &new);
        }
        while (has_more(&old))
                take_line(out, '-', &old);
        while (has_more(&new))
                take_line(out, '+', &new);
}
