/* sbxd's settings: defaults, then the config file, then flags. docs/sbxd.md explains each. */
#pragma once

#include "base/json.h"

struct quota {
        int64_t sandboxes;
        int64_t memory_bytes;
        int64_t pids;
        int64_t connections;
        int64_t calls;
        int64_t buffered_bytes;
        int64_t snapshots;
        int64_t snapshot_bytes;
        int64_t images;
        int64_t audit_bytes_per_day;
};

struct audit_settings {
        int64_t file_bytes;
        int64_t keep_bytes;
        int64_t keep_days;
        bool journal;
};

struct config {
        cJSON *json; /* owns the strings */
        const char *socket;
        const char *state_dir;
        const char *policy_dir; /* NULL if the default one is missing */
        const char *cgroup;
        const char *images;
        const char *loop;
        const char *group; /* NULL if the default one is missing */
        int ready_fd;
        int64_t pool;
        int64_t pool_total;
        int64_t disk_reserve_bytes;
        struct quota ceiling; /* of all users together, and so of root */
        struct quota per_user;
        struct audit_settings audit;
        bool verify_audit;
        char **check_policy; /* the paths after --check-policy, or NULL */
};

/* Returns 1 to go on, 0 after --help or --version, or a negative errno. */
int config_load(struct config *config, int argc, char **argv, struct error *err);
