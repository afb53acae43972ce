/* The HTTP proxy: one request after another, each judged by itself. */
#include <ctype.h>
#include <string.h>

#include "base/limit.h"
#include "egress/gateway.h"
#include "egress/message.h"
#include "egress/proxy.h"
#include "wire/egress.h"

enum {
        LINGER_S = 2
};

struct exchange {
        struct stream *client;
        struct stream *origin;
        struct route *connected; /* where `origin` leads */
        struct message request;
        struct plan plan;
        bool is_reused;
        bool answered; /* the client has had a head, or is to get none */
        bool goes_on;
};

static enum http_status status_for(const struct error *err)
{
        switch (err->kind) {
        case ERR_PARSE:
        case ERR_INVALID_PARAMS:
                return HTTP_STATUS_BAD_REQUEST;
        case ERR_DENIED:
                return HTTP_STATUS_FORBIDDEN;
        case ERR_TIMED_OUT:
                return HTTP_STATUS_GATEWAY_TIMEOUT;
        default:
                return HTTP_STATUS_BAD_GATEWAY;
        }
}

/* The cause is in the status line too, since that is all that apt and pip show. */
static void send_error(struct stream *client, struct error *err)
{
        AUTO_BUFFER struct buffer out = { 0 };
        AUTO_BUFFER struct buffer body = { 0 };
        enum http_status status = status_for(err);

        buffer_printf(&body, EGRESS_SIGNATURE "%s\n", err->message);
        for (char *at = err->message; *at; at++)
                *at = isprint((unsigned char)*at) ? *at : '?';
        buffer_printf(&out,
                      "HTTP/1.1 %d %s (sbx: %s)\r\nContent-Type: text/plain; charset=utf-8\r\n"
                      "Content-Length: %zu\r\nConnection: close\r\n\r\n%s",
                      status, http_status_str(status), err->message, body.size, buffer_text(&body));
        stream_write_buffer(client, &out);
}

/* Closing with input unread would reset the connection, and the client might lose the answer. */
static void linger(struct stream *client)
{
        shutdown(client->fd, SHUT_WR);
        client->patience_s = LINGER_S;
        for (int64_t dropped = 0; dropped < LIMIT_REQUEST_BYTES && stream_read(client) > 0;) {
                dropped += (int64_t)client->in.size;
                buffer_truncate(&client->in, 0);
        }
}

static int tunnel(struct exchange *exchange, struct error *err)
{
        static const char established[] = "HTTP/1.1 200 Connection established\r\n\r\n";
        const struct buffer *target = &exchange->request.line;
        struct route route = { .kind = ROUTE_TUNNEL };

        if (endpoint_parse(&route.target, buffer_text(target), target->size, 0, err) < 0)
                return dial_report_malformed(exchange->client->session, &route.target);
        if (dial(exchange->origin, &route, err) < 0)
                return -EINVAL;
        if (message_relay_body(&exchange->request, NULL, false) == 0 &&
            stream_write(exchange->client, established, strlen(established)) == 0)
                proxy_join(exchange->client, exchange->origin);
        return 0;
}

static int make_plan(struct exchange *exchange, struct error *err)
{
        const char *target = buffer_text(&exchange->request.line);
        struct url url = { .path = target };

        /* That may be a gateway's key, or the password for the host's own proxy. */
        if (exchange->request.parser.method == HTTP_TRACE)
                return error_set(err, ERR_DENIED, "TRACE is not passed on, since its answer could hold a secret");
        if (target[0] != '/' && url_parse(&url, target, err) < 0)
                return dial_report_malformed(exchange->client->session, &url.endpoint);
        if (target[0] != '/' && strcmp(url.endpoint.text, EGRESS_PROXY) != 0) {
                exchange->plan.route = (struct route){ url.endpoint, url.secure ? ROUTE_HTTPS : ROUTE_HTTP };
                buffer_append_text(&exchange->plan.path, url.path);
                return 0;
        }
        return gateway_plan(exchange->client->session, url.path, &exchange->plan, err);
}

static int connect_origin(struct exchange *exchange, struct error *err)
{
        const struct route *route = &exchange->plan.route;
        struct route *connected = exchange->connected;

        exchange->is_reused = route->kind == connected->kind && route->is_gateway == connected->is_gateway &&
                              route->is_restricted == connected->is_restricted &&
                              strcmp(route->target.text, connected->target.text) == 0 &&
                              stream_is_quiet(exchange->origin);
        *connected = *route;
        if (!exchange->is_reused)
                return dial(exchange->origin, route, err);
        return route_is_checked(route) ? dial_check_host(exchange->client->session, route, err) : 0;
}

/* Host names the host that was checked, whatever the sandbox put there. */
static void print_request(const struct exchange *exchange, struct buffer *out)
{
        const struct plan *plan = &exchange->plan;
        const struct endpoint *target = &plan->route.target;
        const struct upstream *upstream = plan->route.kind == ROUTE_HTTP ? route_upstream(&plan->route) : NULL;
        const char *path = buffer_text(&plan->path);
        bool is_usual_port = target->port == (plan->route.kind == ROUTE_HTTP ? 80 : 443);
        int host_size = (int)(strrchr(target->text, is_usual_port ? ':' : '\0') - target->text);

        buffer_printf(out, "%s ", http_method_str(exchange->request.parser.method));
        if (upstream)
                buffer_printf(out, "http://%.*s", host_size, target->text);
        buffer_printf(out, "%s%s HTTP/1.1\r\nHost: %.*s\r\n%s", path[0] == '/' ? "" : "/", path, host_size,
                      target->text, upstream ? buffer_text(&upstream->authorization) : "");
        if (plan->secret_name.size > 0)
                buffer_printf(out, "%s: %s\r\n", buffer_text(&plan->secret_name), buffer_text(&plan->secret_value));
        message_print_headers(&exchange->request, plan->secret_name.data, exchange->request.is_chunked, out);
        out->failed |= plan->path.failed || plan->secret_name.failed || plan->secret_value.failed;
}

static int send_request(struct exchange *exchange)
{
        static const char go_ahead[] = "HTTP/1.1 100 Continue\r\n\r\n";
        AUTO_BUFFER struct buffer head = { 0 };

        print_request(exchange, &head);
        int r = stream_write_buffer(exchange->origin, &head);
        if (r == 0 && message_header(&exchange->request, "Expect"))
                r = stream_write(exchange->client, go_ahead, strlen(go_ahead));
        return r < 0 ? r : message_relay_body(&exchange->request, exchange->origin, exchange->request.is_chunked);
}

/* Interim responses are skipped. */
static int read_response(struct exchange *exchange, struct message *response, struct error *err)
{
        for (;;) {
                message_free(response);
                *response = (struct message){ .answers_head = exchange->request.parser.method == HTTP_HEAD };
                int r = message_read_head(response, exchange->origin, HTTP_RESPONSE, err);
                if (r == 0 && response->parser.status_code >= HTTP_STATUS_OK)
                        return 0;
                if (r == 0 && message_relay_body(response, NULL, false) == 0)
                        continue;

                /* The origin gave up an idle connection just now. Seeing the same, the client will try again. */
                exchange->answered = exchange->is_reused && (r == -ENODATA || r == -ECONNRESET);
                error_prefix(err, "no good answer from %s", exchange->plan.route.target.text);
                err->kind = r == -ETIMEDOUT ? ERR_TIMED_OUT : ERR_IO;
                return -EIO;
        }
}

static void send_response(struct exchange *exchange, struct message *response)
{
        AUTO_BUFFER struct buffer head = { 0 };
        const struct message *request = &exchange->request;
        bool is_unsized = response->length < 0 && !(response->parser.flags & F_SKIPBODY);
        bool chunked = is_unsized && request->parser.http_minor > 0;
        bool goes_on = request->keeps_alive && request->state == MESSAGE_DONE && (chunked || !is_unsized);

        buffer_printf(&head, "HTTP/1.1 %u %s\r\nConnection: %s\r\n", response->parser.status_code,
                      buffer_text(&response->line), goes_on ? "keep-alive" : "close");
        message_print_headers(response, exchange->plan.secret_name.data, chunked, &head);
        response->hidden = plan_hidden_secret(&exchange->plan);
        message_hide(response, &head);
        exchange->goes_on = stream_write_buffer(exchange->client, &head) == 0 &&
                            message_relay_body(response, exchange->client, chunked) == 0 && goes_on;
        if (!response->keeps_alive)
                stream_close(exchange->origin);
}

static int forward(struct exchange *exchange, struct error *err)
{
        AUTO_HTTP struct message response = { 0 };
        if (make_plan(exchange, err) < 0 || connect_origin(exchange, err) < 0)
                return -EINVAL;

        /* An origin that stops reading has often said why. */
        int r = send_request(exchange);
        if (r < 0 && stream_is_quiet(exchange->origin))
                return error_set(err, ERR_PARSE, "the request's body is cut short or not valid HTTP");
        if (read_response(exchange, &response, err) < 0)
                return -EIO;
        send_response(exchange, &response);
        return 0;
}

static int serve_request(struct exchange *exchange, struct error *err)
{
        exchange->client->patience_s = LIMIT_PROXY_REQUEST_S;
        if (message_read_head(&exchange->request, exchange->client, HTTP_REQUEST, err) < 0) {
                exchange->answered = err->kind != ERR_PARSE;
                error_prefix(err, "bad request");
                return -EINVAL;
        }
        exchange->client->patience_s = LIMIT_PROXY_IDLE_S;
        session_pace(exchange->client->session);
        return exchange->request.parser.method == HTTP_CONNECT ? tunnel(exchange, err) : forward(exchange, err);
}

void http_serve(struct stream *client, struct stream *origin)
{
        struct route connected = { 0 };
        struct error err;

        for (bool goes_on = true; goes_on;) {
                struct exchange exchange = { client, origin, &connected };
                if (serve_request(&exchange, &err) < 0 && !exchange.answered)
                        send_error(client, &err);
                goes_on = exchange.goes_on;
                message_free(&exchange.request);
                plan_free(&exchange.plan);
        }
        stream_close(origin);
        linger(client);
}
