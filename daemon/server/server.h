/*
 * sbxd is one thread around one loop, and never blocks on a client or a sandbox. It checks who is asking and what the
 * policy permits, and passes the work on: building and tearing down to helper processes (crew.h), and all that happens
 * inside a sandbox to that sandbox's init (task.h).
 */
#pragma once

#include "image/store.h"
#include "policy/policy.h"
#include "sandbox/cgroup_root.h"
#include "sandbox/namespaces.h"
#include "server/audit.h"
#include "server/crew.h"
#include "server/egress.h"
#include "server/listener.h"
#include "server/metrics.h"
#include "server/mirrors.h"

struct server {
        struct config config;
        char state_path[PATH_MAX];
        int state_fd;        /* locked while this daemon runs */
        int helpers_lock_fd; /* locked while any of its helpers does */
        int sandboxes_fd;
        struct policy policy;
        struct store store;
        struct cgroup_root cgroups;
        struct namespaces namespaces;
        struct crew builders;
        struct crew janitors;
        struct crew unpackers;
        struct crew packers;
        struct crew linkers;
        struct egress egress;
        struct mirrors mirrors;
        struct crew copiers;
        struct listener listener;
        struct watch signals;
        bool stopping;
        bool draining;
        bool short_of_disk;
        struct timer disk_watch;

        struct user_list users;
        struct user *root;
        LIST_HEAD(, connection) connections;
        TAILQ_HEAD(, sandbox) sandboxes; /* in every state, oldest first */
        void *sandboxes_by_id;           /* search trees of those that have an owner's claim */
        void *sandboxes_by_name;
        TAILQ_HEAD(pool_list, pool) pools; /* most recently used first */
        TAILQ_HEAD(, approval) approvals;
        LIST_HEAD(, review) reviews;
        struct audit audit;
        TAILQ_HEAD(snapshot_list, snapshot) snapshots; /* oldest first */
        void *layers;                                  /* a search tree of those in use */
        struct timer collection;
        struct metrics metrics;
};

/* After a failure too, server_close() undoes what was done. */
int server_open(struct server *server, struct error *err);
int server_run(struct server *server, struct error *err);
void server_close(struct server *server);

/* Loads the shipped policy, with the folder or file `added` over it. */
int server_load_policy(struct policy *policy, const char *added, struct error *err);
