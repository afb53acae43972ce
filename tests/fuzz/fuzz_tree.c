/* A tree that a sandbox wrote, unpacked on the host. The first byte says whether the destination exists. */
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/io.h"
#include "fuzz.h"
#include "wire/tree.h"

#define OUTWARD_TARGET "../outside"

static int scratch_fd;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
        scratch_fd = open(make_scratch_folder(), O_RDONLY | O_DIRECTORY);
        REQUIRE(mkdirat(scratch_fd, "outside", 0755) == 0);
        REQUIRE(replace_file_at(scratch_fd, "neighbour", "kept", 4, 0600) == 0);
        return 0;
}

static size_t count_entries(const char *path)
{
        AUTO_DIR DIR *dir = list_folder_at(scratch_fd, path);
        size_t count = 0;
        while (next_entry(dir))
                count++;
        return count;
}

static void check_surroundings(void)
{
        AUTO_BUFFER struct buffer content = { 0 };
        struct stat status;

        REQUIRE(count_entries(".") == 2 && count_entries("outside") == 0);
        REQUIRE(read_file_at(scratch_fd, "neighbour", 4, &content) == 0 && strcmp(content.data, "kept") == 0);
        REQUIRE(fstatat(scratch_fd, "neighbour", &status, 0) == 0 && status.st_mode == (S_IFREG | 0600));
        REQUIRE(fstatat(scratch_fd, "outside", &status, 0) == 0 && (status.st_mode & ALLPERMS) == 0755);
}

/* No link leads out but the one that was there, and nothing is setuid. */
static void check_folder(int top_fd, const char *path)
{
        AUTO_DIR DIR *dir = list_folder_at(top_fd, path);
        REQUIRE(dir);

        for (const struct dirent *entry; (entry = next_entry(dir));) {
                char below[2 * PATH_MAX];
                char target[sizeof(OUTWARD_TARGET) + 1] = "";
                struct stat status;

                FORMAT(below, "%s/%s", path, entry->d_name);
                REQUIRE(fstatat(top_fd, below, &status, AT_SYMLINK_NOFOLLOW) == 0);
                REQUIRE(!(status.st_mode & (S_ISUID | S_ISGID)));
                if (S_ISDIR(status.st_mode))
                        check_folder(top_fd, below);
                if (readlinkat(top_fd, below, target, sizeof(target) - 1) < 0)
                        continue;
                AUTO_CLOSE int fd = open_resolved(top_fd, below, O_PATH, 0, RESOLVE_BENEATH);
                REQUIRE(fd != -EXDEV || (strcmp(below, "./out") == 0 && strcmp(target, OUTWARD_TARGET) == 0));
        }
}

/* What was unpacked can be packed, and arrives whole. */
static void check_round_trip(void)
{
        AUTO_CLOSE int stream_fd = memfd_create("again", 0);
        struct tree_counts sent;
        struct tree_counts received;
        struct error err;

        REQUIRE(tree_pack(scratch_fd, "top", stream_fd, &sent, &err) == 0 && sent.skipped == 0);
        lseek(stream_fd, 0, SEEK_SET);
        REQUIRE(tree_unpack(scratch_fd, "copy", stream_fd, TREE_INTO_SANDBOX, &received, &err) == 0);
        REQUIRE(memcmp(&sent, &received, sizeof(sent)) == 0);
        REQUIRE(remove_tree_at(scratch_fd, "copy") == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
        struct input input = { (const char *)data, size };
        AUTO_CLOSE int stream_fd = memfd_create("tree", 0);
        struct tree_counts counts;
        struct error err;
        struct stat status;

        if (input_byte(&input) & 1) {
                REQUIRE(mkdirat(scratch_fd, "top", 0755) == 0 && symlinkat(OUTWARD_TARGET, scratch_fd, "top/out") == 0);
                REQUIRE(linkat(scratch_fd, "neighbour", scratch_fd, "top/shared", 0) == 0);
        }
        REQUIRE(pwrite(stream_fd, input.data, input.size, 0) == (ssize_t)input.size);
        int r = tree_unpack(scratch_fd, "top", stream_fd, TREE_INTO_HOST, &counts, &err);
        REQUIRE(r == 0 || err.message[0]);
        REQUIRE(counts.entries >= 0 && counts.bytes <= (int64_t)input.size);

        if (fstatat(scratch_fd, "top", &status, AT_SYMLINK_NOFOLLOW) == 0) {
                AUTO_CLOSE int top_fd = open_beneath(scratch_fd, "top", O_PATH | O_DIRECTORY);
                REQUIRE(!S_ISLNK(status.st_mode) && !(status.st_mode & (S_ISUID | S_ISGID)));
                if (top_fd >= 0)
                        check_folder(top_fd, ".");
                check_round_trip();
        }
        REQUIRE(remove_tree_at(scratch_fd, "top") == 0);
        check_surroundings();
        return 0;
}
