/* Copies what a file has besides its contents. Functions return 0 or a negative errno. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

/* The source shows ids from `first_id` on, and the copy gets them from 0 on. */
int attributes_copy(int from_fd, int to_fd, const struct stat *status, uid_t first_id, int64_t *extended_bytes);

/* For a symlink, FIFO or socket that the caller has just made. */
int attributes_apply_at(int dir_fd, const char *name, const struct stat *status, uid_t first_id);

/* Any id outside the source's range becomes nobody's. */
uint32_t attributes_shift_id(uint32_t id, uid_t first_id);
