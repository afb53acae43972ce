/* A profile says who may make a sandbox, and the most that it may have. */
#pragma once

#include <sys/types.h>

#include "base/limit.h"
#include "policy/allowance.h"
#include "policy/network.h"

struct credentials {
        uid_t uid;
        gid_t gid;
        gid_t *groups;
        size_t group_count;
};

/* The groups of methods that a profile can permit. */
enum tool {
        TOOL_BASH = 1 << 0,
        TOOL_EXEC = 1 << 1,
        TOOL_EDITOR = 1 << 2,
        TOOL_SUBMIT = 1 << 3,
        TOOL_FILES = 1 << 4,
};

#define ALL_TOOLS (TOOL_BASH | TOOL_EXEC | TOOL_EDITOR | TOOL_SUBMIT | TOOL_FILES)

struct id_set {
        bool everyone;
        id_t *ids;
        size_t count;
};

/* A `users` and a `groups` list. Root is always among them. */
struct access {
        struct id_set users;
        struct id_set groups;
};

struct profile {
        struct profile *next;
        char name[LIMIT_NAME_BYTES + 1];
        cJSON *json; /* with its defaults filled in */
        struct allowance limits;
        struct access access;
        struct access approvers;
        struct buffer filter;
};

extern const char *const storage_names[];

/* Checks one file's contents, before its defaults are filled in. */
int profile_check(const cJSON *json, struct error *err);

/* Copies into `json` what it leaves out. Who may use a profile is inherited only with `with_access`. */
void profile_inherit(cJSON *json, const cJSON *parent, bool with_access);

/* Derives the limits, users and groups from `profile->json`. */
int profile_resolve(struct profile *profile, struct error *err);
void profile_free(struct profile *profile);

bool access_permits(const struct access *access, const struct credentials *caller);
bool profile_permits(const struct profile *profile, const struct credentials *caller);

/* Whether it has no rules, and at least these tools. */
bool profile_is_open_to(const struct profile *profile, unsigned tools);

/* Between a mask of enum tool and a `tools` array. */
unsigned tools_from_json(const cJSON *names);
cJSON *tools_to_json(unsigned tools);
const char *tool_name(enum tool tool);
