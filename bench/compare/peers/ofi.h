// Shared by the libfabric baselines: connected endpoints of the tcp provider, on one completion queue.
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include "peer.h"

#define OK(call) do { long rc_ = (call); if (rc_ < 0) die(#call, fi_strerror(-rc_)); } while (0)
#define POST(call) do { long p_; while ((p_ = (call)) == -FI_EAGAIN) poll_cq(); OK(p_); } while (0)

enum { KEY = 7 };

static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_eq *eq;
static struct fid_cq *cq;
static char *tx, *rx;
static long tx_done, rx_done;
static long writes_done; // these count in tx_done too
static int sleeps;

static void poll_cq(void)
{
	struct fi_cq_msg_entry entry[64];
	long n = sleeps ? fi_cq_sread(cq, entry, 64, NULL, 1000) : fi_cq_read(cq, entry, 64);
	if (n == -FI_EAGAIN || n == -FI_ETIMEDOUT)
		return;
	OK(n);
	for (long i = 0; i < n; i++) {
		entry[i].flags & FI_RECV ? rx_done++ : tx_done++;
		if (entry[i].flags & FI_WRITE)
			writes_done++;
	}
}

static void await(const long *counter, long target)
{
	while (*counter < target)
		poll_cq();
}

static struct fi_info *await_event(uint32_t want)
{
	struct fi_eq_cm_entry entry;
	uint32_t event;
	OK(fi_eq_sread(eq, &event, &entry, sizeof entry, 5000, 0));
	if (event != want)
		die("event queue", "unexpected event");
	return entry.info;
}

static struct fi_info *open_fabric(const char *port, uint64_t flags)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fi_eq_attr eq_attr = { .wait_obj = FI_WAIT_UNSPEC };
	hints->ep_attr->type = FI_EP_MSG;
	hints->caps = FI_MSG | FI_RMA;
	hints->addr_format = FI_SOCKADDR_IN;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->fabric_attr->prov_name = strdup("tcp");
	OK(fi_getinfo(FI_VERSION(1, 17), server_address(), port, flags, hints, &info));
	OK(fi_fabric(info->fabric_attr, &fabric, NULL));
	OK(fi_eq_open(fabric, &eq_attr, &eq, NULL));
	return info;
}

static void open_domain(struct fi_info *info, size_t size)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_MSG, .size = 2048 };
	struct fid_mr *mr;
	if (sleeps)
		cq_attr.wait_obj = FI_WAIT_UNSPEC;
	tx = buffer(size);
	rx = buffer(size);
	OK(fi_domain(fabric, info, &domain, NULL));
	OK(fi_cq_open(domain, &cq_attr, &cq, NULL));
	OK(fi_mr_reg(domain, rx, size, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &mr, NULL));
}

static struct fid_ep *open_endpoint(struct fi_info *info, size_t size)
{
	struct fid_ep *ep;
	if (!domain)
		open_domain(info, size);
	OK(fi_endpoint(domain, info, &ep, NULL));
	OK(fi_ep_bind(ep, &eq->fid, 0));
	OK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(ep));
	return ep;
}

static void accept_endpoints(int gate[2], struct fid_ep **eps, int count, size_t size)
{
	struct sockaddr_in addr;
	size_t addr_len = sizeof addr;
	struct fid_pep *pep;
	struct fi_info *info = open_fabric("0", FI_SOURCE);
	OK(fi_passive_ep(fabric, info, &pep, NULL));
	OK(fi_pep_bind(pep, &eq->fid, 0));
	OK(fi_listen(pep));
	OK(fi_getname(&pep->fid, &addr, &addr_len));
	announce(gate, &addr);
	while (count--) {
		*eps = open_endpoint(await_event(FI_CONNREQ), size);
		OK(fi_accept(*eps++, NULL, 0));
		await_event(FI_CONNECTED);
	}
}

static void dial_endpoints(int gate[2], struct fid_ep **eps, int count, size_t size)
{
	struct sockaddr_in addr;
	char port[8];
	discover(gate, &addr);
	snprintf(port, sizeof port, "%d", ntohs(addr.sin_port));
	struct fi_info *info = open_fabric(port, 0);
	while (count--) {
		*eps = open_endpoint(info, size);
		OK(fi_connect(*eps++, info->dest_addr, NULL, 0));
		await_event(FI_CONNECTED);
	}
}

// connect_sides is split that also gives each side `count` endpoints, and tx and rx `size` bytes.
static pid_t connect_sides(struct fid_ep **eps, int count, size_t size)
{
	int gate[2];
	pid_t server = split(gate);
	(server == 0 ? accept_endpoints : dial_endpoints)(gate, eps, count, size);
	return server;
}
