"""The lists of services by host name and by address that nDPI, in NFStream's engine, carries."""

import ctypes
from functools import cache

import _lib_engine
from _lib_engine import ffi, lib

from flowdrift.capture.addresses import MAPPED_IPV4, pack
from flowdrift.errors import SetupError
from flowdrift.policy.labels.catalogue import Service


class _Lists:
    def __init__(self) -> None:
        checker = ffi.new("struct dissector_checker *")
        for part in ("flow", "flow_tcp", "flow_udp"):
            setattr(checker, f"{part}_size", ffi.sizeof(f"struct ndpi_{part}_struct"))
        module = lib.dissector_init(checker)
        if not module:
            raise SetupError("nDPI would not start. Reinstall flowdrift's pinned nfstream.")
        lib.dissector_configure(module)
        self.module = ctypes.c_void_p(int(ffi.cast("uintptr_t", module)))
        self.calls = calls = ctypes.CDLL(_lib_engine.__file__)
        calls.ndpi_category_get_name.restype = ctypes.c_char_p
        calls.ndpi_get_proto_defaults.restype = ctypes.c_void_p
        calls.ndpi_network_port_ptree_match.restype = ctypes.c_uint16
        calls.ndpi_network_port_ptree6_match.restype = ctypes.c_uint16
        entries = ffi.cast("ndpi_proto_defaults_t *", calls.ndpi_get_proto_defaults(self.module))
        self.services = [
            Service(
                ffi.string(entry.protoName).decode(),
                self.category(entry.protoCategory),
                bool(entry.isAppProtocol),
            )
            for entry in entries[0 : calls.ndpi_get_num_protocols(self.module)]
        ]

    def category(self, number: int) -> str:
        return self.calls.ndpi_category_get_name(self.module, number).decode()


_lists = cache(_Lists)


def version() -> str:
    return ffi.string(lib.engine_lib_ndpi_version()).decode()


def services() -> list[Service]:
    return _lists().services[1:]  # 0 is `Unknown`


def service_of_name(name: str) -> Service | None:
    """Its category is the name's own: `doubleclick.net` is Google's, but Advertisement."""
    lists, text, found = _lists(), name.encode(), (ctypes.c_uint32 * 3)()
    if lists.calls.ndpi_match_string_subprotocol(lists.module, text, len(text), found) <= 0:
        return None
    return lists.services[found[0]]._replace(category=lists.category(found[1]))


def service_of_address(packed: bytes) -> Service | None:
    lists = _lists()
    if packed.startswith(MAPPED_IPV4):
        number = lists.calls.ndpi_network_port_ptree_match(lists.module, packed[12:], 0)
    else:
        number = lists.calls.ndpi_network_port_ptree6_match(lists.module, packed, 0)
    return lists.services[number] if number else None


def service_of_server(address: str) -> Service | None:
    """For a `server_ip`, which may be a pseudonym."""
    packed = pack(address)
    return service_of_address(packed) if packed else None
