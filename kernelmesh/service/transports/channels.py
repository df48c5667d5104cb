"""gRPC channels and servers, set up for small messages on slow links."""

import os
import re
from typing import Any

import grpc

from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_MESSAGE_BYTES, MAX_ORIGINS
from kernelmesh.service.security.tls import SERVICE_HOST, Credentials, require_tls_off_loopback
from kernelmesh.service.transports.address import Address

# gRPC's own resolver knows nothing of mDNS, and so of names such as roof.local.
os.environ.setdefault("GRPC_DNS_RESOLVER", "native")

_Options = list[tuple[str, Any]]

_BOTH: _Options = [
    # Probing bandwidth would more than double the cost of a small message.
    ("grpc.http2.bdp_probe", 0),
    # Links have their own heartbeat. gRPC's is on only because it also makes the kernel drop a
    # connection whose data goes unacknowledged for the timeout.
    ("grpc.keepalive_time_ms", 6 * 3600 * 1000),
    ("grpc.keepalive_timeout_ms", 20_000),
]
_CLIENT: _Options = [
    *_BOTH,
    # Probabilities for a full batch of the most classes outweigh the request.
    ("grpc.max_receive_message_length", 2 * MAX_MESSAGE_BYTES),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.dns_min_time_between_resolutions_ms", 2000),
]
_SERVER: _Options = [
    *_BOTH,
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # With port reuse, two nodes would silently share one port.
    ("grpc.so_reuseport", 0),
]
_MAX_CALLS = MAX_ORIGINS + 1024


def open_channel(address: Address, credentials: Credentials | None) -> grpc.aio.Channel:
    return _channel(grpc.aio, address, credentials)


def open_blocking_channel(address: Address, credentials: Credentials | None) -> grpc.Channel:
    return _channel(grpc, address, credentials)


def _channel(api: Any, address: Address, credentials: Credentials | None) -> Any:
    require_tls_off_loopback(address, credentials)
    target = f"dns:///{address}"
    if credentials is None:
        return api.insecure_channel(target, _CLIENT)
    tls = grpc.ssl_channel_credentials(credentials.ca, credentials.key, credentials.certificate)
    return api.secure_channel(
        target, tls, [*_CLIENT, ("grpc.ssl_target_name_override", SERVICE_HOST)]
    )


def open_server(
    address: Address, credentials: Credentials | None, door: grpc.aio.ServerInterceptor
) -> tuple[grpc.aio.Server, Address]:
    """Return a server that is not yet started, and its address with the port it was given."""
    require_tls_off_loopback(address, credentials)
    server = grpc.aio.server(
        interceptors=[door], options=_SERVER, maximum_concurrent_rpcs=_MAX_CALLS
    )
    # gRPC would be content with either of localhost's two addresses, and hide a taken port.
    bound = str(address._replace(host="127.0.0.1") if address.host == "localhost" else address)
    try:
        if credentials is None:
            port = server.add_insecure_port(bound)
        else:
            pair = (credentials.key, credentials.certificate)
            tls = grpc.ssl_server_credentials([pair], credentials.ca, require_client_auth=True)
            port = server.add_secure_port(bound, tls)
    except RuntimeError:
        raise InputError(
            f"cannot listen on {address}: the port is taken, or the address is not this device's"
        ) from None
    return server, address._replace(port=port)


def explain(error: grpc.RpcError, secure: bool) -> str:
    """Say why a call failed, in place of gRPC's account of a connection that did not open."""
    details = " ".join((error.details() or error.code().name).split())
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return "it did not answer in time"
    if error.code() == grpc.StatusCode.UNIMPLEMENTED:
        return "it does not know that call; upgrade kernelmesh there"
    if error.code() != grpc.StatusCode.UNAVAILABLE:
        return details
    if re.search("refused", details, re.IGNORECASE) and "connect" in details.lower():
        return "nothing is listening there"
    if re.search("resolv|DNS", details):
        return "its host name is not known"
    if "expired" in details.lower():
        return "its certificate has expired; enroll it again with --renew, or check the clock"
    if re.search("CERTIFICATE|UNKNOWN_CA", details):
        return "its certificate and ours are not from the same fleet; enroll both in one"
    if "Failed parsing HTTP/2" in details:
        return "that is not a gRPC port; give the address from --listen"
    if re.search("[Tt]imed out|[Tt]imeout", details):
        return "it does not answer"
    if "WRONG_VERSION_NUMBER" in details:
        return "it does not use TLS; pass --tls at both ends or at neither"
    if "failed to connect" in details and re.search("closed|reset|End of TCP|pipe", details):
        cause = "our certificate has expired" if secure else "it needs --tls"
        return f"it closed the connection, probably because {cause}"
    return details.rpartition("last error: ")[2]
