"""A DNS server on loopback, where QEMU forwards the guest's queries.

It resolves every name under controller.test to the guest's gateway, and returns NXDOMAIN for other names.
"""

import socket
import struct

ZONE = b"\x0acontroller\x04test\0"
TYPE_A = b"\0\1"
# A pointer to the question's name, A, IN, and no time to live, so that no answer is cached.
RECORD = b"\xc0\x0c" + struct.pack("!HHIH", 1, 1, 0, 4) + socket.inet_aton("10.0.2.2")

server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 53))
print("listening", flush=True)
while True:
    query, peer = server.recvfrom(4096)
    end = query.index(0, 12) + 1
    known = query[12:end].lower().endswith(ZONE)
    answers = int(known and query[end : end + 2] == TYPE_A)
    header = struct.pack("!5H", 0x8180 if known else 0x8183, 1, answers, 0, 0)
    server.sendto(query[:2] + header + query[12 : end + 4] + RECORD * answers, peer)
