#include "server/call.h"

#include <math.h>
#include <string.h>

#include "server/registry.h"
#include "server/streams.h"
#include "server/summary.h"
#include "server/tools.h"

#define CALL_OVERHEAD_BYTES KIB

/* cJSON takes about this much for a value, even one that is two bytes of a request. */
#define VALUE_OVERHEAD_BYTES 128

static const struct schema request_schema[] = {
        { "jsonrpc", SCHEMA_TEXT, .required = true, .choices = (const char *const[]){ "2.0", NULL } },
        { "method", SCHEMA_TEXT, .required = true },
        { "id", SCHEMA_ANY },
        { "params", SCHEMA_ANY },
        { 0 },
};

void call_print_id(struct buffer *out, const cJSON *id)
{
        /* cJSON would round a number of 16 digits. */
        if (cJSON_IsNumber(id) && id->valuedouble == (double)(int64_t)id->valuedouble)
                buffer_append_integer(out, (int64_t)id->valuedouble);
        else
                json_print(out, id);
}

cJSON *call_notice(const struct call *call)
{
        AUTO_BUFFER struct buffer id = { 0 };
        cJSON *params = cJSON_CreateObject();
        call_print_id(&id, call->id);
        cJSON_AddRawToObject(params, "call", buffer_text(&id));
        return params;
}

static bool is_valid_id(const cJSON *id)
{
        if (!id)
                return false;
        if (cJSON_IsString(id))
                return strlen(id->valuestring) <= LIMIT_REQUEST_ID_BYTES;
        return cJSON_IsNull(id) || (cJSON_IsNumber(id) && fabs(id->valuedouble) <= (double)LIMIT_JSON_INTEGER);
}

static int check_request(const cJSON *request, const cJSON *id, struct error *err)
{
        if (!cJSON_IsObject(request))
                return error_set(err, ERR_INVALID_REQUEST,
                                 "a request must be a JSON object; batches are not supported");
        if (id && !is_valid_id(id))
                return error_set(err, ERR_INVALID_REQUEST,
                                 "an id must be a number below 2^53, or a string of at most %d bytes",
                                 LIMIT_REQUEST_ID_BYTES);
        int r = schema_check(request_schema, request, "member", err);
        err->kind = ERR_INVALID_REQUEST;
        return r;
}

static void detach(struct call *call)
{
        streams_close(call);
        if (TAKE_PTR(call->connection))
                LIST_REMOVE(call, link);
}

static void call_free(struct call *call)
{
        detach(call);
        timer_stop(&call->timer);
        call->user->calls--;
        call->user->buffered_bytes -= call->charged;
        call->server->metrics.calls_in_flight--;
        cJSON_Delete(call->request);
        free(call->failure);
        free(call);
}

int call_reply(struct call *call, cJSON *result)
{
        if (call->failure) {
                cJSON_Delete(result);
                call_fail(call, call->failure);
                return 0;
        }
        if (call->tool)
                json_set_text(result, "tool", call->tool);
        followers_note_end(call, result);
        audit_end_call(call, result, NULL);
        if (call->done)
                call->done(call->done_context, result, NULL);
        if (call->connection && call->id)
                connection_send_result(call->connection, call->id, TAKE_PTR(result));
        cJSON_Delete(result);
        call_free(call);
        return 0;
}

void call_fail(struct call *call, const struct error *err)
{
        err = call->failure ? call->failure : err;
        followers_note_end(call, NULL);
        audit_end_call(call, NULL, err);
        if (call->done)
                call->done(call->done_context, NULL, err);
        if (call->connection && call->id) {
                cJSON *advice = call->tool ? tools_explain_failure(err) : NULL;
                if (advice)
                        connection_send_result(call->connection, call->id, advice);
                else
                        connection_send_error(call->connection, call->id, err);
        }
        call_free(call);
}

void call_abort(struct call *call, const struct error *err)
{
        if (!call->failure && (call->failure = malloc(sizeof(*err))))
                *call->failure = *err;
        streams_close(call);
        if (call->cancel)
                call->cancel(call);
}

void call_orphan(struct call *call, const struct error *reason)
{
        if (reason && call->id)
                connection_send_error(call->connection, call->id, reason);

        /* Cancel before closing the streams: a stream that merely ends looks like a complete input. */
        struct streams *streams = TAKE_PTR(call->streams);
        detach(call);
        if (call->cancel)
                call->cancel(call);
        streams_free(streams);
}

int call_reserve(struct call *call, int64_t bytes, struct error *err)
{
        if (user_check_room(call->user, bytes, err) < 0)
                return -EDQUOT;
        call->charged += bytes;
        call->user->buffered_bytes += bytes;
        return 0;
}

static int64_t count_values(const cJSON *json)
{
        int64_t count = 1;
        for (const cJSON *member = json->child; member; member = member->next)
                count += count_values(member);
        return count;
}

int call_admit(struct call *call, struct error *err)
{
        const struct user *user = call->user;
        if (call->charged > 0)
                return 0;
        if (call->server->metrics.calls_in_flight > call->server->config.ceiling.calls)
                return error_set(err, ERR_UNAVAILABLE,
                                 "the daemon has reached its ceiling of calls in flight; retry later");
        if (user_check(user, user->calls - 1, user->quota->calls, "calls in flight", err) < 0)
                return -EDQUOT;
        return call_reserve(call,
                            (int64_t)call->request_size + CALL_OVERHEAD_BYTES +
                                    count_values(call->request) * VALUE_OVERHEAD_BYTES,
                            err);
}

static void note_subject(struct call *call)
{
        struct error ignored;
        const struct sandbox *sandbox = json_get(call->params, "sandbox") ? registry_find(call, &ignored) : NULL;
        if (sandbox)
                audit_set_subject(call, sandbox);
}

static int run(struct call *call, struct error *err)
{
        call->params = json_get(call->request, "params") ?: json_set(call->request, "params", cJSON_CreateObject());
        int waits = follower_resolve(call, err);
        if (waits != 0)
                return MIN(waits, 0);
        note_subject(call);

        const char *name = json_text(call->request, "method", "");
        const struct method *method = call->method = method_find(name);
        if (!method)
                return error_set(err, ERR_METHOD_NOT_FOUND, "unknown method '%.100s'", name);

        if (!cJSON_IsObject(call->params))
                return error_set(err, ERR_INVALID_PARAMS, "params must be an object with named parameters");
        if (schema_check(method->params, call->params, "parameter", err) < 0)
                return -EINVAL;
        if (method->root_only && call->user->uid != 0)
                return error_set(err, ERR_DENIED, "only root may call %s; try sudo", name);
        if (!method->unmetered && call_admit(call, err) < 0)
                return -EDQUOT;
        if (!method->only_stops && !method->polls && audit_admit(call, err) < 0)
                return -EIO;
        return method->run(call, err);
}

void call_run(struct call *call)
{
        struct error err;
        if (run(call, &err) < 0)
                call_fail(call, &err);
}

static struct call *call_new(struct server *server, struct user *user)
{
        struct call *call = calloc(1, sizeof(*call));
        if (!call)
                return NULL;
        call->server = server;
        call->user = user;
        user->calls++;
        server->metrics.calls_in_flight++;
        return call;
}

struct call *call_new_own(struct server *server, struct user *user, const char *method, cJSON *params)
{
        struct call *call = params ? call_new(server, user) : NULL;
        if (!call) {
                cJSON_Delete(params);
                return NULL;
        }
        call->method = method_find(method);
        call->params = call->request = params;
        return call;
}

void call_start(struct connection *connection, struct parsed *parsed, size_t size)
{
        const cJSON *request = parsed->request;
        const cJSON *id = cJSON_IsObject(request) ? cJSON_GetObjectItemCaseSensitive(request, "id") : NULL;
        struct call *call = NULL;
        struct error err;

        if (check_request(request, id, &err) == 0 && !(call = call_new(connection->server, connection->user)))
                error_format_errno(&err, ENOMEM, "start the call");
        if (!call) {
                connection_refuse_request(connection, is_valid_id(id) ? id : NULL, &err);
                return;
        }

        call->connection = connection;
        call->request = TAKE_PTR(parsed->request);
        call->from_inside = connection->pinned[0];
        call->request_size = size;
        call->id = id;
        audit_begin_call(call, TAKE_PTR(parsed->summary));
        followers_note_request(connection, call);
        LIST_INSERT_HEAD(&connection->calls, call, link);
        call->server->metrics.calls++;
        call_run(call);
}

void call_start_inner(const struct call *outer, const char *method, cJSON *params, call_done *done, void *context)
{
        cJSON *request = cJSON_CreateObject();
        struct error err;

        json_set_text(request, "method", method);
        struct call *call = json_set(request, "params", params) ? call_new(outer->server, outer->user) : NULL;
        if (!call) {
                cJSON_Delete(request);
                error_format_errno(&err, ENOMEM, "start the call");
                done(context, NULL, &err);
                return;
        }
        call->connection = outer->connection;
        call->request = request;
        call->done = done;
        call->done_context = context;
        audit_begin_call(call, summary_of_params(params));
        LIST_INSERT_HEAD(&call->connection->calls, call, link);
        call_run(call);
}

static bool is_same_id(const cJSON *one, const cJSON *other)
{
        if (cJSON_IsNumber(one) && cJSON_IsNumber(other))
                return one->valuedouble == other->valuedouble;
        return cJSON_Compare(one, other, true);
}

struct call *call_find_target(const struct call *call, struct error *err)
{
        struct call *target;
        LIST_FOREACH(target, &call->connection->calls, link)
                if (target != call && is_same_id(target->id, json_get(call->params, "call")))
                        return target;
        error_format(err, ERR_NOT_FOUND, "no call with that id is in flight on this connection");
        return NULL;
}

struct call *call_find_started(const struct call *call, struct error *err)
{
        struct call *target = call_find_target(call, err);
        if (!target || !target->waits_among)
                return target;
        error_format(err, ERR_UNAVAILABLE, "that call is still waiting for its sandbox");
        return NULL;
}

int method_cancel(struct call *call, struct error *err)
{
        struct call *target = call_find_target(call, err);
        if (!target)
                return -ENOENT;
        if (target->cancel)
                target->cancel(target);
        return call_reply(call, NULL);
}
