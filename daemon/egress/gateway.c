#include "egress/gateway.h"

#include <ctype.h>
#include <string.h>

#include "base/limit.h"
#include "egress/ask.h"

static void wipe(struct buffer *buffer)
{
        if (buffer->data)
                explicit_bzero(buffer->data, buffer->size);
        buffer_free(buffer);
}

void plan_free(struct plan *plan)
{
        buffer_free(&plan->path);
        buffer_free(&plan->secret_name);
        wipe(&plan->secret_value);
}

const char *plan_hidden_secret(const struct plan *plan)
{
        const struct buffer *value = &plan->secret_value;
        return value->size >= plan->prefix_size + LIMIT_GATEWAY_MASKED_BYTES_MIN ? value->data + plan->prefix_size
                                                                                 : NULL;
}

/* Whether a server might find ".." in it, after decoding it any number of times, and so leave the gateway's path. */
static bool may_climb(const char *path)
{
        AUTO_FREE char *plain = strndup(path, strcspn(path, "?"));
        size_t size = 0;
        if (!plain)
                return true;

        /* In place. A decoded byte may complete another escape, as in "%%32e". */
        for (const char *at = plain; *at; at++) {
                plain[size++] = *at;
                while (size >= 3 && plain[size - 3] == '%' && isxdigit((unsigned char)plain[size - 2]) &&
                       isxdigit((unsigned char)plain[size - 1])) {
                        size -= 2;
                        plain[size - 1] = (char)strtol((char[]){ plain[size], plain[size + 1], '\0' }, NULL, 16);
                }
        }
        return memmem(plain, size, "..", 2);
}

int gateway_plan(const struct session *session, const char *path, struct plan *plan, struct error *err)
{
        AUTO_BUFFER struct buffer question = { 0 };
        CLEANUP(wipe) struct buffer answer = { 0 };
        struct url url;

        if (strncmp(path, EGRESS_GATEWAY_PATH, strlen(EGRESS_GATEWAY_PATH)) != 0)
                return error_set(err, ERR_INVALID_PARAMS, "this is the sandbox's proxy; ask it for a whole URL");
        const char *name = path + strlen(EGRESS_GATEWAY_PATH);
        const char *rest = name + strcspn(name, "/?");
        if (may_climb(rest))
                return error_set(err, ERR_DENIED, "a path for a gateway must not hold '..'");

        frame_put_bytes(&question, "name", name, MIN(rest - name, LIMIT_NAME_BYTES + 1));
        if (ask(session, EGRESS_ASK_GATEWAY, &question, &answer, err) < 0)
                return -EACCES;
        struct fields fields = { answer.data, answer.size };
        if (url_parse(&url, fields_text(fields, "url", ""), err) < 0)
                return -EINVAL;

        size_t size = strlen(url.path);
        size -= size > 0 && url.path[size - 1] == '/' && *rest == '/';
        plan->route = (struct route){ url.endpoint, url.secure ? ROUTE_HTTPS : ROUTE_HTTP, .is_gateway = true };
        buffer_printf(&plan->path, "%.*s%s", (int)size, url.path, rest);
        buffer_append_text(&plan->secret_name, fields_text(fields, "header", ""));
        buffer_printf(&plan->secret_value, "%s%s", fields_text(fields, "prefix", ""),
                      fields_text(fields, "secret", ""));
        plan->prefix_size = strlen(fields_text(fields, "prefix", ""));
        plan->route.is_restricted = fields_number(fields, "restricted", true);
        return 0;
}
