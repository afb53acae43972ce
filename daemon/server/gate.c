#include "server/gate.h"

#include <string.h>

#include "base/io.h"
#include "server/registry.h"
#include "server/review.h"
#include "server/task.h"

struct ruling {
        enum verdict verdict;
        const cJSON *rule;
};

struct host_question {
        struct sandbox *sandbox;
        char endpoint[320];
        approval_done *done;
        void *context;
};

static int find_rules(const struct sandbox *sandbox, const cJSON **rules, struct error *err)
{
        const struct profile *profile = policy_find(&sandbox->server->policy, sandbox->blueprint.profile);
        if (!profile)
                return error_set(err, ERR_DENIED, "the operator has removed this sandbox's profile, '%s'",
                                 sandbox->blueprint.profile);
        *rules = json_get(profile->json, "rules");
        return 0;
}

/* A call that does several things gets the strictest of their rulings. */
static void judge(struct ruling *ruling, const cJSON *rules, const struct action *action)
{
        const cJSON *rule = rules_match(rules, action);
        if (rule_verdict(rule) > ruling->verdict)
                *ruling = (struct ruling){ rule_verdict(rule), rule };
}

static void judge_path(struct ruling *ruling, const cJSON *rules, enum action_kind kind, const char *path,
                       bool whole_tree)
{
        AUTO_BUFFER struct buffer normal = { 0 };
        rules_normal_path(&normal, GUEST_WORKDIR, path);
        judge(ruling, rules,
              &(struct action){ kind, .path = normal.failed ? "/" : normal.data,
                                .whole_tree = whole_tree || normal.failed });
}

/* Input that cannot be read in advance may hold any command. */
static void judge_command(struct ruling *ruling, const cJSON *rules, const cJSON *params)
{
        AUTO_BUFFER struct buffer line = { 0 };
        const cJSON *word;

        cJSON_ArrayForEach(word, json_get(params, "argv"))
                buffer_printf(&line, "%s%s", line.size > 0 ? " " : "", word->valuestring);
        if (json_get(params, "stdin"))
                buffer_printf(&line, "\n%s", json_text(params, "stdin", ""));
        judge(ruling, rules,
              &(struct action){
                      ACTION_RUN,
                      .command = json_text(params, "command", json_text(params, "code", line.data)),
                      .interactive = line.failed || json_get(params, "terminal") || json_get(params, "stdin_base64"),
              });
}

bool gate_is_reading(const struct call *call)
{
        const struct guest_method *method = call->method->guest;
        if (method->tool == TOOL_EDITOR)
                return strcmp(json_text(call->params, "command", ""), "view") == 0;
        return method->tool == TOOL_FILES && !(method->channels & CHANNEL_INPUT);
}

static struct ruling judge_call(const struct call *call, const cJSON *rules)
{
        const struct guest_method *method = call->method->guest;
        struct ruling ruling = { VERDICT_ALLOW };

        if (method->tool == TOOL_SUBMIT) {
                judge(&ruling, rules, &(struct action){ ACTION_SUBMIT });
                if (json_get(call->params, "answer_path"))
                        judge_path(&ruling, rules, ACTION_READ, json_text(call->params, "answer_path", ""), false);
        } else if (method->tool == TOOL_EDITOR || method->tool == TOOL_FILES) {
                judge_path(&ruling, rules, gate_is_reading(call) ? ACTION_READ : ACTION_WRITE,
                           json_text(call->params, "path", "/"),
                           method->frame == GUEST_UPLOAD_TREE || method->frame == GUEST_DOWNLOAD_TREE);
        } else {
                judge_command(&ruling, rules, call->params);
        }
        return ruling;
}

/* Takes `details`. */
static int deny(const struct sandbox *sandbox, const cJSON *rule, cJSON *details, struct error *err)
{
        const char *reason = json_text(rule, "reason", NULL);
        json_set_text(details, "outcome", "denied");
        json_set(details, "rule", cJSON_Duplicate(rule, true));
        audit_note(sandbox->server, "decision", sandbox, details);
        return error_set(err, ERR_DENIED, "a rule of profile '%s' denies this%s%s", sandbox->blueprint.profile,
                         reason ? ": " : "", reason ? reason : "");
}

bool gate_holds_outputs(const struct sandbox *sandbox)
{
        const cJSON *rules = NULL;
        struct error ignored;
        return find_rules(sandbox, &rules, &ignored) < 0 ||
               rule_verdict(rules_match(rules, &(struct action){ ACTION_SUBMIT })) != VERDICT_ALLOW;
}

/* Where submit is gated, the outputs leave only as the copy that was approved. */
static int begin(struct call *call, struct sandbox *sandbox, struct error *err)
{
        const struct guest_method *method = call->method->guest;
        AUTO_BUFFER struct buffer path = { 0 };
        const cJSON *rules = NULL;

        if (find_rules(sandbox, &rules, err) < 0)
                return -EINVAL;
        if (method->tool == TOOL_FILES && (method->channels & CHANNEL_OUTPUT) && gate_holds_outputs(sandbox)) {
                rules_normal_path(&path, GUEST_WORKDIR, json_text(call->params, "path", "/"));
                sandbox = review_deliverer(sandbox, path.failed ? "/" : path.data, err);
        }
        return sandbox ? task_begin(call, sandbox, err) : -EACCES;
}

static void on_call_decided(void *context, const struct error *refusal)
{
        struct call *call = context;
        struct error err;

        call->cancel = NULL;
        struct sandbox *sandbox = refusal ? NULL : registry_find(call, &err);
        if (!sandbox || (call->proceed ? call->proceed(call, &err) : begin(call, sandbox, &err)) < 0)
                call_fail(call, refusal ? refusal : &err);
}

static void cancel_waiting_call(struct call *call)
{
        approval_withdraw(call->context);
}

/* For a ruling that does not allow the call. */
static int stop_call(struct call *call, struct sandbox *sandbox, struct ruling ruling, struct error *err)
{
        if (ruling.verdict == VERDICT_DENY) {
                cJSON *details = cJSON_CreateObject();
                json_set_text(details, "method", call->method->name);
                return deny(sandbox, ruling.rule, details, err);
        }
        struct question question = {
                .sandbox = sandbox, .rule = ruling.rule, .done = on_call_decided, .context = call
        };
        call->context = approval_ask_for_call(call, &question, err);
        call->cancel = call->context ? cancel_waiting_call : NULL;
        return call->context ? 0 : -EDQUOT;
}

int gate_pass(struct call *call, struct sandbox *sandbox, struct error *err)
{
        const cJSON *rules = NULL;
        if (find_rules(sandbox, &rules, err) < 0)
                return -EINVAL;
        if (cJSON_GetArraySize(rules) == 0)
                return task_begin(call, sandbox, err);

        struct ruling ruling = judge_call(call, rules);
        if (ruling.verdict == VERDICT_ALLOW)
                return begin(call, sandbox, err);
        if (ruling.verdict == VERDICT_ASK && call->method->guest->tool == TOOL_SUBMIT)
                return review_start(call, sandbox, ruling.rule, err);
        return stop_call(call, sandbox, ruling, err);
}

int gate_pass_tree(struct call *call, struct sandbox *sandbox, enum action_kind kind, const char *path,
                   struct error *err)
{
        struct ruling ruling = { VERDICT_ALLOW };
        const cJSON *rules = NULL;

        if (sandbox_check_alive(sandbox, err) < 0 || find_rules(sandbox, &rules, err) < 0)
                return -EINVAL;
        judge_path(&ruling, rules, kind, path, true);
        return ruling.verdict == VERDICT_ALLOW ? call->proceed(call, err) : stop_call(call, sandbox, ruling, err);
}

bool gate_has_host_rules(const struct sandbox *sandbox)
{
        const cJSON *rules = NULL;
        struct error ignored;
        return find_rules(sandbox, &rules, &ignored) < 0 || rules_may_stop_connections(rules);
}

/* One install makes many connections, so an approval holds for its host and port while the sandbox lasts. */
static void on_host_decided(void *context, const struct error *refusal)
{
        AUTO_FREE struct host_question *asked = context;
        cJSON **approved = &asked->sandbox->approved_hosts;

        if (!refusal && (*approved || (*approved = cJSON_CreateArray())))
                cJSON_AddItemToArray(*approved, cJSON_CreateString(asked->endpoint));
        asked->done(asked->context, refusal);
}

/* Returns 1 if a person has been asked. */
static int check_host(const struct host_question *about, const char *host, int port, struct error *err)
{
        struct sandbox *sandbox = about->sandbox;
        struct ruling ruling = { VERDICT_ALLOW };
        const cJSON *rules = NULL;

        if (sandbox_check_alive(sandbox, err) < 0 || find_rules(sandbox, &rules, err) < 0)
                return -EINVAL;
        judge(&ruling, rules, &(struct action){ ACTION_CONNECT, .host = host, .port = port });
        if (ruling.verdict == VERDICT_ALLOW ||
            (ruling.verdict == VERDICT_ASK && json_array_has_text(sandbox->approved_hosts, about->endpoint)))
                return 0;

        AUTO_JSON cJSON *details = cJSON_CreateObject();
        json_set_text(details, "host", host);
        json_set_integer(details, "port", port);
        if (ruling.verdict == VERDICT_DENY)
                return deny(sandbox, ruling.rule, TAKE_PTR(details), err);

        struct host_question *asked = malloc(sizeof(*asked));
        if (!asked)
                return error_errno(err, ENOMEM, "ask for approval");
        *asked = *about;
        struct question question = { sandbox,           sandbox->blueprint.owner, ruling.rule,
                                     TAKE_PTR(details), .done = on_host_decided,  .context = asked };
        if (approval_ask(&question, err))
                return 1;
        free(asked);
        return -EDQUOT;
}

void gate_check_host(struct sandbox *sandbox, const char *host, int port, approval_done *done, void *context)
{
        struct host_question about = { .sandbox = sandbox, .done = done, .context = context };
        struct error err;

        FORMAT(about.endpoint, "%d %s", port, host);
        int r = check_host(&about, host, port, &err);
        if (r <= 0)
                done(context, r < 0 ? &err : NULL);
}

void gate_close(struct sandbox *sandbox, const struct error *reason)
{
        approvals_withdraw_all(sandbox, reason);
        reviews_drop(sandbox->server, sandbox, reason);
}
