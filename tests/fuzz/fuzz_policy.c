/* A profile or a seccomp list; then, each after a separator, a command or path, a host with its port, and an address.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/filter.h>

#include "fuzz.h"
#include "policy/filter.h"
#include "policy/hosts.h"
#include "policy/profile.h"
#include "policy/rules.h"

static cJSON *defaults;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
        struct error err;
        defaults = json_load_at(AT_FDCWD, DEFAULT_PROFILE_FILE, &err);
        REQUIRE(defaults);
        return 0;
}

/* libc's matcher is the reference, with all but '*' made literal. */
static bool reference_matches(const char *around, const char *pattern, const char *text)
{
        AUTO_BUFFER struct buffer escaped = { 0 };
        buffer_append_text(&escaped, around);
        for (; *pattern; pattern++) {
                buffer_append(&escaped, "\\", *pattern != '*');
                buffer_append(&escaped, pattern, 1);
        }
        buffer_append_text(&escaped, around);
        return fnmatch(buffer_text(&escaped), text, 0) == 0;
}

static void check_command(const cJSON *rules, const char *command)
{
        const cJSON *expected;
        cJSON_ArrayForEach(expected, rules) {
                const char *tool = json_text(expected, "tool", "bash");
                if (json_get(expected, "path") || json_get(expected, "host") ||
                    (strcmp(tool, "bash") != 0 && strcmp(tool, "exec") != 0))
                        continue;
                if (reference_matches(rule_verdict(expected) == VERDICT_ALLOW ? "" : "*",
                                      json_text(expected, "command", "*"), command))
                        break;
        }
        REQUIRE(rules_match(rules, &(struct action){ ACTION_RUN, .command = command }) == expected);
}

/* A rule that stops a file also stops a copy of any folder above it, unless an earlier rule decides. */
static void check_path(const cJSON *rules, const char *given)
{
        AUTO_BUFFER struct buffer path = { 0 };
        AUTO_BUFFER struct buffer again = { 0 };

        rules_normal_path(&path, "/testbed", given);
        rules_normal_path(&again, "/elsewhere", path.data);
        REQUIRE(same_bytes(&path, &again));
        buffer_append_text(&again, path.size > 1 ? "/" : "");
        REQUIRE(!strstr(again.data, "/../") && !strstr(again.data, "/./") && !strstr(again.data, "//"));

        const cJSON *rule = rules_match(rules, &(struct action){ ACTION_READ, .path = path.data });
        for (char *slash; rule_verdict(rule) != VERDICT_ALLOW && (slash = strrchr(path.data, '/'));) {
                *slash = '\0';
                struct action copy = { ACTION_READ, .path = slash == path.data ? "/" : path.data, .whole_tree = true };
                REQUIRE(rules_match(rules, &copy));
        }
}

static void check_host(const cJSON *profile, const struct buffer *host, const char *address_text)
{
        const cJSON *network = json_get(profile, "network");
        struct host_lists lists = { .allow = json_get(network, "allow"), .deny = json_get(network, "deny") };
        AUTO_JSON cJSON *anything = cJSON_Parse("[\"*\"]");
        struct endpoint target;
        struct endpoint again;
        struct in6_addr address;
        struct error err;

        if (endpoint_parse(&target, host->data, host->size, 443, &err) < 0)
                return;
        REQUIRE(endpoint_parse(&again, target.text, strlen(target.text), 0, &err) == 0);
        REQUIRE(strcmp(target.text, again.text) == 0 && target.is_address == again.is_address);
        /* No name that libc would take for an address passes as a name. */
        REQUIRE(target.is_address || !inet_aton(target.host, &(struct in_addr){ 0 }));

        rules_match(json_get(profile, "rules"), &(struct action){ ACTION_CONNECT, .host = target.host, target.port });
        hosts_list_in_full(&lists, target.host);
        if (hosts_check_name(&lists, &target, &err) == 0)
                REQUIRE(hosts_check_name(&(struct host_lists){ lists.allow, .deny = lists.allow }, &target, &err) < 0);
        if (!address_parse(&address, address_text))
                return;
        if (hosts_check_address(&lists, &target, &address, false, &err) == 0)
                REQUIRE(cJSON_GetArraySize(lists.allow) > 0);
        if (hosts_check_address(&(struct host_lists){ anything }, &target, &address, false, &err) == 0)
                REQUIRE(address_classify(&address) == ADDRESS_PUBLIC);
}

static void check_profile(struct profile *profile, struct input *input)
{
        AUTO_BUFFER struct buffer subject = input_part(input);
        AUTO_BUFFER struct buffer host = input_part(input);
        AUTO_BUFFER struct buffer address = input_part(input);
        struct error err;

        if (profile_check(profile->json, &err) < 0)
                return;
        profile_inherit(profile->json, defaults, false);
        REQUIRE(profile_check(profile->json, &err) == 0);
        if (profile_resolve(profile, &err) < 0)
                return;
        require_strict_json(profile->json);
        REQUIRE(profile->limits.memory_bytes > 0 && profile->limits.pids > 0 && profile->limits.microcpus > 0);
        if (profile_permits(profile, &(struct credentials){ 4321, 4321 }))
                REQUIRE(json_get(profile->json, "users") || json_get(profile->json, "groups"));

        check_command(json_get(profile->json, "rules"), subject.data);
        check_path(json_get(profile->json, "rules"), subject.data);
        check_host(profile->json, &host, address.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
        struct input input = { (const char *)data, size };
        AUTO_BUFFER struct buffer file = input_part(&input);
        struct profile *profile = calloc(1, sizeof(*profile));
        struct error err;

        profile->json = json_parse(file.data, file.size, &err);
        if (profile->json && filter_compile(profile->json, &profile->filter, &err) == 0)
                REQUIRE(profile->filter.size > 0 && profile->filter.size % sizeof(struct sock_filter) == 0);
        if (profile->json)
                check_profile(profile, &input);
        profile_free(profile);
        return 0;
}
