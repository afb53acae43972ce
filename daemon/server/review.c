#include "server/review.h"

#include <string.h>
#include <sys/socket.h>

#include "base/fs.h"
#include "server/admission.h"
#include "server/approvals.h"
#include "server/observation.h"
#include "server/secrets.h"
#include "server/task.h"

struct review {
        LIST_ENTRY(review) link;
        struct sandbox *source; /* NULL once the review is dropped */
        struct sandbox *copy;
        struct call *call; /* the submit, until it is answered */
        struct approval *approval;
        cJSON *rule;
        cJSON *answer;
        cJSON *result;
        int steps_under_way; /* it is not freed before they end */
        bool has_no_outputs;
        bool copy_failed;
        struct error copy_failure;
};

static void free_if_done(struct review *review)
{
        if (review->source || review->steps_under_way > 0)
                return;
        cJSON_Delete(review->rule);
        cJSON_Delete(review->answer);
        cJSON_Delete(review->result);
        free(review);
}

static void drop(struct review *review, const struct error *reason)
{
        if (!TAKE_PTR(review->source))
                return;
        LIST_REMOVE(review, link);
        review->steps_under_way++;
        if (review->call)
                call_fail(TAKE_PTR(review->call), reason);
        if (review->approval)
                approval_withdraw(review->approval);
        review->copy->server->metrics.claimed--;
        sandbox_destroy(TAKE_PTR(review->copy), NULL);
        review->steps_under_way--;
        free_if_done(review);
}

static struct review *find(const struct server *server, const struct sandbox *sandbox)
{
        struct review *review;
        LIST_FOREACH(review, &server->reviews, link)
                if (!sandbox || review->source == sandbox || review->copy == sandbox)
                        return review;
        return NULL;
}

void reviews_drop(struct server *server, const struct sandbox *sandbox, const struct error *reason)
{
        for (struct review *review; (review = find(server, sandbox));)
                drop(review, reason);
}

static void on_decided(void *context, const struct error *refusal)
{
        struct review *review = context;
        review->approval = NULL;
        if (refusal)
                drop(review, refusal);
        else
                call_reply(TAKE_PTR(review->call), cJSON_Duplicate(review->result, true));
}

static int ask(struct review *review, const cJSON *hashed, struct error *err)
{
        review->result = cJSON_Duplicate(hashed, true);
        secrets_mask_json(&review->source->secrets, review->result);
        json_set(review->result, "answer", TAKE_PTR(review->answer));
        cJSON_DeleteItemFromObjectCaseSensitive(review->result, "text");
        struct question question = {
                .sandbox = review->source,
                .rule = review->rule,
                .details = cJSON_Duplicate(review->result, true),
                .copy = review->copy,
                .done = on_decided,
                .context = review,
        };
        observe_submit(review->call->params, &review->source->blueprint.limits, review->result);
        if (json_flag(hashed, "truncated", false)) {
                cJSON_Delete(question.details);
                return error_set(err, ERR_LIMIT_EXCEEDED, "the outputs are too many or too large to be reviewed");
        }
        review->approval = approval_ask_for_call(review->call, &question, err);
        return review->approval ? 0 : -EDQUOT;
}

static void on_hashed(void *context, const cJSON *result, const struct error *failure)
{
        struct review *review = context;
        struct error err;

        review->steps_under_way--;
        if (!review->source)
                free_if_done(review);
        else if (failure || ask(review, result, &err) < 0)
                drop(review, failure ? failure : &err);
}

static void start_step(struct review *review, struct sandbox *sandbox, const char *method, cJSON *params,
                       int channel_fd, call_done *done)
{
        review->steps_under_way++;
        task_begin_own(sandbox, method, params, channel_fd, done, review);
}

static void end_step(struct review *review)
{
        if (--review->steps_under_way > 0)
                return;
        if (!review->source)
                free_if_done(review);
        else if (review->copy_failed && !review->has_no_outputs)
                drop(review, &review->copy_failure);
        else
                start_step(review, review->copy, "submit", cJSON_CreateObject(), -1, on_hashed);
}

static void on_copied(void *context, const cJSON *result, const struct error *failure)
{
        struct review *review = context;
        if (failure && !TAKE_VALUE(review->copy_failed, true)) {
                review->copy_failure = *failure;
                error_prefix(&review->copy_failure, "cannot copy the outputs for review");
        }
        end_step(review);
}

static void on_packed(void *context, const cJSON *result, const struct error *failure)
{
        ((struct review *)context)->has_no_outputs = failure && failure->kind == ERR_NOT_FOUND;
        on_copied(context, result, failure);
}

static void on_answer(void *context, const cJSON *result, const struct error *failure)
{
        struct review *review = context;
        review->answer = cJSON_Duplicate(cJSON_GetObjectItemCaseSensitive(result, "answer"), false);
        if (failure)
                drop(review, failure);
        end_step(review);
}

static cJSON *outputs_params(void)
{
        cJSON *params = cJSON_CreateObject();
        json_set_text(params, "path", REVIEWED_FOLDER);
        return params;
}

static void cancel_review(struct call *call)
{
        struct error reason;
        error_format(&reason, ERR_CANCELLED, "the submit was cancelled while it waited for approval");
        drop(call->context, &reason);
}

/* It has no owner's claim, so only the review can reach it, and an owner whose quota is full can still submit. */
static struct sandbox *make_copy(const struct sandbox *source, struct error *err)
{
        if (admission_check_daemon(source->server, &source->blueprint, err) < 0)
                return NULL;
        struct sandbox *copy = sandbox_new(source->server, &source->blueprint, NULL);
        if (!copy) {
                error_format_errno(err, ENOMEM, "make a sandbox for the review");
                return NULL;
        }
        copy->blueprint.limits.lifetime_usec = copy->blueprint.limits.idle_usec = 0;
        copy->blueprint.network = NETWORK_NONE;
        if (sandbox_start(copy, &(struct sandbox_spec){ 0 }, NULL, err) == 0)
                return copy;
        sandbox_destroy(copy, NULL);
        return NULL;
}

int review_start(struct call *call, struct sandbox *sandbox, const cJSON *rule, struct error *err)
{
        struct review *earlier = find(call->server, sandbox);
        if (earlier && earlier->call)
                return error_set(err, ERR_EXISTS, "a submit of this sandbox is waiting for approval already");
        if (earlier && json_flag(call->params, "reuse_approved", false))
                return call_reply(call, cJSON_Duplicate(earlier->result, true));
        if (earlier)
                drop(earlier, NULL);

        int ends[2];
        AUTO_FREE struct review *draft = calloc(1, sizeof(*draft));
        if (!draft || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
                return error_errno(err, errno, "start the review");
        draft->copy = make_copy(sandbox, err);
        if (!draft->copy) {
                close_many(ends, 2);
                return -EINVAL;
        }

        struct review *review = TAKE_PTR(draft);
        review->source = sandbox;
        review->call = call;
        review->rule = cJSON_Duplicate(rule, true);
        LIST_INSERT_HEAD(&call->server->reviews, review, link);
        call->server->metrics.claimed++;
        call->context = review;
        call->cancel = cancel_review;

        /* Counted as a step, since the others may end at once. */
        review->steps_under_way++;
        start_step(review, review->copy, "upload_tree", outputs_params(), ends[0], on_copied);
        start_step(review, sandbox, "download_tree", outputs_params(), ends[1], on_packed);
        start_step(review, sandbox, "submit", cJSON_Duplicate(call->params, true), -1, on_answer);
        end_step(review);
        return 0;
}

struct sandbox *review_deliverer(struct sandbox *sandbox, const char *path, struct error *err)
{
        const struct review *review = find(sandbox->server, sandbox);

        if (is_within(path, REVIEWED_FOLDER) && review && !review->call)
                return review->copy;
        if (!is_within(path, REVIEWED_FOLDER) && !is_within(REVIEWED_FOLDER, path))
                return sandbox;
        error_format(err, ERR_DENIED,
                     "profile '%s' lets " REVIEWED_FOLDER " leave only by itself, after a submit that was approved",
                     sandbox->blueprint.profile);
        return NULL;
}
