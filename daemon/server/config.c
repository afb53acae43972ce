#include "server/config.h"

#include <fcntl.h>
#include <getopt.h>
#include <grp.h>
#include <string.h>
#include <sys/sysinfo.h>

#include "base/io.h"
#include "base/limit.h"
#include "base/schema.h"

#define DEFAULT_CONFIG "/etc/sbx/sbxd.json"
#define DEFAULT_POLICY_DIR "/etc/sbx/policy"
#define DEFAULT_GROUP "sbx"

static const char usage[] =
        "Usage: sbxd [OPTION]...\n"
        "Serve sandboxes on a Unix socket. Runs as root, in the foreground.\n"
        "\n"
        "  --socket PATH             where to listen (/run/sbx.sock)\n"
        "  --group NAME              whose members may connect (" DEFAULT_GROUP ")\n"
        "  --state-dir DIR           images and sandboxes (/var/lib/sbx)\n"
        "  --policy-dir DIR          profiles beside the shipped ones (" DEFAULT_POLICY_DIR ")\n"
        "  --pool N                  ready sandboxes of each kind in recent use; 0 keeps none (8)\n"
        "  --config FILE             these settings and the quotas, as JSON (" DEFAULT_CONFIG ")\n"
        "  --cgroup PATH             a delegated cgroup v2 folder for the sandboxes\n"
        "  --images DIR              also use the images of this other state folder\n"
        "  --loop io_uring|epoll     the event loop (the first that works)\n"
        "  --ready-fd N              write a newline there once serving\n"
        "  --check-policy [PATH]...  check policy files or folders, and exit\n"
        "  --verify-audit            check the audit log's hash chain, and exit\n"
        "  --version, --help\n"
        "\n"
        "SIGHUP reloads the policy. SIGTERM ends unnamed sandboxes; named ones wait for the next sbxd.\n";

static const struct schema quota_schema[] = {
        { "sandboxes", SCHEMA_INTEGER },
        { "memory_bytes", SCHEMA_INTEGER, .min = LIMIT_MEMORY_BYTES_MIN },
        { "pids", SCHEMA_INTEGER, .min = LIMIT_PIDS_MIN, .max = 1 << 22 },
        { "connections", SCHEMA_INTEGER, .min = 1 },
        { "calls", SCHEMA_INTEGER, .min = 1 },
        { "buffered_bytes", SCHEMA_INTEGER, .min = MIB },
        { "snapshots", SCHEMA_INTEGER },
        { "snapshot_bytes", SCHEMA_INTEGER },
        { "images", SCHEMA_INTEGER },
        { "audit_bytes_per_day", SCHEMA_INTEGER, .min = KIB },
        { 0 },
};

static const struct schema audit_schema[] = {
        { "file_bytes", SCHEMA_INTEGER, .min = 4 * KIB },
        { "keep_bytes", SCHEMA_INTEGER },
        { "keep_days", SCHEMA_INTEGER, .max = 36500 },
        { "journal", SCHEMA_FLAG },
        { 0 },
};

static const struct schema config_schema[] = {
        { "socket", SCHEMA_TEXT, .min = 1 },
        { "group", SCHEMA_TEXT, .min = 1 },
        { "state_dir", SCHEMA_TEXT, .min = 1 },
        { "policy_dir", SCHEMA_TEXT, .min = 1 },
        { "pool", SCHEMA_INTEGER, .max = LIMIT_ID_RANGES },
        { "pool_total", SCHEMA_INTEGER, .max = LIMIT_ID_RANGES },
        { "cgroup", SCHEMA_TEXT, .min = 1 },
        { "images", SCHEMA_TEXT, .min = 1 },
        { "loop", SCHEMA_TEXT, .choices = (const char *const[]){ "io_uring", "epoll", NULL } },
        { "ready_fd", SCHEMA_INTEGER, .min = 1, .max = 1 << 20 },
        { "disk_reserve_bytes", SCHEMA_INTEGER },
        { "ceiling", SCHEMA_OBJECT, .members = quota_schema },
        { "per_user", SCHEMA_OBJECT, .members = quota_schema },
        { "audit", SCHEMA_OBJECT, .members = audit_schema },
        { 0 },
};

enum {
        SETTING = 1,
        CONFIG,
        CHECK_POLICY,
        VERIFY_AUDIT,
        VERSION,
        HELP = 'h'
};

static const struct option options[] = {
        { "socket", required_argument, NULL, SETTING },
        { "group", required_argument, NULL, SETTING },
        { "state-dir", required_argument, NULL, SETTING },
        { "policy-dir", required_argument, NULL, SETTING },
        { "pool", required_argument, NULL, SETTING },
        { "cgroup", required_argument, NULL, SETTING },
        { "images", required_argument, NULL, SETTING },
        { "loop", required_argument, NULL, SETTING },
        { "ready-fd", required_argument, NULL, SETTING },
        { "config", required_argument, NULL, CONFIG },
        { "check-policy", no_argument, NULL, CHECK_POLICY },
        { "verify-audit", no_argument, NULL, VERIFY_AUDIT },
        { "version", no_argument, NULL, VERSION },
        { "help", no_argument, NULL, HELP },
        { 0 },
};

static int add_setting(cJSON *flags, const char *flag, const char *value, struct error *err)
{
        char key[32];
        FORMAT(key, "%s", flag);
        for (char *dash; (dash = strchr(key, '-'));)
                *dash = '_';

        cJSON *number =
                schema_find(config_schema, key)->type == SCHEMA_INTEGER ? json_parse(value, strlen(value), err) : NULL;
        json_set(flags, key, number ? number : cJSON_CreateString(value));
        int r = schema_check(config_schema, flags, "setting", err);
        if (r < 0)
                error_prefix(err, "--%s", flag);
        return r;
}

static int read_flags(struct config *config, int argc, char **argv, cJSON *flags, const char **file, struct error *err)
{
        opterr = 0;
        for (int index = 0, option; (option = getopt_long(argc, argv, ":h", options, &index)) != -1;) {
                switch (option) {
                case SETTING:
                        if (add_setting(flags, options[index].name, optarg, err) < 0)
                                return -EINVAL;
                        break;
                case CONFIG:
                        *file = optarg;
                        break;
                case CHECK_POLICY:
                        config->check_policy = argv;
                        break;
                case VERIFY_AUDIT:
                        config->verify_audit = true;
                        break;
                case VERSION:
                case HELP:
                        fputs(option == HELP ? usage : "sbxd " SBX_VERSION "\n", stdout);
                        return 0;
                default:
                        return error_set(err, ERR_INVALID_PARAMS, "%s '%s'; see 'sbxd --help'",
                                         option == ':' ? "no value after" : "unknown option", argv[optind - 1]);
                }
        }
        if (config->check_policy)
                config->check_policy = argv + optind;
        else if (optind < argc)
                return error_set(err, ERR_INVALID_PARAMS, "unexpected argument '%s'; see 'sbxd --help'", argv[optind]);
        return 1;
}

static cJSON *read_file(const char *file, struct error *err)
{
        if (!file && access(DEFAULT_CONFIG, F_OK) < 0)
                return cJSON_CreateObject();
        file = file ? file : DEFAULT_CONFIG;

        AUTO_JSON cJSON *json = json_load_at(AT_FDCWD, file, err);
        if (!json || schema_check(config_schema, json, "key", err) == 0)
                return TAKE_PTR(json);
        error_prefix(err, "%s", file);
        return NULL;
}

static int64_t host_pids(void)
{
        AUTO_BUFFER struct buffer text = { 0 };
        read_file_at(AT_FDCWD, "/proc/sys/kernel/pid_max", KIB, &text);
        return MAX(strtoll(buffer_text(&text), NULL, 10), 1024);
}

static struct quota read_quota(const cJSON *json, struct quota fallback)
{
        return (struct quota){
                .sandboxes = json_integer(json, "sandboxes", fallback.sandboxes),
                .memory_bytes = json_integer(json, "memory_bytes", fallback.memory_bytes),
                .pids = json_integer(json, "pids", fallback.pids),
                .connections = json_integer(json, "connections", fallback.connections),
                .calls = json_integer(json, "calls", fallback.calls),
                .buffered_bytes = json_integer(json, "buffered_bytes", fallback.buffered_bytes),
                .snapshots = json_integer(json, "snapshots", fallback.snapshots),
                .snapshot_bytes = json_integer(json, "snapshot_bytes", fallback.snapshot_bytes),
                .images = json_integer(json, "images", fallback.images),
                .audit_bytes_per_day = json_integer(json, "audit_bytes_per_day", fallback.audit_bytes_per_day),
        };
}

static void read_quotas(struct config *config)
{
        struct sysinfo host = { 0 };
        sysinfo(&host);
        struct quota ceiling = {
                .sandboxes = LIMIT_ID_RANGES,
                .memory_bytes = (int64_t)(host.totalram * host.mem_unit / 10 * 9),
                .pids = host_pids() / 4 * 3,
                .connections = 16384,
                .calls = 65536,
                .buffered_bytes = 4 * GIB,
                .snapshots = 65536,
                .snapshot_bytes = LIMIT_JSON_INTEGER,
                .audit_bytes_per_day = LIMIT_JSON_INTEGER,
        };
        config->ceiling = read_quota(json_get(config->json, "ceiling"), ceiling);

        struct quota per_user = {
                .sandboxes = 1024,
                .memory_bytes = config->ceiling.memory_bytes / 4 * 3,
                .pids = config->ceiling.pids / 4 * 3,
                .connections = 1024,
                .calls = 4096,
                .buffered_bytes = 512 * MIB,
                .snapshots = 4096,
                .snapshot_bytes = 64 * GIB,
                .images = 64,
                .audit_bytes_per_day = GIB,
        };
        config->per_user = read_quota(json_get(config->json, "per_user"), per_user);
}

static struct audit_settings read_audit_settings(const cJSON *json)
{
        return (struct audit_settings){
                .file_bytes = json_integer(json, "file_bytes", 64 * MIB),
                .keep_bytes = json_integer(json, "keep_bytes", 8 * GIB),
                .keep_days = json_integer(json, "keep_days", 90),
                .journal = json_flag(json, "journal", false),
        };
}

int config_load(struct config *config, int argc, char **argv, struct error *err)
{
        AUTO_JSON cJSON *flags = cJSON_CreateObject();
        const char *file = NULL;

        int r = read_flags(config, argc, argv, flags, &file, err);
        if (r <= 0)
                return r;
        cJSON *json = config->json = read_file(file, err);
        if (!json)
                return -EINVAL;
        const cJSON *flag;
        cJSON_ArrayForEach(flag, flags)
                json_set(json, flag->string, cJSON_Duplicate(flag, false));

        config->socket = json_text(json, "socket", "/run/sbx.sock");
        config->group = json_text(json, "group", getgrnam(DEFAULT_GROUP) ? DEFAULT_GROUP : NULL);
        config->state_dir = json_text(json, "state_dir", "/var/lib/sbx");
        config->policy_dir =
                json_text(json, "policy_dir", access(DEFAULT_POLICY_DIR, F_OK) == 0 ? DEFAULT_POLICY_DIR : NULL);
        config->cgroup = json_text(json, "cgroup", NULL);
        config->images = json_text(json, "images", NULL);
        config->loop = json_text(json, "loop", NULL);
        config->ready_fd = (int)json_integer(json, "ready_fd", -1);
        config->pool = json_integer(json, "pool", 8);
        config->pool_total = json_integer(json, "pool_total", MAX(256, config->pool));
        config->disk_reserve_bytes = json_integer(json, "disk_reserve_bytes", 256 * MIB);
        config->audit = read_audit_settings(json_get(json, "audit"));
        read_quotas(config);
        return 1;
}
