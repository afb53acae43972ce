/*
 * The snapshots that exist: finding, listing and ending them. Each user has names of their own. capture.h takes them,
 * and snapshot_records.h keeps them on disk.
 */
#pragma once

#include "server/sandbox.h"

struct snapshot {
        TAILQ_ENTRY(snapshot) link;
        struct server *server;
        char id[RANDOM_ID_SIZE];
        char name[LIMIT_NAME_BYTES + 1]; /* empty if unnamed */
        struct user *owner;
        char image[LIMIT_NAME_BYTES + 1];
        char digest[DIGEST_SIZE];
        char source[RANDOM_ID_SIZE];        /* the sandbox that it was taken from */
        char profile[LIMIT_NAME_BYTES + 1]; /* of that sandbox */
        struct layer *layers;
        double created;
        double expires;                      /* 0 for never */
        const struct connection *connection; /* that a temporary one ends with */
        struct timer expiry;
        enum {
                SNAPSHOT_FRESH,
                SNAPSHOT_SYNCING,
                SNAPSHOT_DURABLE
        } durability;
};

/* Lists a copy of `model`, which gets a reference of its own to the layers. Returns NULL without memory. */
struct snapshot *snapshot_add(const struct snapshot *model);
int snapshot_remove(struct snapshot *snapshot, struct error *err);

/* Whether the owner may have one more, called `name` unless that is empty. */
int snapshots_check_room(const struct server *server, const struct user *owner, const char *name, struct error *err);

/* The snapshot that the call's parameter `snapshot` names, if the caller may have it. */
struct snapshot *snapshot_find(const struct call *call, struct error *err);

cJSON *snapshot_describe(const struct snapshot *snapshot);

/* Under another profile, files would be out of reach of the rules and the choice of tools that guarded them. */
int check_source_profile(const struct server *server, const char *profile, const char *what,
                         const struct blueprint *blueprint, struct error *err);

/* Sets the blueprint's image and layers from the call's parameter `snapshot`, if its profile may have them. */
int snapshot_draw(const struct call *call, struct blueprint *blueprint, struct error *err);

/* Gives a sandbox that is configured, and has run nothing, the shell of the call's `snapshot`, if there is one. */
int snapshot_restore_shell(const struct call *call, struct sandbox *sandbox, struct error *err);

void snapshots_drop_temporary(const struct connection *connection);

/* Frees them without removing them, as the daemon exits. */
void snapshots_close(struct server *server);

int method_snapshot_list(struct call *call, struct error *err);
int method_snapshot_remove(struct call *call, struct error *err);
