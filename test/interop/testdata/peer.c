// A remote-controlled endpoint of the libfabric provider that FI_PROVIDER names.
//
//   peer msg|rdm offset|virtual IP
//
// Each line of input is a verb and its arguments, and makes one libfabric call. The output lines:
//
//   reply N       the call's result; the first is libfabric's version
//   eq EVENT HEX  a connection event, with its private data
//   cq ...        a completion
//
// Descriptor 3 is memory shared with the test, and every buffer is a range of it.
#define _GNU_SOURCE
#include <inttypes.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

enum { MEMORY_FD = 3, MAX_SEGMENTS = 4, MAX_PRIVATE = 4096, LIFETIME_S = 120 };

struct command {
	uint64_t id, flags, access, tag, ignore, data, key, port, peer;
	bool tagged;
	struct iovec bufs[MAX_SEGMENTS];
	struct fi_rma_iov remotes[MAX_SEGMENTS];
	uint8_t private[MAX_PRIVATE];
	size_t buf_count, remote_count, private_len;
};

static const char *ip;
static char *memory;
static struct fi_info *info, *request;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_eq *eq;
static struct fid_cq *cq;
static struct fid_av *av;
static struct fid_pep *pep;
static struct fid_ep *ep;

static _Noreturn void die(const char *what, const char *why)
{
	fprintf(stderr, "%s: %s\n", what, why);
	exit(1);
}

static void check(const char *call, long result)
{
	if (result < 0)
		die(call, fi_strerror((int)-result));
}
#define MUST(call) check(#call, call)

static void open_endpoint(struct fi_info *description)
{
	MUST(fi_endpoint(domain, description, &ep, NULL));
	MUST(fi_ep_bind(ep, av ? &av->fid : &eq->fid, 0));
	MUST(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	MUST(fi_enable(ep));
}

static void open_fabric(bool connectionless, bool virtual_addresses)
{
	const char *provider = getenv("FI_PROVIDER");
	if (!provider)
		die("FI_PROVIDER", "not set");
	struct fi_info *hints = fi_allocinfo();
	hints->ep_attr->type = connectionless ? FI_EP_RDM : FI_EP_MSG;
	hints->caps = FI_MSG | FI_RMA;
	if (connectionless)
		hints->caps |= FI_TAGGED | FI_MULTI_RECV | FI_SOURCE | FI_DIRECTED_RECV;
	hints->addr_format = strchr(ip, ':') ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
	hints->domain_attr->mr_mode = virtual_addresses ? FI_MR_BASIC : 0;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->fabric_attr->prov_name = strdup(provider);
	MUST(fi_getinfo(FI_VERSION(1, 17), ip, "0", FI_SOURCE, hints, &info));
	while (info && strcmp(info->fabric_attr->prov_name, provider) != 0)
		info = info->next;
	if (!info)
		die("fi_getinfo", "only layered providers are offered");

	MUST(fi_fabric(info->fabric_attr, &fabric, NULL));
	MUST(fi_eq_open(fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_UNSPEC }, &eq, NULL));
	MUST(fi_domain(fabric, info, &domain, NULL));
	MUST(fi_cq_open(domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED, .size = 4096 }, &cq, NULL));
	if (connectionless) {
		MUST(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &av, NULL));
		open_endpoint(info);
	}
}

static void print_event(const char *name, const uint8_t *data, size_t len)
{
	printf("eq %s ", name);
	for (size_t i = 0; i < len; i++)
		printf("%02x", data[i]);
	putchar('\n');
}

static bool poll_eq(void)
{
	static _Alignas(struct fi_eq_cm_entry) uint8_t space[sizeof(struct fi_eq_cm_entry) + MAX_PRIVATE];
	struct fi_eq_cm_entry *entry = (void *)space;
	uint32_t event;
	ssize_t n = fi_eq_read(eq, &event, entry, sizeof space, 0);
	if (n == -FI_EAGAIN)
		return false;
	if (n == -FI_EAVAIL) {
		struct fi_eq_err_entry failure = { .err_data = space, .err_data_size = sizeof space };
		MUST(fi_eq_readerr(eq, &failure, 0));
		print_event(failure.err == FI_ECONNREFUSED ? "refused" : "failed", failure.err_data, failure.err_data_size);
		return true;
	}
	check("fi_eq_read", n);
	if (event == FI_CONNREQ)
		request = entry->info;
	else if (request)
		n = sizeof *entry; // on the accepting side, 2.6 appends bytes that nobody sent
	print_event(event == FI_CONNREQ ? "request" : event == FI_CONNECTED ? "connected" : "shutdown",
		    entry->data, (size_t)n - sizeof *entry);
	return true;
}

static const char *kind_of(uint64_t flags)
{
	if (flags & FI_REMOTE_WRITE)
		return "remote-write";
	if (flags & FI_RECV)
		return "recv";
	if (flags & FI_SEND)
		return "send";
	return flags & FI_WRITE ? "write" : flags & FI_READ ? "read" : "other";
}

static bool poll_cq(void)
{
	struct fi_cq_tagged_entry c;
	struct fi_cq_err_entry failure = { 0 };
	fi_addr_t source = FI_ADDR_NOTAVAIL;
	ssize_t n = av ? fi_cq_readfrom(cq, &c, 1, &source) : fi_cq_read(cq, &c, 1);
	if (n == -FI_EAGAIN)
		return false;
	if (n == -FI_EAVAIL) {
		MUST(fi_cq_readerr(cq, &failure, 0));
		c = (struct fi_cq_tagged_entry){ .op_context = failure.op_context, .flags = failure.flags, .len = failure.len };
	} else {
		check("fi_cq_read", n);
	}
	bool has_data = c.flags & FI_REMOTE_CQ_DATA;
	printf("cq %s %" PRIuPTR " %d %zu %d %" PRIu64 " %" PRIu64 " %" PRId64 " %d\n",
	       kind_of(c.flags), (uintptr_t)c.op_context, failure.err, c.len, has_data, has_data ? c.data : 0,
	       c.flags & FI_TAGGED ? c.tag : 0, (int64_t)source, !!(c.flags & FI_MULTI_RECV));
	return true;
}

static bool progress(void)
{
	bool completed = poll_cq();
	return poll_eq() || completed;
}

// sin_port and sin6_port lie at the same offset.
static struct sockaddr_in6 address_at(uint64_t port)
{
	struct sockaddr_in6 address = { 0 };
	memcpy(&address, info->src_addr, info->src_addrlen);
	address.sin6_port = htons((uint16_t)port);
	return address;
}

static int64_t port_of(fid_t listener)
{
	struct sockaddr_in6 address;
	size_t len = sizeof address;
	MUST(fi_getname(listener, &address, &len));
	return ntohs(address.sin6_port);
}

static int64_t do_listen(struct command *c)
{
	if (av)
		return port_of(&ep->fid);
	MUST(fi_passive_ep(fabric, info, &pep, NULL));
	MUST(fi_pep_bind(pep, &eq->fid, 0));
	MUST(fi_listen(pep));
	return port_of(&pep->fid);
}

static int64_t do_connect(struct command *c)
{
	struct sockaddr_in6 address = address_at(c->port);
	open_endpoint(info);
	return fi_connect(ep, &address, c->private, c->private_len);
}

static int64_t do_accept(struct command *c)
{
	open_endpoint(request);
	return fi_accept(ep, c->private, c->private_len);
}

static int64_t do_reject(struct command *c) { return fi_reject(pep, request->handle, c->private, c->private_len); }

static int64_t do_shutdown(struct command *c) { return fi_shutdown(ep, 0); }

static int64_t do_insert(struct command *c)
{
	struct sockaddr_in6 address = address_at(c->port);
	fi_addr_t peer;
	MUST(fi_av_insert(av, &address, 1, &peer, 0, NULL));
	return (int64_t)peer;
}

static int64_t do_register(struct command *c)
{
	struct fid_mr *region;
	MUST(fi_mr_reg(domain, c->bufs[0].iov_base, c->bufs[0].iov_len, c->access, 0, c->key, 0, &region, NULL));
	return (int64_t)fi_mr_key(region);
}

static int64_t do_base(struct command *c) { return (int64_t)(uintptr_t)memory; }

#define COMMON_FIELDS(c) \
	.msg_iov = c->bufs, .iov_count = c->buf_count, .addr = c->peer, .context = (void *)(uintptr_t)c->id, .data = c->data
#define PLAIN(c) &(struct fi_msg){ COMMON_FIELDS(c) }
#define TAGGED(c) &(struct fi_msg_tagged){ COMMON_FIELDS(c), .tag = c->tag, .ignore = c->ignore }
#define RMA(c) &(struct fi_msg_rma){ COMMON_FIELDS(c), .rma_iov = c->remotes, .rma_iov_count = c->remote_count }

static int64_t do_send(struct command *c)
{
	return c->tagged ? fi_tsendmsg(ep, TAGGED(c), c->flags) : fi_sendmsg(ep, PLAIN(c), c->flags);
}

static int64_t do_recv(struct command *c)
{
	return c->tagged ? fi_trecvmsg(ep, TAGGED(c), c->flags) : fi_recvmsg(ep, PLAIN(c), c->flags);
}

static int64_t do_write(struct command *c) { return fi_writemsg(ep, RMA(c), c->flags); }

static int64_t do_read(struct command *c) { return fi_readmsg(ep, RMA(c), c->flags); }

static const struct {
	const char *name;
	int64_t (*call)(struct command *);
} verbs[] = {
	{ "listen", do_listen }, { "connect", do_connect },   { "accept", do_accept },
	{ "reject", do_reject }, { "shutdown", do_shutdown }, { "insert", do_insert },
	{ "base", do_base },     { "register", do_register }, { "send", do_send },
	{ "recv", do_recv },     { "write", do_write },       { "read", do_read },
};

static void parse_argument(struct command *c, const char *word)
{
	uint64_t x, y, z;
	if (sscanf(word, "id=%" SCNu64, &c->id) == 1 || sscanf(word, "key=%" SCNu64, &c->key) == 1 ||
	    sscanf(word, "port=%" SCNu64, &c->port) == 1 || sscanf(word, "peer=%" SCNu64, &c->peer) == 1 ||
	    sscanf(word, "ignore=%" SCNu64, &c->ignore) == 1)
		return;
	if (sscanf(word, "tag=%" SCNu64, &c->tag) == 1)
		c->tagged = true;
	else if (sscanf(word, "data=%" SCNu64, &c->data) == 1)
		c->flags |= FI_REMOTE_CQ_DATA;
	else if (sscanf(word, "buf=%" SCNu64 ",%" SCNu64, &x, &y) == 2 && c->buf_count < MAX_SEGMENTS)
		c->bufs[c->buf_count++] = (struct iovec){ memory + x, y };
	else if (sscanf(word, "remote=%" SCNu64 ",%" SCNu64 ",%" SCNu64, &x, &y, &z) == 3 && c->remote_count < MAX_SEGMENTS)
		c->remotes[c->remote_count++] = (struct fi_rma_iov){ x, y, z };
	else if (strncmp(word, "private=", 8) == 0)
		while (c->private_len < MAX_PRIVATE &&
		       sscanf(word + 8 + 2 * c->private_len, "%2" SCNx8, &c->private[c->private_len]) == 1)
			c->private_len++;
	else if (strcmp(word, "delivery") == 0)
		c->flags |= FI_DELIVERY_COMPLETE;
	else if (strcmp(word, "transmit") == 0)
		c->flags |= FI_TRANSMIT_COMPLETE;
	else if (strcmp(word, "commit") == 0)
		c->flags |= FI_COMMIT_COMPLETE;
	else if (strcmp(word, "inject") == 0)
		c->flags |= FI_INJECT;
	else if (strcmp(word, "multi") == 0)
		c->flags |= FI_MULTI_RECV;
	else if (strcmp(word, "readable") == 0)
		c->access |= FI_REMOTE_READ;
	else if (strcmp(word, "writable") == 0)
		c->access |= FI_REMOTE_WRITE;
	else
		die("bad argument", word);
}

static int64_t execute(char *line)
{
	struct command c = { .flags = FI_COMPLETION, .peer = FI_ADDR_UNSPEC };
	const char *verb = strtok(line, " \n");
	for (const char *word; (word = strtok(NULL, " \n"));)
		parse_argument(&c, word);
	for (size_t i = 0; verb && i < sizeof verbs / sizeof *verbs; i++) {
		if (strcmp(verb, verbs[i].name) != 0)
			continue;
		int64_t result;
		while ((result = verbs[i].call(&c)) == -FI_EAGAIN)
			progress();
		return result;
	}
	die("bad command", line);
}

int main(int argc, char **argv)
{
	struct stat shared;
	if (argc != 4 || fstat(MEMORY_FD, &shared) != 0)
		die("usage", "peer msg|rdm offset|virtual IP 3<>MEMORY");
	memory = mmap(NULL, (size_t)shared.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, MEMORY_FD, 0);
	if (memory == MAP_FAILED)
		die("mmap", "failed");
	alarm(LIFETIME_S);
	setlinebuf(stdout);
	ip = argv[3];
	open_fabric(strcmp(argv[1], "rdm") == 0, strcmp(argv[2], "virtual") == 0);
	printf("reply %u\n", FI_MAJOR(fi_version()) * 100 + FI_MINOR(fi_version()));

	// The test awaits each reply, so stdin never buffers a line that poll would miss.
	for (char line[3 * MAX_PRIVATE];;) {
		struct pollfd input = { .fd = STDIN_FILENO, .events = POLLIN };
		if (poll(&input, 1, progress() ? 0 : 1) <= 0)
			continue;
		if (!fgets(line, sizeof line, stdin))
			return 0;
		printf("reply %" PRId64 "\n", execute(line));
	}
}
