/* Every decision about a connection is made here, by the profile as it is now, and recorded. */
#include <string.h>

#include "base/io.h"
#include "base/log.h"
#include "server/audit.h"
#include "server/gate.h"
#include "server/gateways.h"
#include "server/network.h"
#include "server/secrets.h"

struct inquiry {
        struct server *server;
        uint64_t generation;
        uint32_t call;
        char sandbox[RANDOM_ID_SIZE];
        struct endpoint target;
        bool is_malformed;
        const char *gateway;
};

static bool asker_lives(const struct inquiry *inquiry)
{
        const struct egress *egress = &inquiry->server->egress;
        return port_is_open(&egress->port) && egress->generation == inquiry->generation;
}

/* `fields` may be NULL. */
static void agree(const struct inquiry *inquiry, const struct buffer *fields)
{
        struct port *port = &inquiry->server->egress.port;
        size_t mark = frame_begin(&port->out, FRAME_RESULT, inquiry->call, 0);
        if (fields) {
                buffer_append(&port->out, fields->data, fields->size);
                port->out.failed |= fields->failed;
        }
        frame_end(&port->out, mark);
        port_flush(port);
}

static void record(const struct inquiry *inquiry, const struct sandbox *sandbox, const char *refusal)
{
        cJSON *details = cJSON_CreateObject();
        json_set_text(details, "host", inquiry->target.host);
        json_set_integer(details, "port", inquiry->target.port);
        json_set_text(details, "outcome", refusal ? "refused" : "allowed");
        if (refusal)
                json_set_text(details, "reason", refusal);
        if (inquiry->gateway)
                json_set_text(details, "gateway", inquiry->gateway);
        if (inquiry->is_malformed)
                cJSON_AddTrueToObject(details, "malformed");
        audit_note(inquiry->server, "connection", sandbox, details);
}

/* Without a target, there is nothing to record. */
static void refuse(const struct inquiry *inquiry, const char *reason)
{
        struct egress *egress = &inquiry->server->egress;
        struct sandbox *sandbox = egress_find(egress, inquiry->sandbox);
        struct error err;

        error_format(&err, ERR_DENIED, "%s is refused: %s", inquiry->target.port ? inquiry->target.text : "this",
                     reason);
        if (sandbox && inquiry->target.port) {
                record(inquiry, sandbox, reason);
                secrets_mask_error(&sandbox->secrets, &err);
                network_note_refusal(sandbox, err.message);
        }
        frame_write_error(&egress->port.out, inquiry->call, &err);
        port_flush(&egress->port);
}

static void on_gate(void *context, const struct error *refusal)
{
        AUTO_FREE struct inquiry *inquiry = context;
        if (!asker_lives(inquiry))
                return;
        inquiry->server->egress.waiting_questions--;
        if (refusal)
                refuse(inquiry, refusal->message);
        else
                agree(inquiry, NULL);
}

static struct host_lists lists_for(const struct sandbox *sandbox, struct fields fields)
{
        return fields_number(fields, "of_gateway", 0) ? gateways_lists_of(sandbox) : network_lists_of(sandbox);
}

static int answer_host(struct inquiry *inquiry, struct sandbox *sandbox, struct fields fields, struct error *err)
{
        struct host_lists lists = lists_for(sandbox, fields);
        if (hosts_check_name(&lists, &inquiry->target, err) < 0)
                return -EACCES;
        if (!gate_has_host_rules(sandbox)) {
                agree(inquiry, NULL);
                return 0;
        }

        struct inquiry *kept = malloc(sizeof(*kept));
        if (!kept)
                return error_errno(err, ENOMEM, "check it");
        *kept = *inquiry;
        inquiry->server->egress.waiting_questions++;
        gate_check_host(sandbox, kept->target.host, kept->target.port, on_gate, kept);
        return 0;
}

/* A name without addresses is allowed, and fails by itself, unless the host's own proxy knows it. */
static int answer_addresses(struct inquiry *inquiry, struct sandbox *sandbox, struct fields fields, struct error *err)
{
        AUTO_BUFFER struct buffer answer = { 0 };
        struct host_lists lists = lists_for(sandbox, fields);
        struct field addresses = { 0 };
        struct in6_addr address;
        int64_t own = fields_number(fields, "own", 0);
        int64_t allowed = 0;
        bool any_refused = false;

        if (hosts_check_name(&lists, &inquiry->target, err) < 0)
                return -EACCES;
        fields_find(fields, "addresses", FIELD_BYTES, &addresses);
        for (size_t i = 0; i < MIN(addresses.size / sizeof(address), LIMIT_HOST_ADDRESSES); i++) {
                memcpy(&address, addresses.data + i * sizeof(address), sizeof(address));
                if (hosts_check_address(&lists, &inquiry->target, &address, own & (1 << i), err) < 0)
                        any_refused = true;
                else
                        allowed |= 1 << i;
        }
        if (any_refused && (!allowed || fields_number(fields, "need_all", 0)))
                return -EACCES;

        if (!fields_number(fields, "of_gateway", 0))
                record(inquiry, sandbox, NULL);
        frame_put_number(&answer, "allowed", allowed);
        agree(inquiry, &answer);
        return 0;
}

static int answer_gateway(struct inquiry *inquiry, struct sandbox *sandbox, struct fields fields, struct error *err)
{
        const cJSON *gateway = gateways_find(sandbox, fields_text(fields, "name", ""));
        struct host_lists lists = gateways_lists_of(sandbox);
        AUTO_BUFFER struct buffer secret = { 0 };
        AUTO_BUFFER struct buffer answer = { 0 };
        struct url url;

        if (!gateway || url_parse(&url, json_text(gateway, "url", ""), err) < 0)
                return error_set(err, ERR_DENIED, "the sandbox's profile has no such gateway");
        inquiry->target = url.endpoint;
        inquiry->gateway = gateway->string;
        bool is_restricted = gateways_is_restricted(sandbox, gateway);
        if (is_restricted && hosts_check_name(&lists, &inquiry->target, err) < 0)
                return -EACCES;
        if (gateways_read_secret(gateway, &secret, err) < 0) {
                log_error("%s", err->message);
                return error_set(err, ERR_DENIED, "its secret cannot be read; the daemon's log says why");
        }
        if (gateways_count(sandbox, gateway, err) < 0)
                return -EACCES;

        record(inquiry, sandbox, NULL);
        frame_put_text(&answer, "url", json_text(gateway, "url", ""));
        frame_put_text(&answer, "header", json_text(gateway, "header", ""));
        frame_put_text(&answer, "prefix", json_text(gateway, "prefix", ""));
        frame_put_text(&answer, "secret", buffer_text(&secret));
        frame_put_number(&answer, "restricted", is_restricted);
        agree(inquiry, &answer);
        return 0;
}

bool egress_answer(struct server *server, const struct frame *frame)
{
        static int (*const answerers[])(struct inquiry *, struct sandbox *, struct fields, struct error *) = {
                [EGRESS_ASK_HOST] = answer_host,
                [EGRESS_ASK_ADDRESSES] = answer_addresses,
                [EGRESS_ASK_GATEWAY] = answer_gateway,
        };
        struct inquiry inquiry = { server, server->egress.generation, frame->header.call };
        struct fields fields = frame->fields;
        const char *host = fields_text(fields, "host", "");
        uint16_t type = frame->header.type;
        struct error err;

        if (type >= ARRAY_SIZE(answerers) || !answerers[type] ||
            server->egress.waiting_questions > LIMIT_PROXY_CONNECTIONS ||
            FORMAT(inquiry.sandbox, "%s", fields_text(fields, "sandbox", "")) < 0)
                return false;
        inquiry.is_malformed = type != EGRESS_ASK_GATEWAY && endpoint_set(&inquiry.target, host, strlen(host),
                                                                          fields_number(fields, "port", 0), &err) < 0;

        struct sandbox *sandbox = egress_find(&server->egress, inquiry.sandbox);
        if (!sandbox)
                refuse(&inquiry, "the sandbox has ended");
        else if (inquiry.is_malformed || answerers[type](&inquiry, sandbox, fields, &err) < 0)
                refuse(&inquiry, err.message);
        return true;
}
