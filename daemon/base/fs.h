/* Paths that cannot be redirected. Functions return a close-on-exec descriptor or 0, or a negative errno. */
#pragma once

#include <dirent.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* openat2(2); `resolve` takes RESOLVE_ flags. */
int open_resolved(int dir_fd, const char *path, int flags, mode_t mode, uint64_t resolve);

/* Follows no symlink, and never leaves `dir_fd`. */
int open_beneath(int dir_fd, const char *path, int flags);

/* Follows symlinks as if `root_fd` were the root. */
int open_in_root(int root_fd, const char *path, int flags);

/* Opens the folder `name`, making it first if it is missing. Follows no symlink. */
int open_folder_at(int dir_fd, const char *name, mode_t mode);

/* mkdir -p. Follows symlinks: for paths that the process may trust. */
int make_folders_at(int dir_fd, const char *path, mode_t mode);

/* A listing of the folder with a position of its own, or NULL and errno. */
DIR *list_folder_at(int dir_fd, const char *path);

/* readdir without "." and "..". */
struct dirent *next_entry(DIR *dir);

/* rm -rf at any depth, in constant memory, following no symlink and entering no mount. A missing name is no error. */
int remove_tree_at(int dir_fd, const char *name);

/* Of the file system that holds `fd`; INT64_MAX if it does not say. */
int64_t free_bytes_of(int fd);

/* Whether `path` is `folder` or beneath it, going by their text alone. */
bool is_within(const char *path, const char *folder);
