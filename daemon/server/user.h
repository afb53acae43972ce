/* Everything that a caller makes the daemon hold is charged to their uid. */
#pragma once

#include <sys/queue.h>
#include <sys/types.h>

#include "server/config.h"

struct user {
        LIST_ENTRY(user) link;
        uid_t uid;
        const struct quota *quota;
        int64_t sandboxes;
        int64_t ended_sandboxes;
        int64_t connections;
        int64_t calls;
        int64_t buffered_bytes;
        double audit_bytes; /* written lately */
        int64_t audit_counted_at;
        int64_t unrecorded; /* refusals and the like that found no room in the audit log */
        int64_t snapshots;
        int64_t snapshot_bytes; /* of the layers of its snapshots and private images */
        LIST_HEAD(, holding) images;
        uint64_t last_served; /* by a helper: the least recently served user goes first */
};

LIST_HEAD(user_list, user);

/* Finds or adds the user. Returns NULL without memory. */
struct user *user_get(struct user_list *users, const struct config *config, uid_t uid);
void users_free(struct user_list *users);

/* Refuses, with word to retry, once `used` has reached the quota. `key` is the quota's name in the config file. */
int user_check(const struct user *user, int64_t used, int64_t quota, const char *key, struct error *err);

/* Whether the daemon may hold `bytes` more for this user. */
int user_check_room(const struct user *user, int64_t bytes, struct error *err);
