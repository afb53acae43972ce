#include "guest/submit.h"

#include <ctype.h>
#include <fcntl.h>
#include <string.h>

#include "base/fs.h"
#include "base/hex.h"
#include "base/io.h"
#include "base/limit.h"
#include "base/utf8.h"
#include "guest/digest.h"
#include "guest/listing.h"
#include "guest/path.h"

#define OUTPUT_FOLDER GUEST_WORKDIR "/output"

struct walk {
        struct listing files;
        struct buffer path; /* of the folder being read: empty, or ending in a slash */
        bool incomplete;
};

/* Returns whether the answer had to be cut. */
static bool put_answer(struct buffer *result, const char *path)
{
        struct stat status;
        struct error ignored;
        AUTO_BUFFER struct buffer content = { 0 };
        AUTO_CLOSE int fd = path_open_file(path, O_RDONLY, &status, &ignored);
        int r = fd < 0 ? fd : read_to_end(fd, LIMIT_ANSWER_BYTES, &content);
        if (fd < 0 || (r < 0 && r != -EFBIG))
                return false;
        if (r == -EFBIG)
                buffer_truncate(&content, utf8_trim_end(content.data, LIMIT_ANSWER_BYTES));

        const char *start = utf8_skip_bom(buffer_text(&content));
        const char *end = buffer_text(&content) + content.size;
        while (start < end && isspace((unsigned char)*start))
                start++;
        while (start < end && isspace((unsigned char)end[-1]))
                end--;
        frame_put_bytes(result, "answer", start, end - start);
        return r == -EFBIG;
}

static void find_files(struct walk *walk, int dir_fd, const char *name, int depth)
{
        AUTO_CLOSE int fd = depth < LIMIT_TREE_DEPTH ? open_beneath(dir_fd, name, O_PATH | O_DIRECTORY) : -1;
        AUTO_DIR DIR *dir = fd < 0 ? NULL : list_folder_at(fd, ".");
        size_t mark = walk->path.size;

        walk->incomplete |= !dir;
        for (const struct dirent *entry; dir && (entry = next_entry(dir)); buffer_truncate(&walk->path, mark)) {
                struct stat status;
                if (fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
                        continue;
                buffer_append_text(&walk->path, entry->d_name);
                if (S_ISDIR(status.st_mode)) {
                        buffer_append_text(&walk->path, "/");
                        find_files(walk, fd, entry->d_name, depth + 1);
                } else if (S_ISREG(status.st_mode)) {
                        walk->incomplete |= walk->path.failed || listing_add(&walk->files, walk->path.data) < 0;
                }
        }
}

/* Returns false if the file had to be left out. */
static bool put_file(struct buffer *result, int top_fd, const char *path, int64_t *allowance)
{
        struct stat status;
        AUTO_CLOSE int fd = open_beneath(top_fd, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
        if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_size > *allowance)
                return false;
        struct digest digest;
        int64_t size = digest_of_file(fd, status.st_size, &digest);
        if (size < 0)
                return false;
        *allowance -= size;

        char hex[2 * sizeof(digest.bytes) + 1];
        hex_encode(digest.bytes, sizeof(digest.bytes), hex);
        size_t mark = frame_begin_record(result, "files");
        frame_put_text(result, "path", path);
        frame_put_number(result, "size", size);
        frame_put_text(result, "sha256", hex);
        frame_end_record(result, mark);
        return true;
}

/* Returns whether any had to be left out. */
static bool put_files(struct buffer *result)
{
        struct stat status;
        struct error ignored;
        AUTO_CLOSE int fd = path_locate(OUTPUT_FOLDER, O_DIRECTORY | O_NOFOLLOW, &status, &ignored);
        if (fd < 0)
                return false;

        struct walk walk = { .files.limit = LIMIT_LISTED_ENTRIES };
        int64_t allowance = LIMIT_SUBMIT_HASHED_BYTES;
        find_files(&walk, fd, ".", 0);
        listing_sort(&walk.files);
        for (size_t i = 0; i < walk.files.count; i++)
                walk.incomplete |= !put_file(result, fd, walk.files.names[i], &allowance);

        bool incomplete = walk.incomplete || walk.files.omitted > 0;
        listing_free(&walk.files);
        buffer_free(&walk.path);
        return incomplete;
}

int submit_collect(struct request *request, struct buffer *result, struct error *err)
{
        static const char usual[] = OUTPUT_FOLDER "/answer.txt";
        const char *fallback = access(usual, F_OK) == 0 ? usual : GUEST_WORKDIR "/answer.txt";
        char path[PATH_MAX];
        int r = path_make_absolute(path, fields_text(request->fields, "answer_path", fallback), err);
        if (r < 0)
                return r;

        bool truncated = put_answer(result, path);
        truncated |= put_files(result);
        frame_put_number(result, "truncated", truncated);
        return 0;
}
