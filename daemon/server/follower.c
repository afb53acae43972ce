#include "server/follower.h"

#include <string.h>

#include "base/io.h"
#include "server/call.h"

static bool is_follower(const struct call *call)
{
        return strcmp(json_text(json_get(call->request, "params"), "sandbox", ""), ".") == 0;
}

static void name_sandbox(struct call *call, const char *id)
{
        json_set_text(json_get(call->request, "params"), "sandbox", id);
}

static int refuse(struct error *err)
{
        return error_set(err, ERR_NOT_FOUND,
                         "the sandbox '.' is that of the create just before; there was none, or it failed");
}

/* A waiting call's context is its leader, until that ends. */
static void stop_waiting(struct call *call)
{
        struct followers *followers = TAKE_PTR(call->waits_among);
        TAILQ_REMOVE(&followers->waiting, call, follower_link);
        call->cancel = NULL;
        call->context = NULL;
}

static void resume_followers(struct timer *timer)
{
        struct followers *followers = CONTAINER_OF(timer, struct followers, due);
        struct error err;

        timer_stop(timer);
        for (struct call *call = TAILQ_FIRST(&followers->waiting); call;) {
                if (call->context) {
                        call = TAILQ_NEXT(call, follower_link);
                        continue;
                }
                stop_waiting(call);
                if (is_follower(call) && refuse(&err) < 0)
                        call_fail(call, &err);
                else
                        call_run(call);
                call = TAILQ_FIRST(&followers->waiting);
        }
}

void followers_note_request(struct connection *connection, struct call *call)
{
        struct followers *followers = &connection->followers;

        /* So that no request overtakes them. */
        if (timer_is_running(&followers->due))
                resume_followers(&followers->due);
        if (call && is_follower(call) && strcmp(json_text(call->request, "method", ""), "create") != 0)
                return;
        followers->sandbox[0] = '\0';
        followers->leader = call && strcmp(json_text(call->request, "method", ""), "create") == 0 ? call : NULL;
}

/* They go on in a later turn, since the create may end in the middle of the sandbox's own work. */
void followers_note_end(struct call *call, const cJSON *result)
{
        struct followers *followers = call->connection ? &call->connection->followers : NULL;
        const char *id = json_text(result, "sandbox", NULL);
        struct call *waiting;

        /* Without a sandbox, nothing masks the secrets that its create gave. */
        if (is_follower(call))
                cJSON_Delete(TAKE_PTR(call->audit.params));
        if (followers && followers->leader == call) {
                followers->leader = NULL;
                FORMAT(followers->sandbox, "%s", id ? id : "");
        }
        if (!followers || call->follower_count == 0)
                return;
        TAILQ_FOREACH(waiting, &followers->waiting, follower_link) {
                if (waiting->context != call)
                        continue;
                waiting->context = NULL;
                if (id)
                        name_sandbox(waiting, id);
        }
        timer_start(&followers->due, 0, resume_followers);
}

static void cancel_waiting(struct call *call)
{
        struct error err;
        error_format(&err, ERR_CANCELLED, "the call was cancelled before its sandbox was ready");
        stop_waiting(call);
        call_fail(call, &err);
}

int follower_resolve(struct call *call, struct error *err)
{
        struct followers *followers = call->connection ? &call->connection->followers : NULL;
        if (!followers || !is_follower(call))
                return 0;
        /* All that wait for a create go on in one turn of the loop. */
        if (call->request_size > LIMIT_FOLLOWER_BYTES)
                return error_set(err, ERR_LIMIT_EXCEEDED, "a request for '.' may have %d KiB; give the sandbox's id",
                                 (int)(LIMIT_FOLLOWER_BYTES / KIB));
        if (followers->sandbox[0]) {
                name_sandbox(call, followers->sandbox);
                return 0;
        }
        if (!followers->leader || followers->leader == call)
                return refuse(err);
        if (followers->leader->follower_count >= LIMIT_FOLLOWERS)
                return error_set(err, ERR_LIMIT_EXCEEDED, "no more than %d calls may wait for one create",
                                 LIMIT_FOLLOWERS);
        if (call_admit(call, err) < 0)
                return -EDQUOT;

        followers->leader->follower_count++;
        call->context = followers->leader;
        call->waits_among = followers;
        call->cancel = cancel_waiting;
        TAILQ_INSERT_TAIL(&followers->waiting, call, follower_link);
        return 1;
}
