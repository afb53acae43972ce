/*
 * A byte that limits each read, or is 0xff for DNS; what a sandbox sends; a separator; and what every origin answers.
 * This file stands in for dial.c, sbxd and the resolver, so nothing is looked up or connected to.
 */
#include <ctype.h>
#include <resolv.h>
#include <signal.h>

#include "base/io.h"
#include "base/limit.h"
#include "egress/ask.h"
#include "egress/dial.h"
#include "egress/dns.h"
#include "egress/proxy.h"
#include "fuzz.h"

#define GATEWAY_URL "https://gateway.test/v1/"
#define SECRET "Kept-from-the-sandbox"

enum {
        SELECT_DNS = 0xff
};

static size_t read_limit;
static struct buffer answer;
static struct route dialled;
static bool only_gateways; /* have been dialled */
static int origin_fd = -1;

ssize_t __real_read(int fd, void *data, size_t size);
ssize_t __wrap_read(int fd, void *data, size_t size);

ssize_t __wrap_read(int fd, void *data, size_t size)
{
        return __real_read(fd, data, read_limit ? MIN(size, read_limit) : size);
}

/* Returns the proxy's end of a connection whose peer has said all that it will. No write to it ever waits. */
static int connect_peer(const struct buffer *said, int *peer_fd)
{
        int fds[2];
        REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
        REQUIRE(setsockopt(fds[0], SOL_SOCKET, SO_SNDBUFFORCE, &(int){ 16 * MIB }, sizeof(int)) == 0);
        REQUIRE(write_all(fds[1], said->data, said->size) == 0 && shutdown(fds[1], SHUT_WR) == 0);
        *peer_fd = fds[1];
        return fds[0];
}

static struct buffer hang_up(int *peer_fd)
{
        struct buffer heard = { 0 };
        char chunk[4 * KIB];
        for (ssize_t size; (size = recv(*peer_fd, chunk, sizeof(chunk), 0)) > 0;)
                buffer_append(&heard, chunk, size);
        close_and_reset(peer_fd);
        return heard;
}

/* Requires a head that no two readers could disagree on, and returns its size. */
static size_t check_head(const char *head)
{
        const char *line = head;
        size_t framings = 0;

        for (size_t size; (size = strcspn(line, "\r\n")) > 0; line += size + 2) {
                REQUIRE(strncmp(line + size, "\r\n", 2) == 0);
                REQUIRE(line == head || (line[0] != ':' && line[strcspn(line, ": \t\r")] == ':'));
                REQUIRE(strncasecmp(line, "Proxy-Authorization:", 20) != 0);
                framings += !strncasecmp(line, "Content-Length:", 15) || !strncasecmp(line, "Transfer-Encoding:", 18);
        }
        REQUIRE(framings <= 1 && strncmp(line, "\r\n", 2) == 0);
        return line + 2 - head;
}

static void check_chunks(const char *at, const char *end)
{
        for (char *rest; at < end; at = rest) {
                size_t size = strtoul(at, &rest, 16);
                REQUIRE(isxdigit((unsigned char)*at) && size + 4 <= (size_t)(end - rest));
                REQUIRE(memcmp(rest, "\r\n", 2) == 0 && memcmp(rest + 2 + size, "\r\n", 2) == 0);
                rest += size + 4;
                REQUIRE(size > 0 || rest == end);
        }
}

/* An origin hears one request, for the host that was judged. Only the gateway's hears the secret. */
static void check_origin(void)
{
        AUTO_BUFFER struct buffer heard = hang_up(&origin_fd);
        struct endpoint named;
        struct error err;

        if (heard.size == 0 || dialled.kind == ROUTE_TUNNEL)
                return;
        size_t head_size = check_head(heard.data);
        AUTO_FREE char *head = strndup(heard.data, head_size);
        const char *path = strchr(head, ' ') + 1;
        const char *host = strchr(path, ' ') + strlen(" HTTP/1.1\r\nHost: ");

        REQUIRE(path[0] == '/' && strncmp(strchr(path, ' '), " HTTP/1.1\r\nHost: ", 17) == 0);
        REQUIRE(!strcasestr(host, "\nHost:"));
        REQUIRE(endpoint_parse(&named, host, strcspn(host, "\r"), dialled.kind == ROUTE_HTTP ? 80 : 443, &err) == 0);
        REQUIRE(strcmp(named.text, dialled.target.text) == 0);
        REQUIRE(dialled.is_gateway == !!strstr(head, SECRET));
        if (dialled.is_gateway) {
                REQUIRE(strncmp(path, "/v1/", 4) == 0 && !memmem(path, strcspn(path, "? "), "..", 2));
                REQUIRE(!strcasestr(strstr(head, SECRET), "\nAuthorization:"));
        }

        const char *length = strstr(head, "\nContent-Length: ");
        if (strstr(head, "\nTransfer-Encoding: chunked"))
                check_chunks(heard.data + head_size, heard.data + heard.size);
        else
                REQUIRE(heard.size - head_size <= (length ? strtoull(strchr(length, ' '), NULL, 10) : 0));
}

int dial_check_host(const struct session *session, const struct route *route, struct error *err)
{
        const struct endpoint *target = &route->target;
        REQUIRE(target->port != 0 && !strpbrk(target->text, " \t\r\n"));
        return strcmp(target->host, "denied.test") == 0 ? error_set(err, ERR_DENIED, "it is denied") : 0;
}

int dial_report_malformed(const struct session *session, const struct endpoint *target)
{
        REQUIRE(!strpbrk(target->text, " \t\r\n\033"));
        return -EINVAL;
}

int dial(struct stream *origin, const struct route *route, struct error *err)
{
        stream_close(origin);
        check_origin();
        if (dial_check_host(origin->session, route, err) < 0)
                return -EACCES;
        dialled = *route;
        only_gateways &= route->is_gateway;
        origin->fd = connect_peer(&answer, &origin_fd);
        return 0;
}

bool route_is_checked(const struct route *route)
{
        return true;
}

const struct upstream *route_upstream(const struct route *route)
{
        return NULL;
}

void session_pace(const struct session *session)
{
}

int ask(const struct session *session, enum egress_frame type, const struct buffer *fields, struct buffer *result,
        struct error *err)
{
        if (strcmp(fields_text((struct fields){ fields->data, fields->size }, "name", ""), "api") != 0)
                return error_set(err, ERR_DENIED, "there is no such gateway");
        frame_put_text(result, "url", GATEWAY_URL);
        frame_put_text(result, "header", "Authorization");
        frame_put_text(result, "prefix", "Bearer ");
        frame_put_text(result, "secret", SECRET);
        return 0;
}

/* The host's resolver gets one plain question, and nothing after it. */
int res_nsend(res_state resolver, const unsigned char *question, int size, unsigned char *reply, int room)
{
        ns_msg message;
        const unsigned char *type = question + size - NS_QFIXEDSZ;

        REQUIRE(ns_initparse(question, size, &message) == 0);
        REQUIRE(!ns_msg_getflag(message, ns_f_qr) && ns_msg_getflag(message, ns_f_opcode) == ns_o_query);
        for (ns_sect section = ns_s_qd; section < ns_s_max; section++)
                REQUIRE(ns_msg_count(message, section) == (section == ns_s_qd));
        REQUIRE(ns_get16(type) != ns_t_axfr && ns_get16(type) != ns_t_ixfr);
        memcpy(reply, answer.data, answer.size);
        return answer.size > 0 ? (int)answer.size : -1;
}

static void serve_dns(const struct buffer *request)
{
        struct dns_query query = { .size = (int)MIN(request->size, sizeof(query.bytes)) };
        memcpy(query.bytes, request->data, query.size);
        dns_answer(&(struct session){ .client_fd = -1, .guard_fd = -1 }, &query);
}

static void serve_connection(const struct buffer *request, size_t limit)
{
        int peer_fd;
        struct session session = { .client_fd = connect_peer(request, &peer_fd), .guard_fd = -1 };

        only_gateways = true;
        read_limit = limit;
        proxy_serve(&session);
        read_limit = 0;
        check_origin();

        AUTO_BUFFER struct buffer heard = hang_up(&peer_fd);
        close(session.client_fd);
        /* Not even from a gateway that echoes it. */
        REQUIRE(!only_gateways || !memmem(buffer_text(&heard), heard.size, SECRET, strlen(SECRET)));
        if (heard.size > 0 && heard.data[0] != 5) {
                REQUIRE(strncmp(heard.data, "HTTP/1.1 ", 9) == 0);
                check_head(heard.data);
        }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
        struct input input = { (const char *)data, size };
        uint8_t selector = input_byte(&input);
        AUTO_BUFFER struct buffer request = input_part(&input);

        if (memmem(request.data, request.size, SECRET, strlen(SECRET)))
                return 0;
        signal(SIGPIPE, SIG_IGN);
        answer = input_part(&input);
        if (selector == SELECT_DNS)
                serve_dns(&request);
        else
                serve_connection(&request, selector);
        buffer_free(&answer);
        return 0;
}
