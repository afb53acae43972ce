/* A byte, and two texts to compare. If the byte is 'b' or 'a', the text before or after gets nearly a window of lines
 * first. */
#include "base/line_diff.h"
#include "fuzz.h"

enum {
        FILLER_LINES = 1995,
        NAIVE_LINES = 64,
};

/* A diff does not tell whether a last line had its line feed. */
static struct buffer with_last_line_feed(const char *text)
{
        struct buffer whole = { 0 };
        buffer_printf(&whole, "%s%s", text, text[0] && text[strlen(text) - 1] != '\n' ? "\n" : "");
        return whole;
}

/* Follows the script through the first text, as patch(1) would. Returns how many lines it keeps. */
static int apply(const char *script, const char *before, struct buffer *after)
{
        int kept = 0;

        for (const char *line = script, *end; *line; line = end + 1) {
                end = strchr(line, '\n');
                REQUIRE(end && strchr(" +-", *line));
                size_t size = end - line;
                if (*line != '+') {
                        REQUIRE(strncmp(before, line + 1, size) == 0);
                        before += size;
                }
                if (*line != '-')
                        buffer_append(after, line + 1, size);
                kept += *line == ' ';
        }
        REQUIRE(!*before);
        return kept;
}

/* A byte for each line. Longer lines may share a hash, and then the script need not be the shortest. */
static bool abridge(const char *text, char letters[NAIVE_LINES + 1])
{
        for (int i = 0; *text; i++, text = strchr(text, '\n') + 1) {
                if (i == NAIVE_LINES || strcspn(text, "\n") > 1)
                        return false;
                letters[i] = *text;
        }
        return true;
}

static void check_shortest(const char *before, const char *after, int kept)
{
        char old[NAIVE_LINES + 1] = "", new[NAIVE_LINES + 1] = "";
        int common[NAIVE_LINES + 1][NAIVE_LINES + 1] = { 0 };

        if (!abridge(before, old) || !abridge(after, new))
                return;
        for (size_t i = 0; old[i]; i++)
                for (size_t j = 0; new[j]; j++)
                        common[i + 1][j + 1] =
                                old[i] == new[j] ? common[i][j] + 1 : MAX(common[i][j + 1], common[i + 1][j]);
        REQUIRE(kept == common[strlen(old)][strlen(new)]);
}

static struct buffer read_text(struct input *input, bool with_filler)
{
        AUTO_BUFFER struct buffer part = input_part(input);
        struct buffer text = { 0 };

        for (int i = 0; with_filler && i < FILLER_LINES; i++)
                buffer_append_text(&text, "f\n");
        buffer_append_text(&text, part.data);
        return text;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
        struct input input = { (const char *)data, size };
        uint8_t filled = input_byte(&input);
        AUTO_BUFFER struct buffer before = read_text(&input, filled == 'b');
        AUTO_BUFFER struct buffer after = read_text(&input, filled == 'a');
        AUTO_BUFFER struct buffer old = with_last_line_feed(buffer_text(&before));
        AUTO_BUFFER struct buffer new = with_last_line_feed(buffer_text(&after));
        AUTO_BUFFER struct buffer script = { 0 };
        AUTO_BUFFER struct buffer patched = { 0 };

        diff_lines(&script, buffer_text(&before), buffer_text(&after));
        int kept = apply(buffer_text(&script), buffer_text(&old), &patched);
        REQUIRE(!script.failed && same_bytes(&patched, &new));
        check_shortest(buffer_text(&old), buffer_text(&new), kept);
        return 0;
}
