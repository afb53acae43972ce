/* Walks what a sandbox's upper layer, which does not change meanwhile, makes different from the layers below it. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/error.h"
#include "wire/frame.h"

/* One side of a change. Its owners are those that the sandbox sees. */
struct version {
        struct stat status; /* st_mode is 0 if there is nothing */
        int folder_fd;
        const char *name;
};

/* If both sides exist, they are of one type: a change of type is a deletion and then an addition. */
struct change {
        const char *path;
        const char *from; /* of a folder that was renamed, else NULL */
        struct version old;
        struct version new;
        bool contents_differ;
};

enum {
        COMPARE_GO_ON,
        COMPARE_SKIP_FOLDER,
        COMPARE_STOP,
};

/* Returns one of those, or a negative errno. */
typedef int change_handler(void *context, const struct change *change);

struct comparison {
        int base_fd; /* these two are the tops of mounts of their own */
        int upper_fd;
        uid_t first_id;        /* the upper layer's id for the sandbox's root */
        const char *top;       /* a normal path; only what is beneath it is looked at */
        struct fields omitted; /* its field `omitted` lists paths to pass over */
        int cancel_fd;         /* the walk ends once this socket's peer has closed it */
        int64_t deadline;
        bool truncated; /* out: something was too deep, or a handler stopped */
};

/* Hands over the changes by order of name. Without `follows_renames`, a renamed folder is deleted and added. */
int compare_trees(struct comparison *comparison, bool follows_renames, change_handler *handler, void *context,
                  struct error *err);

/* Appends a file's contents or a symlink's target. */
int version_read(const struct version *version, size_t limit, struct buffer *out);
