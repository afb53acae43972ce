#include "server/snapshot_records.h"

#include <fcntl.h>
#include <string.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/io.h"
#include "base/log.h"
#include "server/registry.h"

#define FRESH "fresh"
#define DURABLE "json"
#define SHELL "shell"

/* Most snapshots of a search are gone by then, and never reach the disk. */
enum {
        SYNC_DELAY_S = 5
};

static struct {
        int folder_fd;
        char boot[64];
        struct timer delay;
        struct job sync;
        struct server *server;
        bool syncing;
} records = { .folder_fd = -1 };

struct file_name {
        char text[RANDOM_ID_SIZE + 8];
};

static struct file_name file_of(const char *id, const char *kind)
{
        struct file_name name;
        FORMAT(name.text, "%s.%s", id, kind);
        return name;
}

static bool begin_sync(void)
{
        struct snapshot *snapshot;
        bool any = false;
        TAILQ_FOREACH(snapshot, &records.server->snapshots, link) {
                if (snapshot->durability != SNAPSHOT_DURABLE && !snapshot->connection) {
                        snapshot->durability = SNAPSHOT_SYNCING;
                        any = true;
                }
        }
        return any;
}

static void end_sync(void)
{
        struct snapshot *snapshot;
        TAILQ_FOREACH(snapshot, &records.server->snapshots, link)
                if (snapshot->durability == SNAPSHOT_SYNCING &&
                    renameat(records.folder_fd, file_of(snapshot->id, FRESH).text, records.folder_fd,
                             file_of(snapshot->id, DURABLE).text) == 0)
                        snapshot->durability = SNAPSHOT_DURABLE;
}

static void sync_later(void);

static void on_synced(void *context, struct fields result, const struct error *failure)
{
        records.syncing = false;
        if (failure)
                log_error("%s", failure->message);
        else
                end_sync();
        sync_later();
}

static void sync_now(struct timer *timer)
{
        if (records.syncing || !begin_sync())
                return;
        records.syncing = true;
        records.sync = (struct job){ .user = records.server->root, .done = on_synced, .type = JOB_SYNC };
        crew_submit(&records.server->janitors, &records.sync);
}

static void sync_later(void)
{
        if (!timer_is_running(&records.delay))
                timer_start(&records.delay, SYNC_DELAY_S * USEC_PER_SEC, sync_now);
}

void snapshot_records_close(struct server *server)
{
        timer_stop(&records.delay);
        if (records.folder_fd >= 0 && begin_sync() && syncfs(records.folder_fd) == 0) {
                end_sync();
                fsync(records.folder_fd);
        }
        close_and_reset(&records.folder_fd);
}

static int write_fresh(const struct snapshot *snapshot)
{
        AUTO_JSON cJSON *json = cJSON_CreateObject();
        AUTO_BUFFER struct buffer text = { 0 };

        json_set_text(json, "name", snapshot->name);
        json_set_integer(json, "owner", snapshot->owner->uid);
        cJSON_AddNumberToObject(json, "created", snapshot->created);
        cJSON_AddNumberToObject(json, "expires", snapshot->expires);
        json_set_text(json, "image", snapshot->image);
        json_set_text(json, "digest", snapshot->digest);
        json_set_text(json, "source", snapshot->source);
        json_set_text(json, "profile", snapshot->profile);
        json_set(json, "layers", layers_to_json(snapshot->layers));
        json_set_text(json, "boot", records.boot);
        json_print(&text, json);
        buffer_append_text(&text, "\n");
        if (text.failed)
                return -ENOMEM;

        sync_later();
        AUTO_CLOSE int fd =
                openat(records.folder_fd, file_of(snapshot->id, FRESH).text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        return fd < 0 ? -errno : write_all(fd, text.data, text.size);
}

int snapshot_record_write(const struct snapshot *snapshot, const char *draft, struct error *err)
{
        char shell[NAME_MAX];
        FORMAT(shell, "%s/" DRAFT_SHELL, draft);
        int r = or_errno(renameat(snapshot->server->store.drafts_fd, shell, records.folder_fd,
                                  file_of(snapshot->id, SHELL).text));
        if (r == 0 && !snapshot->connection)
                r = write_fresh(snapshot);
        return r < 0 ? error_errno(err, r, "record the snapshot") : 0;
}

static int remove_files(const char *id)
{
        static const char *const kinds[] = { DURABLE, FRESH, SHELL };
        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
                if (unlinkat(records.folder_fd, file_of(id, kinds[i]).text, 0) < 0 && errno != ENOENT)
                        return -errno;
        return 0;
}

int snapshot_record_remove(const struct snapshot *snapshot, struct error *err)
{
        int r = remove_files(snapshot->id);
        return r < 0 ? error_errno(err, r, "remove snapshot %s", snapshot->id) : 0;
}

int snapshot_record_read_shell(const struct snapshot *snapshot, struct buffer *out, struct error *err)
{
        int r = read_file_at(records.folder_fd, file_of(snapshot->id, SHELL).text, LIMIT_SNAPSHOT_SHELL_BYTES, out);
        return r < 0 ? error_errno(err, r, "read the shell's state in snapshot %s", snapshot->id) : 0;
}

static int take_up(struct server *server, const char *id, const cJSON *json, bool durable, struct error *err)
{
        AUTO_LAYER struct layer *layers = layers_from_json(server, json_get(json, "layers"), err);
        struct snapshot model = {
                .server = server,
                .owner = user_get(&server->users, &server->config, json_integer(json, "owner", 0)),
                .layers = layers,
                .created = json_number(json, "created", 0),
                .expires = json_number(json, "expires", 0),
                .durability = durable ? SNAPSHOT_DURABLE : SNAPSHOT_FRESH,
        };
        if (!layers)
                return -EINVAL;
        FORMAT(model.id, "%s", id);
        FORMAT(model.name, "%s", json_text(json, "name", ""));
        FORMAT(model.image, "%s", json_text(json, "image", ""));
        FORMAT(model.digest, "%s", json_text(json, "digest", ""));
        FORMAT(model.source, "%s", json_text(json, "source", ""));
        FORMAT(model.profile, "%s", json_text(json, "profile", DEFAULT_PROFILE));
        return model.owner && snapshot_add(&model) ? 0 : error_errno(err, ENOMEM, "take it up");
}

static bool exists(const char *id, const char *kind)
{
        return faccessat(records.folder_fd, file_of(id, kind).text, F_OK, 0) == 0 || errno != ENOENT;
}

static int recover(struct server *server, const char *id, struct error *err)
{
        bool durable = exists(id, DURABLE);
        AUTO_JSON cJSON *json = json_load_at(records.folder_fd, file_of(id, durable ? DURABLE : FRESH).text, err);

        if (!durable && strcmp(json_text(json, "boot", ""), records.boot) != 0) {
                if (json)
                        log_warning("snapshot %s is lost: the host went down before it reached the disk", id);
                remove_files(id);
                return 0;
        }
        if (json && take_up(server, id, json, durable, err) == 0)
                return 0;
        /* Going on would collect the layers that it needs. */
        error_prefix(err, "mend or remove %s/snapshots/%s.*", server->state_path, id);
        return -EINVAL;
}

int snapshot_records_recover(struct server *server, struct error *err)
{
        AUTO_BUFFER struct buffer boot = { 0 };
        int r = read_file_at(AT_FDCWD, "/proc/sys/kernel/random/boot_id", KIB, &boot);
        if (r < 0)
                return error_errno(err, r, "read the host's boot_id");
        FORMAT(records.boot, "%.*s", (int)strcspn(buffer_text(&boot), "\n"), buffer_text(&boot));
        records.server = server;
        records.folder_fd = open_folder_at(server->state_fd, "snapshots", 0700);
        AUTO_DIR DIR *dir = list_folder_at(server->state_fd, "snapshots");
        if (records.folder_fd < 0 || !dir)
                return error_errno(err, errno, "list %s/snapshots", server->state_path);

        /* Every snapshot has a shell's file, which is made first and removed last. */
        for (struct dirent *entry; (entry = next_entry(dir));) {
                char *kind = entry->d_name;
                const char *id = strsep(&kind, ".");
                if (is_sandbox_id(id) && kind && strcmp(kind, SHELL) == 0 && recover(server, id, err) < 0)
                        return -EINVAL;
        }
        sync_later();
        return 0;
}
