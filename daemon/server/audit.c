#include "server/audit.h"

#include <string.h>

#include "base/clock.h"
#include "base/io.h"
#include "server/registry.h"
#include "server/secrets.h"

enum {
        SLOW_CALL_S = 1
};

/* What a record keeps of a result. */
static const char *const outcome_keys[] = { "exit_code", "signal", "timed_out", "cancelled", "oom_killed",
                                            "ok",        "tool",   "size",      "digest" };

int audit_open(struct server *server, struct error *err)
{
        return audit_log_open(&server->audit.log, server->state_fd, &server->config.audit, err);
}

/* A user's share refills evenly over the day. */
static int check_share(struct user *user, struct error *err)
{
        int64_t share = user->quota->audit_bytes_per_day;
        int64_t now = now_usec();
        double repaid = (double)share * (double)(now - user->audit_counted_at) / (double)(DAY_S * USEC_PER_SEC);

        user->audit_bytes = MAX(user->audit_bytes - repaid, 0);
        user->audit_counted_at = now;
        return user_check(user, (int64_t)user->audit_bytes, share, "audit_bytes_per_day", err);
}

static int check_writable(struct server *server, struct user *user, struct error *err)
{
        return audit_log_check(&server->audit.log, err) < 0 ? -EIO : check_share(user, err);
}

static cJSON *subject_of(const struct sandbox *sandbox)
{
        char digest[sizeof(DIGEST_PREFIX) + DIGEST_SIZE] = DIGEST_PREFIX;
        cJSON *subject = cJSON_CreateObject();

        memcpy(digest + strlen(DIGEST_PREFIX), sandbox->blueprint.digest, DIGEST_SIZE);
        json_set_text(subject, "sandbox", sandbox->id);
        if (sandbox->name[0])
                json_set_text(subject, "name", sandbox->name);
        json_set_text(subject, "profile", sandbox->blueprint.profile);
        json_set_text(subject, "image_digest", digest);
        return subject;
}

static void append_members(struct buffer *record, const cJSON *object)
{
        if (!object || !object->child)
                return;
        buffer_truncate(record, record->size - 1);
        size_t joint = record->size;
        json_print(record, object);
        if (!record->failed)
                record->data[joint] = ',';
}

static void write_record(struct server *server, struct user *user, const char *event, const cJSON *subject,
                         const cJSON *details)
{
        AUTO_BUFFER struct buffer record = { 0 };
        struct audit_log *log = &server->audit.log;
        int64_t size_before = log->size + (int64_t)log->unwritten.size;

        buffer_reserve(&record, KIB);
        buffer_append_text(&record, "{\"event\":\"");
        buffer_append_text(&record, event);
        buffer_append_text(&record, "\",\"uid\":");
        buffer_append_integer(&record, user->uid);
        buffer_append_text(&record, "}");
        append_members(&record, subject);
        append_members(&record, details);
        if (record.failed || !audit_log_append(log, record.data, record.size))
                user->unrecorded++;
        user->audit_bytes += (double)(log->size + (int64_t)log->unwritten.size - size_before);
}

static void report_unrecorded(struct server *server, struct user *user)
{
        if (user->unrecorded == 0)
                return;
        AUTO_JSON cJSON *details = cJSON_CreateObject();
        json_set_integer(details, "count", TAKE_VALUE(user->unrecorded, 0));
        write_record(server, user, "unrecorded", NULL, details);
}

void audit_close(struct server *server)
{
        struct user *user;
        LIST_FOREACH(user, &server->users, link)
                report_unrecorded(server, user);
        timer_stop(&server->audit.sweep);
        buffer_free(&server->audit.unrecorded);
        audit_log_close(&server->audit.log);
}

/* Refusals and the like are only counted while they cannot be written, or they would fill the log in their turn. */
static bool has_room_for(struct server *server, struct user *user)
{
        struct error ignored;
        bool has_room = check_writable(server, user, &ignored) == 0;
        if (has_room)
                report_unrecorded(server, user);
        user->unrecorded += !has_room;
        return has_room;
}

static cJSON *describe_call(const struct call *call)
{
        cJSON *details = cJSON_CreateObject();
        const char *method = json_text(call->request, "method", "");
        json_set_bytes(details, "method", method, strnlen(method, LIMIT_NAME_BYTES));
        if (call->from_inside)
                cJSON_AddTrueToObject(details, "inside");
        if (call->audit.params)
                cJSON_AddItemReferenceToObject(details, "params", call->audit.params);
        return details;
}

/* A call that lasts gets a record now too, in case the daemon does not live to see its end. */
static void on_slow_call(struct timer *timer)
{
        const struct call *call = CONTAINER_OF(timer, struct call, audit.slow);
        AUTO_JSON cJSON *details = describe_call(call);
        write_record(call->server, call->user, "running", call->audit.subject, details);
}

void audit_begin_call(struct call *call, cJSON *summary)
{
        call->audit.params = summary;
        call->audit.started = now_usec();
}

void audit_set_subject(struct call *call, const struct sandbox *sandbox)
{
        cJSON_Delete(call->audit.subject);
        call->audit.subject = subject_of(sandbox);
        secrets_mask_json(&sandbox->secrets, call->audit.params);
}

int audit_admit(struct call *call, struct error *err)
{
        if (check_writable(call->server, call->user, err) < 0)
                return -EIO;
        report_unrecorded(call->server, call->user);
        call->audit.admitted = true;
        timer_start(&call->audit.slow, SLOW_CALL_S * USEC_PER_SEC, on_slow_call);
        return 0;
}

static void record_findings(const struct call *call, const cJSON *result)
{
        const cJSON *item;
        cJSON_ArrayForEach(item, json_get(result, "limits_hit")) {
                AUTO_JSON cJSON *details = cJSON_CreateObject();
                json_set_text(details, "limit", item->valuestring);
                write_record(call->server, call->user, "limit", call->audit.subject, details);
        }
        if (call->method->guest && call->method->guest->tool == TOOL_SUBMIT)
                cJSON_ArrayForEach(item, json_get(result, "files"))
                        write_record(call->server, call->user, "submitted", call->audit.subject, item);
}

static void record_call(const struct call *call, const cJSON *result, const struct error *err)
{
        AUTO_JSON cJSON *details = describe_call(call);
        json_set_text(details, "outcome", err ? error_kind_name(err->kind) : "ok");
        if (err)
                json_set_text(details, "message", err->message);
        for (size_t i = 0; i < ARRAY_SIZE(outcome_keys); i++) {
                cJSON *value = json_get(result, outcome_keys[i]);
                if (value && (!cJSON_IsFalse(value) || strcmp(outcome_keys[i], "ok") == 0))
                        cJSON_AddItemReferenceToObject(details, outcome_keys[i], value);
        }
        json_set_integer(details, "duration_us", now_usec() - call->audit.started);
        write_record(call->server, call->user, "call", call->audit.subject, details);
        if (!err)
                record_findings(call, result);
}

void audit_end_call(struct call *call, const cJSON *result, const struct error *err)
{
        struct audit_entry *entry = &call->audit;
        bool was_carried_out = entry->admitted || (!err && entry->subject);
        bool is_silent = entry->started == 0 || (!err && call->method->polls);

        if (!is_silent && (was_carried_out || has_room_for(call->server, call->user)))
                record_call(call, result, err);
        timer_stop(&entry->slow);
        cJSON_Delete(entry->subject);
        cJSON_Delete(entry->params);
}

static void end_unrecorded(struct timer *timer)
{
        struct server *server = CONTAINER_OF(timer, struct server, audit.sweep);
        AUTO_BUFFER struct buffer ids = TAKE_VALUE(server->audit.unrecorded, (struct buffer){ 0 });

        for (size_t at = 0; at < ids.size; at += RANDOM_ID_SIZE) {
                struct sandbox *sandbox = registry_find_by_id(server, ids.data + at);
                if (sandbox && sandbox->state < SANDBOX_ENDING)
                        sandbox_end(sandbox, "its connections could no longer be recorded in the audit log");
        }
}

void audit_note(struct server *server, const char *event, const struct sandbox *sandbox, cJSON *details)
{
        struct user *user = sandbox ? sandbox->blueprint.owner : server->root;
        AUTO_JSON cJSON *subject = sandbox ? subject_of(sandbox) : NULL;
        struct error ignored;

        /* Connections come without a call that could be refused, so the sandbox itself has to stop. */
        if (sandbox && strcmp(event, "connection") == 0 && check_writable(server, user, &ignored) < 0) {
                buffer_append(&server->audit.unrecorded, sandbox->id, RANDOM_ID_SIZE);
                if (!timer_is_running(&server->audit.sweep))
                        timer_start(&server->audit.sweep, 0, end_unrecorded);
        }
        if (sandbox)
                secrets_mask_json(&sandbox->secrets, details);
        write_record(server, user, event, subject, details);
        cJSON_Delete(details);
}

void audit_note_bad_request(struct server *server, struct user *user, const struct error *err)
{
        if (!has_room_for(server, user))
                return;
        AUTO_JSON cJSON *details = cJSON_CreateObject();
        json_set_text(details, "outcome", error_kind_name(err->kind));
        json_set_text(details, "message", err->message);
        write_record(server, user, "call", NULL, details);
}
